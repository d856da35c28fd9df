import { existsSync } from 'node:fs';
import type { Commit, Holder } from '../store.ts';
import { takeRollingBackup } from './backups.ts';
import { type Connection, createState, openForWriting } from './database.ts';

const RUNS_KEPT = 50;

interface Queued {
  readonly commit: Commit;
  resolve(): void;
  reject(error: unknown): void;
}

function startRun(database: Connection, { command, by, since }: Holder): (commits: readonly Commit[]) => void {
  const run = database.transaction(() => {
    const insert = database.prepare('INSERT INTO runs (command, by, started) VALUES (?, ?, ?)');
    const id = Number(insert.run(command, by, since).lastInsertRowid);
    database.prepare('DELETE FROM steps WHERE run <= ?').run(id - RUNS_KEPT);
    database.prepare('DELETE FROM runs WHERE id <= ?').run(id - RUNS_KEPT);
    return id;
  })();
  const put = database.prepare('INSERT OR REPLACE INTO objects VALUES (?, ?, ?)');
  const remove = database.prepare('DELETE FROM objects WHERE key = ?');
  const step = database.prepare('INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?)');
  const outputs = database.prepare('UPDATE meta SET outputs = ?');
  const advance = database.prepare('UPDATE meta SET serial = serial + 1');
  const end = database.prepare('UPDATE runs SET ended = ?, result = ? WHERE id = ?');

  return database.transaction((commits: readonly Commit[]) => {
    const now = new Date().toISOString();
    for (const commit of commits) {
      for (const key of commit.remove ?? []) remove.run(key);
      for (const object of commit.put ?? []) put.run(object.key, object.address, JSON.stringify(object));
      if (commit.outputs) outputs.run(JSON.stringify(commit.outputs));
      const entry = commit.journal;
      if (entry) step.run(run, now, entry.address, entry.operation, entry.step, entry.event, entry.detail ?? null);
      if (commit.result) end.run(now, commit.result, run);
    }
    if (commits.some((commit) => commit.put?.length || commit.remove?.length || commit.outputs)) advance.run();
  });
}

/** Writes one run. Commits that arrive together share one transaction, and so one flush to disk. */
export class Writer {
  private database?: Connection;
  private write?: (commits: readonly Commit[]) => void;
  private queue: Queued[] = [];

  constructor(
    private readonly path: string,
    private readonly lineage: string,
    private readonly holder: Holder,
  ) {}

  commit(commit: Commit): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.queue.push({ commit, resolve, reject }) === 1) setImmediate(() => this.flush());
    });
  }

  private flush(): void {
    const batch = this.queue;
    if (batch.length === 0) return;
    this.queue = [];
    try {
      this.write ??= this.open();
      this.write(batch.map(({ commit }) => commit));
      for (const { resolve } of batch) resolve();
    } catch (error) {
      for (const { reject } of batch) reject(error);
    }
  }

  private open(): (commits: readonly Commit[]) => void {
    if (existsSync(this.path)) takeRollingBackup(this.path);
    else createState(this.path, this.lineage);
    this.database ??= openForWriting(this.path);
    return startRun(this.database, this.holder);
  }

  close(): void {
    this.flush();
    this.database?.close();
  }
}
