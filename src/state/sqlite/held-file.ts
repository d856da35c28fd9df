import { existsSync, statSync } from 'node:fs';
import { messageOf, UserError } from '../../util/errors.ts';
import type { Batch, Held, StateDump } from '../backend.ts';
import type { Holder } from '../store.ts';
import { rewriteBackups, setAside } from './backups.ts';
import { type Connection, openForWriting, writeDatabase } from './database.ts';
import { startRun, writeDump } from './tables.ts';

export function writing<T>(path: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (error instanceof UserError) throw error;
    throw new UserError(`cannot write ${path}: ${messageOf(error)}`, "Check its folder's permissions and free space.");
  }
}

/** A state file whose lock this process has. */
export class HeldFile implements Held {
  private database?: Connection;
  private inode?: number;
  private writeBatch?: (batch: Batch) => void;

  constructor(
    private readonly path: string,
    private readonly holder: Holder,
    private readonly unlock: () => void,
  ) {}

  private open(): Connection {
    this.database ??= openForWriting(this.path);
    this.inode ??= statSync(this.path).ino;
    return this.database;
  }

  async startRun(command: string): Promise<void> {
    this.writeBatch = writing(this.path, () => startRun(this.open(), command, this.holder.by, this.holder.since));
  }

  async write(batch: Batch): Promise<void> {
    if (!this.writeBatch) throw new Error('a commit came before its run');
    this.writeBatch(batch);
    // SQLite would go on writing to the unlinked file, and all that the run made would be untracked.
    if (statSync(this.path, { throwIfNoEntry: false })?.ino !== this.inode)
      throw new UserError(`${this.path} was deleted or replaced during the run`, 'Run "vmctl state recover" first.');
  }

  async replace(dump: StateDump): Promise<void> {
    writing(this.path, () => {
      if (!existsSync(this.path)) return writeDatabase(this.path, dump);
      writeDump(this.open(), dump);
      // Until then, the file and the WAL still hold the former pages.
      this.open().pragma('wal_checkpoint(TRUNCATE)');
    });
  }

  /** The state is never absent meanwhile, or a crash would leave what looks like a new project. */
  async restore(dump: StateDump): Promise<string | undefined> {
    const kept = existsSync(this.path) ? writing(this.path, () => setAside(this.path)) : undefined;
    if (kept?.damaged) writing(this.path, () => writeDatabase(this.path, dump));
    else await this.replace(dump);
    return kept?.path;
  }

  async rewriteBackups(change: (dump: StateDump) => StateDump | undefined): Promise<void> {
    writing(`${this.path}.backups`, () => rewriteBackups(this.path, change));
  }

  /** Folds in the WAL of a run that was killed, so that the state is one file after any clean exit. */
  async tidy(): Promise<void> {
    if (existsSync(`${this.path}-wal`) && existsSync(this.path)) writing(this.path, () => this.open());
  }

  async release(): Promise<void> {
    try {
      this.database?.close();
    } finally {
      this.unlock();
    }
  }
}
