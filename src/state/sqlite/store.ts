import { accessSync, constants, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { flush } from '../../util/atomic-file.ts';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import { tryFileLock } from '../../util/file-lock.ts';
import type { NamedLocks } from '../../util/named-locks.ts';
import { BackedStore } from '../backed-store.ts';
import type { Backend, LockedBackend, StateDump, StateRows } from '../backend.ts';
import type { Holder } from '../store.ts';
import { newestBackup, takeRollingBackup } from './backups.ts';
import { inspect, writing } from './database.ts';
import { LockedFile } from './locked-file.ts';
import { readDump, readRows } from './tables.ts';

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === 'EPERM';
  }
}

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

  /** Reads the holder file. Probing the lock itself could make a run that is just starting fail to get it. */
  async holder(): Promise<Holder | undefined> {
    try {
      const holder = JSON.parse(readFileSync(`${this.path}.holder`, 'utf8')) as Holder;
      return isRunning(holder.pid) ? holder : undefined;
    } catch {
      return undefined;
    }
  }

  async tryLock(holder: Holder): Promise<LockedBackend | undefined> {
    const unlock = writing(this.path, () => this.lockFile(holder));
    return unlock && new LockedFile(this.path, holder, unlock);
  }

  private lockFile(holder: Holder): (() => void) | undefined {
    const directory = dirname(this.path);
    const created = mkdirSync(directory, { recursive: true, mode: 0o700 });
    // Flush the new folder's parent too, or a power failure could lose the folder with the state in it.
    if (created) flush(dirname(created));
    const release = tryFileLock(`${this.path}.lock`, 'exclusive');
    if (!release) return undefined;
    try {
      if (basename(directory) === '.vmctl') writeFileSync(join(directory, '.gitignore'), '*\n');
      writeFileSync(`${this.path}.holder`, JSON.stringify(holder), { mode: 0o600 });
    } catch (error) {
      release();
      throw error;
    }
    return () => {
      try {
        rmSync(`${this.path}.holder`, { force: true });
      } catch {
        // A stale holder file is harmless: only the lock file decides who has the lock.
      }
      release();
    };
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
  constructor(path: string, locks: NamedLocks) {
    super(new SqliteBackend(path, locks));
  }
}
