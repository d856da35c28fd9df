/** The lock on a state file: `STATE.lock` is locked, and `STATE.holder` says by whom. */

import { existsSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { flush } from '../../util/atomic-file.ts';
import { codeOf, UserError } from '../../util/errors.ts';
import { tryFileLock, tryLockOneFile, type Unlock } from '../../util/file-lock.ts';
import { equal } from '../../util/json.ts';
import { describeHolder, type Holder } from '../store.ts';
import { networkMountOf } from './network.ts';

/** How often a holder checks that its lock file is still there. */
const CHECK_MS = 250;
/** How long another run leaves it to put the file back. */
export const RETAKE_MS = 1500;

const inodeOf = (path: string) => statSync(path, { bigint: true, throwIfNoEntry: false })?.ino;
const isOnThisMachine = ({ by }: Holder) => String(by).endsWith(`@${hostname()}`);

function readHolder(state: string): Holder | undefined {
  try {
    return JSON.parse(readFileSync(`${state}.holder`, 'utf8')) ?? undefined;
  } catch {
    return undefined;
  }
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === 'EPERM';
  }
}

/** Reads the holder file. Probing the lock itself could make a run that is just starting fail to get it. */
export function holderOf(state: string): Holder | undefined {
  const holder = readHolder(state);
  // The pid of a run on another machine cannot be checked.
  return holder && (isRunning(holder.pid) || (!isOnThisMachine(holder) && networkMountOf(state))) ? holder : undefined;
}

/** Whether the lock file was deleted under a run, which may still be alive. */
export function lostLockFile(state: string): boolean {
  return existsSync(`${state}.holder`) && !existsSync(`${state}.lock`);
}

/** Where each machine has its own locks, the holder file is all that tells of a run on another one. */
function checkOtherMachines(state: string, notice: (message: string) => void): void {
  const mount = networkMountOf(state);
  if (!mount || mount.sharesLocks) return;
  const why = `the locks of its file system (${mount.type}) do not reach other machines`;
  const holder = readHolder(state);
  if (holder && !isOnThisMachine(holder)) {
    throw new UserError(
      `the state ${state} may be in use by ${describeHolder(holder)}: ${why}`,
      `If that run has ended, delete ${state}.holder. To share a state, move it to PostgreSQL with "vmctl state migrate".`,
    );
  }
  notice(`Use the state ${state} from one machine only: ${why}. To share it, move it to PostgreSQL.`);
}

export class StateLock {
  private inode: bigint | undefined;
  private readonly timer: NodeJS.Timeout;

  private constructor(
    private readonly state: string,
    readonly holder: Holder,
    private readonly unlocks: Unlock[],
  ) {
    this.inode = inodeOf(`${state}.lock`);
    this.timer = setInterval(() => this.keepLockFile(), CHECK_MS).unref();
  }

  /** Returns undefined if another run has the lock. */
  static take(state: string, holder: Holder, notice: (message: string) => void): StateLock | undefined {
    const directory = dirname(state);
    const created = mkdirSync(directory, { recursive: true, mode: 0o700 });
    // Flush the new folder's parent too, or a power failure could lose the folder with the state in it.
    if (created) flush(dirname(created));
    const unlock = tryFileLock(`${state}.lock`, 'exclusive');
    if (!unlock) return undefined;
    try {
      checkOtherMachines(state, notice);
      if (basename(directory) === '.vmctl') writeFileSync(join(directory, '.gitignore'), '*\n');
      // A network file system may still list a holder file that another machine has removed, and fail to open it.
      rmSync(`${state}.holder`, { force: true });
      writeFileSync(`${state}.holder`, JSON.stringify(holder), { mode: 0o600 });
      return new StateLock(state, holder, [unlock]);
    } catch (error) {
      unlock();
      throw error;
    }
  }

  private isNamedHolder(): boolean {
    return equal(readHolder(this.state), this.holder);
  }

  /**
   * Locks the file again if it was deleted or replaced. Any run that had the lock in between has rewritten the holder
   * file. Returns whether the lock is held.
   */
  private keepLockFile(): boolean {
    const path = `${this.state}.lock`;
    try {
      if (inodeOf(path) === this.inode) return true;
      const unlock = this.isNamedHolder() && tryLockOneFile(path, 'exclusive');
      if (!unlock) return false;
      this.unlocks.push(unlock);
      if (this.isNamedHolder()) this.inode = inodeOf(path);
      return inodeOf(path) === this.inode;
    } catch {
      return false;
    }
  }

  /** Call it before each write. */
  assertHeld(): void {
    const named = readHolder(this.state) ?? this.holder;
    const isOurs = equal(named, this.holder);
    if (isOurs && this.keepLockFile()) return;
    const why = isOurs ? 'its lock file was deleted or replaced' : `${describeHolder(named)} has taken it`;
    throw new UserError(`this run has lost its lock on ${this.state}: ${why}`, 'Never delete a lock file.');
  }

  release(): void {
    clearInterval(this.timer);
    try {
      if (this.isNamedHolder()) rmSync(`${this.state}.holder`, { force: true });
    } catch {
      // A stale holder file is harmless: the lock file decides who has the lock.
    }
    for (const unlock of this.unlocks) unlock();
  }
}
