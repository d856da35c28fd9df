import { closeSync, existsSync, fsyncSync, openSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';
import Database from 'better-sqlite3';
import { codeOf, messageOf, UserError } from '../../support/errors.ts';
import type { RunRecord, Snapshot, StoredObject } from '../records.ts';

export type Connection = Database.Database;

/** Entry N takes a state from version N to N + 1. Released entries never change. */
const MIGRATIONS = [
  `CREATE TABLE meta (lineage TEXT NOT NULL, serial INTEGER NOT NULL, outputs TEXT NOT NULL);
   CREATE TABLE objects (key TEXT PRIMARY KEY, address TEXT NOT NULL, record TEXT NOT NULL);
   CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, command TEXT NOT NULL, by TEXT NOT NULL,
     started TEXT NOT NULL, ended TEXT, result TEXT);
   CREATE TABLE steps (run INTEGER NOT NULL, time TEXT NOT NULL, address TEXT NOT NULL, operation TEXT NOT NULL,
     step TEXT NOT NULL, event TEXT NOT NULL, detail TEXT);`,
];

export const SCHEMA_VERSION = MIGRATIONS.length;

function damaged(path: string, why: string): UserError {
  return new UserError(
    `the state ${path} is damaged: ${why}`,
    'Nothing was changed. "vmctl state restore" puts the newest backup in its place, and keeps this file.',
  );
}

function explain(path: string, error: unknown): UserError {
  if (error instanceof UserError) return error;
  if (/^(SQLITE_(CANTOPEN|READONLY|IOERR|FULL|BUSY|PERM)|E[A-Z]+$)/.test(codeOf(error) ?? '')) {
    return new UserError(
      `cannot use the state ${path}: ${messageOf(error)}`,
      'Check its permissions and the free space.',
    );
  }
  return damaged(path, messageOf(error));
}

function versionOf(database: Connection, path: string): number {
  const version = database.pragma('user_version', { simple: true }) as number;
  // A state appears whole, by a rename, so one without tables is never simply new.
  if (version === 0) throw damaged(path, 'it is empty, or not a vmctl state');
  if (version > SCHEMA_VERSION) {
    throw new UserError(
      `the state ${path} has format ${version}, but this vmctl reads up to ${SCHEMA_VERSION}`,
      'It was written by a newer vmctl. Upgrade this one.',
    );
  }
  const verdict = database.pragma('quick_check(1)', { simple: true });
  if (verdict !== 'ok') throw damaged(path, String(verdict).replaceAll('\n', ' '));
  return version;
}

function migrate(database: Connection, from: number): void {
  if (from === SCHEMA_VERSION) return;
  database.transaction(() => {
    for (const migration of MIGRATIONS.slice(from)) database.exec(migration);
    database.pragma(`user_version = ${SCHEMA_VERSION}`);
  })();
}

function inMemory(bytes: Buffer): Connection {
  // Bytes 18 and 19 say WAL, which a database in memory cannot use.
  if (bytes.length > 19) bytes.fill(1, 18, 20);
  return new Database(bytes);
}

/** Runs `read` on the state without changing it, or leaving a file beside it. */
export function inspect<T>(path: string, read: (database: Connection) => T): T {
  let database: Connection | undefined;
  try {
    // Opening the file would create a WAL; one that exists holds commits, and must not be checkpointed.
    database = existsSync(`${path}-wal`) ? new Database(path, { readonly: true }) : inMemory(readFileSync(path));
    const version = versionOf(database, path);
    if (version < SCHEMA_VERSION) {
      const copy = inMemory(database.serialize());
      database.close();
      database = copy;
      migrate(database, version);
    }
    return database.transaction(read)(database);
  } catch (error) {
    throw explain(path, error);
  } finally {
    database?.close();
  }
}

export function openForWriting(path: string): Connection {
  const database = new Database(path, { fileMustExist: true });
  try {
    database.pragma('journal_mode = WAL');
    // A reopened WAL database falls back to NORMAL.
    database.pragma('synchronous = FULL');
    migrate(database, database.pragma('user_version', { simple: true }) as number);
    return database;
  } catch (error) {
    database.close();
    throw error;
  }
}

/** Makes `path` appear whole or not at all, readable by its owner alone. */
export function writeDatabase(path: string, fill: (temporary: string) => void): void {
  const temporary = `${path}.partial`;
  rmSync(temporary, { force: true });
  try {
    closeSync(openSync(temporary, 'wx', 0o600));
    fill(temporary);
    flush(temporary);
    renameSync(temporary, path);
    flush(dirname(path));
  } finally {
    rmSync(temporary, { force: true });
  }
}

function flush(path: string): void {
  const descriptor = openSync(path, 'r');
  try {
    fsyncSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

export function createState(path: string, lineage: string): void {
  removeSidecars(path);
  writeDatabase(path, (temporary) => {
    const database = new Database(temporary);
    try {
      database.pragma('journal_mode = MEMORY');
      migrate(database, 0);
      database.prepare("INSERT INTO meta VALUES (?, 0, '{}')").run(lineage);
    } finally {
      database.close();
    }
  });
}

/** A WAL left by an earlier file of this name would be replayed into the new one. */
export function removeSidecars(path: string): void {
  for (const suffix of ['-wal', '-shm']) rmSync(path + suffix, { force: true });
}

export function readSnapshot(database: Connection): Snapshot {
  const meta = database.prepare<[], { lineage: string; serial: number; outputs: string }>('SELECT * FROM meta').get();
  if (!meta) throw new Error('it has no identity');
  const records = database.prepare<[], string>('SELECT record FROM objects').pluck().all();
  const objects = records.map((text) => JSON.parse(text) as StoredObject);
  const broken = objects.some((object) => !object.key || !object.kind || !object.connection || !object.spec);
  if (broken) throw new Error('a record is incomplete');
  return { lineage: meta.lineage, serial: meta.serial, objects, outputs: JSON.parse(meta.outputs) };
}

function withoutNulls<T>(row: unknown): T {
  return Object.fromEntries(Object.entries(row as object).filter(([, value]) => value !== null)) as T;
}

export function readHistory(database: Connection, limit: number): RunRecord[] {
  const steps = database.prepare('SELECT time, address, operation, step, event, detail FROM steps WHERE run = ?');
  return database
    .prepare('SELECT * FROM runs ORDER BY id DESC LIMIT ?')
    .all(limit)
    .map((row) => withoutNulls<RunRecord>(row))
    .map((run) => ({ ...run, steps: steps.all(run.id).map((row) => withoutNulls<RunRecord['steps'][number]>(row)) }));
}
