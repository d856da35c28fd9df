import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { messageOf, UserError } from '../../support/errors.ts';
import { sleep } from '../../transport/wait.ts';
import { tryFileLock } from '../file-lock.ts';
import type { RunRecord, Snapshot } from '../records.ts';
import {
  type Holder,
  holderFor,
  type LockedState,
  type LockOptions,
  type NamedLocks,
  type StateStore,
  stateIsLocked,
} from '../store.ts';
import { copyState, restoreBackup, takeRollingBackup } from './backups.ts';
import { inspect, readHistory, readSnapshot } from './database.ts';
import { Writer } from './writer.ts';

const EMPTY: Snapshot = { lineage: '', serial: 0, objects: [], outputs: {} };

export class SqliteStore implements StateStore {
  constructor(
    readonly label: string,
    readonly locks: NamedLocks,
  ) {}

  private get path(): string {
    return this.label;
  }

  async read(): Promise<Snapshot> {
    return existsSync(this.path) ? inspect(this.path, readSnapshot) : EMPTY;
  }

  async history(limit: number): Promise<RunRecord[]> {
    return existsSync(this.path) ? inspect(this.path, (database) => readHistory(database, limit)) : [];
  }

  async lock(options: LockOptions): Promise<LockedState> {
    const { holder, unlock } = await this.acquire(options);
    try {
      const stored = await this.read();
      const snapshot = { ...stored, lineage: stored.lineage || randomUUID() };
      const writer = new Writer(this.path, snapshot.lineage, holder);
      return {
        read: async () => snapshot,
        commit: (commit) => writer.commit(commit),
        release: async () => {
          try {
            writer.close();
          } finally {
            unlock();
          }
        },
      };
    } catch (error) {
      unlock();
      throw error;
    }
  }

  private async acquire(options: LockOptions): Promise<{ holder: Holder; unlock(): void }> {
    const deadline = Date.now() + options.timeoutMs;
    for (let attempt = 0; ; attempt++) {
      const holder = holderFor(options.command);
      const unlock = this.writing(() => this.tryLock(holder));
      if (unlock) return { holder, unlock };
      // The holder writes its name just after it takes the lock.
      await sleep(50, options.signal);
      if (Date.now() >= deadline) throw stateIsLocked(this.label, this.currentHolder());
      if (attempt === 0) options.onWait?.(this.currentHolder());
    }
  }

  private tryLock(holder: Holder): (() => void) | undefined {
    const directory = dirname(this.path);
    mkdirSync(directory, { recursive: true, mode: 0o700 });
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
        // A stale name is harmless: only the lock decides.
      }
      release();
    };
  }

  private currentHolder(): Holder | undefined {
    try {
      return JSON.parse(readFileSync(`${this.path}.holder`, 'utf8')) as Holder;
    } catch {
      return undefined;
    }
  }

  private writing<T>(work: () => T, target = this.path): T {
    try {
      return work();
    } catch (error) {
      if (error instanceof UserError) throw error;
      throw new UserError(
        `cannot write ${target}: ${messageOf(error)}`,
        "Check its folder's permissions and free space.",
      );
    }
  }

  async backup(target?: string): Promise<string> {
    if (!existsSync(this.path)) throw new UserError(`there is no state ${this.path}`, 'Check -C and --stack.');
    if (!target) return this.writing(() => takeRollingBackup(this.path));
    if (existsSync(target)) throw new UserError(`${target} exists`, 'Choose another name, or remove it first.');
    this.writing(() => copyState(this.path, target), target);
    return target;
  }

  async restore(source: string | undefined, options: LockOptions): Promise<string> {
    const { unlock } = await this.acquire(options);
    try {
      return this.writing(() => restoreBackup(this.path, source));
    } finally {
      unlock();
    }
  }

  async close(): Promise<void> {}
}
