/** The storage primitives that SQLite and PostgreSQL each implement. They see only text: the codec seals it first. */

import type { NamedLocks } from '../util/named-locks.ts';
import type { JournalEntry, RunRecord, RunResult } from './records.ts';
import type { Holder } from './store.ts';

export const RUNS_KEPT = 50;
export const BACKUPS_KEPT = 10;

/** A record, an edge list, whose address is empty, or the undo log. */
export interface ObjectRow {
  readonly key: string;
  readonly address: string;
  readonly record: string;
}

export const isEdgeList = ({ address }: ObjectRow) => address === '';

/** The address of the undo log's row, and the start of that of a kept object's. No resource can have it. */
export const UNDO_ROW = '(undo)';
export const isUndoLog = ({ key }: ObjectRow) => key === UNDO_ROW;

/** A row that is only about an object, such as a lookup's pin, has a key like `lookup of ADDRESS`. */
export function isObjectInService(row: ObjectRow): boolean {
  return !isEdgeList(row) && !row.address.startsWith(UNDO_ROW) && !/^\w+ of /.test(row.key);
}

/** All have the same tables. Format 2 adds edge lists, and format 3 the undo log and kept objects. */
export const NEWEST_FORMAT = 3;

/** The oldest format that can hold these rows. No newer one is written, so that an older vmctl can still read them. */
export function formatFor(rows: readonly ObjectRow[]): number {
  if (rows.some(({ address }) => address.startsWith(UNDO_ROW))) return 3;
  return rows.some(isEdgeList) ? 2 : 1;
}

export interface StateRows {
  readonly lineage: string;
  readonly serial: number;
  /** JSON that identifies the key which seals the state. Null until the state first holds a secret. */
  readonly keyring: string | null;
  /** The label of the state that `state migrate` moved this one to. */
  readonly movedTo: string | null;
  readonly outputs: string;
  /** The `by` of the newest run that has a home. It is only read. */
  readonly home?: string | null;
  /** Ordered by when each was last written. */
  readonly objects: readonly ObjectRow[];
}

/** A whole state with its history, as copied to and from backups and other stores. */
export interface StateDump extends StateRows {
  readonly runs: readonly RunRecord[];
}

/** The writes of one transaction. No key is in both `put` and `remove`. */
export interface Batch {
  readonly put: readonly ObjectRow[];
  readonly remove: readonly string[];
  readonly outputs?: string;
  readonly steps: readonly JournalEntry[];
  readonly result?: RunResult;
}

export function advancesSerial({ put, remove, outputs }: Batch): boolean {
  return put.length > 0 || remove.length > 0 || outputs !== undefined;
}

/** Write access to a state, for as long as its lock is held. Each method is atomic, and durable once it resolves. */
export interface LockedBackend {
  /** Aborts if the lock is lost. */
  readonly lost?: AbortSignal;
  /** Adds a run to the history. The state must already exist. */
  startRun(command: string, by: string): Promise<void>;
  write(batch: Batch): Promise<void>;
  /** Replaces the whole state, or creates it. Erases the old contents from disk where the backend can. */
  replace(dump: StateDump): Promise<void>;
  /** Replaces a state that may be damaged. Keeps a copy of the old one, and returns that copy's name. */
  restore(dump: StateDump): Promise<string | undefined>;
  /** Rewrites each backup atomically. A backup for which `change` returns undefined is left alone. */
  rewriteBackups(change: (dump: StateDump) => StateDump | undefined): Promise<void>;
  /** Cleans up after a run that was killed. Called only once the state has been read without error. */
  tidy?(): Promise<void>;
  release(): Promise<void>;
}

export interface Backend {
  /** Names the state in messages. Never contains a password. */
  readonly label: string;
  /** The path of the state's key file. A shared (PostgreSQL) state has none. */
  readonly keyFile?: string;
  readonly locks: NamedLocks;
  /** Undefined if there is no state yet. */
  read(): Promise<StateRows | undefined>;
  /** Returns the state with its newest `runs` runs, newest first. */
  dump(runs: number): Promise<StateDump | undefined>;
  holder(): Promise<Holder | undefined>;
  /** All the stacks of a database. A file has no others. */
  stacks?(): Promise<{ readonly project?: string; readonly stack: string }[]>;
  /** Returns undefined if another process has the lock. */
  tryLock(holder: Holder, signal: AbortSignal): Promise<LockedBackend | undefined>;
  /** Takes a rolling backup, and returns its name. */
  keepBackup(): Promise<string>;
  /** Finds one of the backend's own backups, by default the newest. */
  findBackup(name: string | undefined): Promise<{ readonly name: string; readonly dump: StateDump } | undefined>;
  close(): Promise<void>;
}
