import { existsSync, statSync } from 'node:fs';
import { UserError } from '../../util/errors.ts';
import type { Batch, LockedBackend, StateDump } from '../backend.ts';
import { keepReplacedState, rewriteBackups } from './backups.ts';
import { type Connection, openForWriting, writeDatabase, writing } from './database.ts';
import type { StateLock } from './state-lock.ts';
import { startRun, writeDump } from './tables.ts';

/** A state file whose lock this process has. */
export class LockedFile implements LockedBackend {
  private database?: Connection;
  private inode?: number;
  private writeBatch?: (batch: Batch) => void;

  constructor(
    private readonly path: string,
    private readonly lock: StateLock,
  ) {}

  private open(): Connection {
    this.database ??= openForWriting(this.path);
    this.inode ??= statSync(this.path).ino;
    return this.database;
  }

  /** SQLite would keep writing to a deleted file, and every object that the run created would be untracked. */
  private assertSameFile(): void {
    if (this.inode !== undefined && statSync(this.path, { throwIfNoEntry: false })?.ino !== this.inode)
      throw new UserError(`${this.path} was deleted or replaced during the run`, 'Run "vmctl state recover" first.');
  }

  private assertCanWrite(): void {
    this.assertSameFile();
    this.lock.assertHeld();
  }

  async startRun(command: string, by: string): Promise<void> {
    const { since } = this.lock.holder;
    this.assertCanWrite();
    this.writeBatch = writing(this.path, () => startRun(this.open(), command, by, since));
  }

  async write(batch: Batch): Promise<void> {
    if (!this.writeBatch) throw new Error('a commit came before its run');
    this.assertCanWrite();
    this.writeBatch(batch);
    this.assertSameFile();
  }

  async replace(dump: StateDump): Promise<void> {
    this.assertCanWrite();
    writing(this.path, () => {
      if (!existsSync(this.path)) return writeDatabase(this.path, dump);
      writeDump(this.open(), dump);
      this.open().exec('VACUUM');
      // Checkpoint now, or the file and the WAL would still hold the old pages.
      this.open().pragma('wal_checkpoint(TRUNCATE)');
    });
  }

  /**
   * Copies the old state instead of moving it. If the file were ever absent, a crash would leave what looks like a new
   * project.
   */
  async restore(dump: StateDump): Promise<string | undefined> {
    this.assertCanWrite();
    const kept = existsSync(this.path) ? writing(this.path, () => keepReplacedState(this.path)) : undefined;
    if (kept?.damaged) writing(this.path, () => writeDatabase(this.path, dump));
    else await this.replace(dump);
    return kept?.path;
  }

  async rewriteBackups(change: (dump: StateDump) => StateDump | undefined): Promise<void> {
    this.assertCanWrite();
    writing(`${this.path}.backups`, () => rewriteBackups(this.path, change));
  }

  /** Checkpoints the WAL that a killed run left, so that the state is a single file after any clean exit. */
  async tidy(): Promise<void> {
    if (existsSync(`${this.path}-wal`) && existsSync(this.path)) writing(this.path, () => this.open());
  }

  async release(): Promise<void> {
    try {
      this.database?.close();
    } finally {
      this.lock.release();
    }
  }
}
