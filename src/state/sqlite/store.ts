import { accessSync, constants } from 'node:fs';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import type { NamedLocks } from '../../util/named-locks.ts';
import { sleep } from '../../util/wait.ts';
import { BackedStore } from '../backed-store.ts';
import type { Backend, LockedBackend, StateDump, StateRows } from '../backend.ts';
import type { Holder } from '../store.ts';
import { newestBackup, takeRollingBackup } from './backups.ts';
import { inspect, writing } from './database.ts';
import { LockedFile } from './locked-file.ts';
import { holderOf, lostLockFile, RETAKE_MS, StateLock } from './state-lock.ts';
import { readDump, readRows } from './tables.ts';

/**
 * Throws if the state file cannot be read. `existsSync` reports a file in an inaccessible folder as absent, and a plan
 * against an empty state would create everything again.
 */
function stateExists(path: string): boolean {
  try {
    accessSync(path, constants.R_OK);
    return true;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return false;
    if (codeOf(error) !== 'EACCES')
      throw new UserError(`cannot read the state: ${messageOf(error)}`, 'Check its path.');
    throw new UserError(
      `cannot read the state ${path}: permission denied`,
      'It is private to the user who made it, perhaps through sudo. Run vmctl as that user, or chown its folder.',
    );
  }
}

class SqliteBackend implements Backend {
  readonly label: string;
  readonly keyFile: string;

  constructor(
    private readonly path: string,
    readonly locks: NamedLocks,
    private readonly notice: (message: string) => void,
  ) {
    // Fail now: locking or restoring an unreadable state would fail later, with a less helpful message.
    stateExists(path);
    this.label = path;
    this.keyFile = `${path}.key`;
  }

  async read(): Promise<StateRows | undefined> {
    return stateExists(this.path) ? inspect(this.path, readRows) : undefined;
  }

  async dump(runs: number): Promise<StateDump | undefined> {
    return stateExists(this.path) ? inspect(this.path, (database) => readDump(database, runs)) : undefined;
  }

  async holder(): Promise<Holder | undefined> {
    return holderOf(this.path);
  }

  async tryLock(holder: Holder, signal: AbortSignal): Promise<LockedBackend | undefined> {
    if (lostLockFile(this.path)) await sleep(RETAKE_MS, signal);
    const lock = writing(this.path, () => StateLock.take(this.path, holder, this.notice));
    return lock && new LockedFile(this.path, lock);
  }

  async keepBackup(): Promise<string> {
    return writing(`${this.path}.backups`, () => takeRollingBackup(this.path));
  }

  /** Finds only the newest backup. A named one is a path, which `BackedStore` reads itself. */
  async findBackup(named: string | undefined) {
    const name = named === undefined ? newestBackup(this.path) : undefined;
    return name === undefined ? undefined : { name, dump: inspect(name, readDump) };
  }

  async close(): Promise<void> {}
}

export class SqliteStore extends BackedStore {
  constructor(path: string, locks: NamedLocks, notice: (message: string) => void = () => {}) {
    super(new SqliteBackend(path, locks, notice));
  }
}
