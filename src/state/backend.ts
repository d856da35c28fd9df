/** What SQLite and PostgreSQL each provide. They see only text, which is sealed above them. */

import type { NamedLocks } from '../util/named-locks.ts';
import type { JournalEntry, RunRecord, RunResult } from './records.ts';
import type { Holder } from './store.ts';

export const RUNS_KEPT = 50;
export const BACKUPS_KEPT = 10;

export interface ObjectRow {
  readonly key: string;
  readonly address: string;
  readonly record: string;
}

export interface Rows {
  readonly lineage: string;
  readonly serial: number;
  /** Says which key seals the state. Null until it first holds a secret. */
  readonly keyring: string | null;
  /** Where `state migrate` took it. */
  readonly movedTo: string | null;
  readonly outputs: string;
  /** In the order of their last writes. */
  readonly objects: readonly ObjectRow[];
}

/** A whole state, as it is copied between stores and backups. */
export interface StateDump extends Rows {
  readonly runs: readonly RunRecord[];
}

/** One transaction. No key is both put and removed. */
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

/** The right to write. Each method is atomic, and durable once it resolves. */
export interface Held {
  readonly lost?: AbortSignal;
  /** The state exists by now. */
  startRun(command: string): Promise<void>;
  write(batch: Batch): Promise<void>;
  /** Also makes a state. Nothing of the former contents is left where the store can help it. */
  replace(dump: StateDump): Promise<void>;
  /** Replaces a state that may be damaged. Says where what it displaced is kept. */
  restore(dump: StateDump): Promise<string | undefined>;
  /** `change` gives undefined to leave one alone. Atomic for each backup. */
  rewriteBackups(change: (dump: StateDump) => StateDump | undefined): Promise<void>;
  /** Clears up after a run that was killed. The state has been read, and is sound. */
  tidy?(): Promise<void>;
  release(): Promise<void>;
}

export interface Backend {
  /** For messages. It holds no password. */
  readonly label: string;
  /** A shared state has none. */
  readonly keyFile?: string;
  readonly locks: NamedLocks;
  /** Undefined if there is no state yet. */
  read(): Promise<Rows | undefined>;
  /** With the newest `runs` runs, newest first. */
  dump(runs: number): Promise<StateDump | undefined>;
  holder(): Promise<Holder | undefined>;
  /** Undefined if another has it. */
  tryLock(holder: Holder, signal: AbortSignal): Promise<Held | undefined>;
  /** Adds to the rolling backups, and gives the name of the new one. */
  keepBackup(): Promise<string>;
  /** One of the store's own backups, by default the newest. */
  findBackup(name: string | undefined): Promise<{ readonly name: string; readonly dump: StateDump } | undefined>;
  close(): Promise<void>;
}
