import type { Database } from 'better-sqlite3';
import {
  advancesSerial,
  type Batch,
  formatFor,
  type ObjectRow,
  RUNS_KEPT,
  type StateDump,
  type StateRows,
} from '../backend.ts';
import { HAS_HOME } from '../history.ts';
import { type RunRecord, withoutNulls } from '../records.ts';

export const TABLES = `
  CREATE TABLE meta (lineage TEXT NOT NULL, serial INTEGER NOT NULL, outputs TEXT NOT NULL,
    keyring TEXT, moved_to TEXT);
  CREATE TABLE objects (key TEXT PRIMARY KEY, address TEXT NOT NULL, record TEXT NOT NULL);
  CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, command TEXT NOT NULL, by TEXT NOT NULL,
    started TEXT NOT NULL, ended TEXT, result TEXT);
  CREATE TABLE steps (run INTEGER NOT NULL, time TEXT NOT NULL, address TEXT NOT NULL, operation TEXT NOT NULL,
    step TEXT NOT NULL, event TEXT NOT NULL, detail TEXT);`;

const PUT = 'INSERT OR REPLACE INTO objects VALUES (:key, :address, :record)';
const STEP = 'INSERT INTO steps VALUES (:run, :time, :address, :operation, :step, :event, :detail)';

export function formatOf(database: Database): number {
  return database.pragma('user_version', { simple: true }) as number;
}

export function readRows(database: Database): StateRows {
  const meta = database
    .prepare<[], Omit<StateRows, 'objects'>>(`SELECT lineage, serial, outputs, keyring, moved_to AS movedTo,
        (SELECT by FROM runs WHERE ${HAS_HOME} ORDER BY id DESC LIMIT 1) AS home FROM meta`)
    .get();
  if (!meta) throw new Error('it has no identity');
  return { ...meta, objects: database.prepare<[], ObjectRow>('SELECT * FROM objects ORDER BY rowid').all() };
}

export function readDump(database: Database, limit = RUNS_KEPT): StateDump {
  const steps = database.prepare('SELECT time, address, operation, step, event, detail FROM steps WHERE run = ?');
  const runs = database
    .prepare('SELECT * FROM runs ORDER BY id DESC LIMIT ?')
    .all(limit)
    .map((row) => withoutNulls<RunRecord>(row))
    .map((run) => ({ ...run, steps: steps.all(run.id).map((row) => withoutNulls<RunRecord['steps'][number]>(row)) }));
  return { ...readRows(database), runs };
}

export function writeDump(database: Database, { objects, runs, ...meta }: StateDump): void {
  const [put, step] = [database.prepare(PUT), database.prepare(STEP)];
  const run = database.prepare('INSERT INTO runs VALUES (:id, :command, :by, :started, :ended, :result)');
  database.transaction(() => {
    database.exec('DELETE FROM meta; DELETE FROM objects; DELETE FROM runs; DELETE FROM steps');
    database.prepare('INSERT INTO meta VALUES (:lineage, :serial, :outputs, :keyring, :movedTo)').run(meta);
    database.pragma(`user_version = ${formatFor(objects)}`);
    for (const row of objects) put.run(row);
    for (const { steps, ended = null, result = null, ...rest } of runs) {
      run.run({ ...rest, ended, result });
      for (const entry of steps) step.run({ ...entry, run: rest.id, detail: entry.detail ?? null });
    }
  })();
}

/** Adds a run to the history and drops the oldest runs. Returns a function that writes one batch of the new run. */
export function startRun(database: Database, command: string, by: string, since: string): (batch: Batch) => void {
  const run = database.transaction(() => {
    const insert = database.prepare('INSERT INTO runs (command, by, started) VALUES (?, ?, ?)');
    const id = Number(insert.run(command, by, since).lastInsertRowid);
    database.prepare('DELETE FROM steps WHERE run <= ?').run(id - RUNS_KEPT);
    database.prepare('DELETE FROM runs WHERE id <= ?').run(id - RUNS_KEPT);
    return id;
  })();
  const [put, step] = [database.prepare(PUT), database.prepare(STEP)];
  const remove = database.prepare('DELETE FROM objects WHERE key = ?');
  const outputs = database.prepare('UPDATE meta SET outputs = ?');
  const advance = database.prepare('UPDATE meta SET serial = serial + 1');
  const end = database.prepare('UPDATE runs SET ended = ?, result = ? WHERE id = ?');

  return database.transaction((batch: Batch) => {
    const time = new Date().toISOString();
    for (const key of batch.remove) remove.run(key);
    const format = formatFor(batch.put);
    if (format > formatOf(database)) database.pragma(`user_version = ${format}`);
    for (const row of batch.put) put.run(row);
    if (batch.outputs !== undefined) outputs.run(batch.outputs);
    for (const entry of batch.steps) step.run({ ...entry, run, time, detail: entry.detail ?? null });
    if (batch.result) end.run(time, batch.result, run);
    if (advancesSerial(batch)) advance.run();
  });
}
