import { hostname } from 'node:os';
import { userName } from '../util/account.ts';
import { UserError } from '../util/errors.ts';
import type { NamedLocks } from '../util/named-locks.ts';
import type { HistoryRun, Home, Provenance, RecordedChange } from './history.ts';
import type { JournalEntry, Outputs, RunResult, Snapshot, StoredObject } from './records.ts';

/** A set of changes that is written atomically. */
export interface Commit {
  readonly put?: readonly StoredObject[];
  /** The keys of the records to remove. */
  readonly remove?: readonly string[];
  readonly outputs?: Outputs;
  /** Null removes it. */
  readonly undoLog?: { readonly text: string; readonly sensitive: boolean } | null;
  readonly journal?: JournalEntry;
  /** For the history. */
  readonly changes?: readonly RecordedChange[];
  /** Ends the run in the history. */
  readonly result?: RunResult;
}

/** The process that has the state's lock. */
export interface Holder {
  readonly command: string;
  readonly by: string;
  readonly pid: number;
  readonly since: string;
}

export interface LockOptions {
  readonly command: string;
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
  /** The lineage to give the state if it does not exist yet. */
  readonly lineage?: string;
  /** Without it, the stack keeps the one that it has. */
  readonly home?: Home;
  /** Throws if the state, as it is once locked, belongs to another project. */
  admit?(snapshot: Snapshot): Promise<void>;
  provenance?(): Promise<Provenance>;
  onWait?(holder: Holder | undefined): void;
}

/** The state while this process has its lock. The first commit takes a backup and starts a run in the history. */
export interface LockedState {
  /** Returns the state as it was when locked. It has a lineage even if nothing has been committed yet. */
  read(): Promise<Snapshot>;
  /** Resolves once the commit is durable. */
  commit(commit: Commit): Promise<void>;
  /** Records the run's `home` if the stack exists and has another, even if nothing else was committed. */
  settleHome?(): Promise<void>;
  /** Throws if there is no key to seal a secret with, so that a run can fail before it changes anything. */
  expectSecrets(): void;
  /** Aborts if the lock is lost, after which no commit succeeds. */
  readonly lost?: AbortSignal;
  release(): Promise<void>;
}

export interface Restored {
  readonly source: string;
  /** The name of the copy of the state that was replaced. */
  readonly displaced?: string;
}

export interface StateStore {
  /** Names the state in messages. */
  readonly label: string;
  readonly locks: NamedLocks;
  /** Writes nothing and takes no lock. */
  read(): Promise<Snapshot>;
  /** Newest first. */
  history(limit: number): Promise<HistoryRun[]>;
  /** Returns who has the lock, as far as that can be told without trying to take it. */
  holder(): Promise<Holder | undefined>;
  lock(options: LockOptions): Promise<LockedState>;
  /** Copies the state to a SQLite file at `path`, or else to a rolling backup. Returns the name of the copy. */
  backup(path?: string): Promise<string>;
  /** Replaces the state with a backup, by default the newest. */
  restore(path: string | undefined, options: LockOptions): Promise<Restored>;
  /** Seals the state and its backups under a new passphrase. */
  rekey(passphrase: string, options: LockOptions): Promise<void>;
  close(): Promise<void>;
}

export function holderFor(command: string): Holder {
  const user = userName() ?? `uid ${process.getuid?.()}`;
  return { command, by: `${user}@${hostname()}`, pid: process.pid, since: new Date().toISOString() };
}

export function describeHolder(holder: Holder | undefined): string {
  return holder
    ? `"vmctl ${holder.command}" (${holder.by}, pid ${holder.pid}, since ${holder.since})`
    : 'another vmctl';
}

export function stateIsLocked(label: string, holder: Holder | undefined): UserError {
  return new UserError(
    `the state ${label} is in use by ${describeHolder(holder)}`,
    'Wait for it with --lock-timeout 10m. The lock is freed as soon as that process ends.',
  );
}

export function stateIsDamaged(label: string, why: string): UserError {
  return new UserError(
    `the state ${label} is damaged: ${why}`,
    'Nothing was changed. "vmctl state restore" puts the newest backup in its place, and keeps this one.',
  );
}

export function stateIsNewer(label: string, version: number, known: number): UserError {
  return new UserError(
    `the state ${label} has format ${version}, but this vmctl reads up to ${known}`,
    'It was written by a newer vmctl. Upgrade this one.',
  );
}
