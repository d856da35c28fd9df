/** The undo log: the recent runs, each with its inputs and with what it replaced. It is one sealed row of the state. */
import type { Snapshot, StoredObject } from '../../../state/records.ts';
import type { Commit } from '../../../state/store.ts';
import { equal } from '../../../util/json.ts';
import { MiB } from '../../../util/units.ts';
import type { Inputs } from '../../planfile/inputs.ts';

const MOST_RUNS = 20;
const MOST_BYTES = 64 * MiB;

/** What a run did at one address. */
export interface Touch {
  readonly address: string;
  /** The key of the record that was there before, if any. */
  readonly key?: string;
  readonly wasUnready?: boolean;
  /** It deleted an object with data, whether or not it kept that. */
  readonly lost?: boolean;
  /** The key of the record that it imported. */
  readonly imported?: string;
  /** The record that it dropped, while the object stayed. */
  readonly forgotten?: StoredObject;
  /** What it did that no undo takes back. */
  readonly lasting?: string;
}

export interface LoggedRun {
  readonly command: 'apply' | 'destroy';
  /** In milliseconds since the epoch. */
  readonly at: number;
  readonly keepMs: number;
  readonly inputs: Inputs;
  /** Empty for an apply that changed nothing, and only shows which inputs were in force. */
  readonly touched: readonly Touch[];
  /** Absent if it failed, was killed, or is partly undone. `part` is for a run with `--target` or `--exclude`. */
  readonly applied?: 'all' | 'part';
}

/** The oldest comes first. */
export type UndoLog = readonly LoggedRun[];

export function readLog({ undoLog }: Snapshot): UndoLog {
  return undoLog === undefined ? [] : (JSON.parse(undoLog) as { runs: UndoLog }).runs;
}

export const hasExpired = ({ at, keepMs }: LoggedRun) => at + keepMs <= Date.now();

const isBaseline = ({ command, applied }: LoggedRun) => command === 'apply' && applied === 'all';

/** Drops the runs that can no longer be undone, except those whose inputs are the way back from a later one. */
function pruned(log: UndoLog): UndoLog {
  const first = log.findIndex((run, at) => at >= log.length - MOST_RUNS && !hasExpired(run));
  const from = log.findLastIndex((run, at) => (first < 0 || at < first) && isBaseline(run));
  return log.slice(Math.max(from, 0)).slice(-2 * MOST_RUNS);
}

/** A state that is sealed once stays so, so `sensitive` is only about what is new in the log. */
export function logCommit(log: UndoLog, sensitive = false): Commit {
  const runs = pruned(log);
  const text = JSON.stringify({ runs });
  if (text.length > MOST_BYTES && runs.length > 2) return logCommit(runs.slice(1), sensitive);
  return { undoLog: runs.length === 0 ? null : { text, sensitive } };
}

/** The listings of folders are left out, since any stray file changes them. */
export function sameInputs(a: Inputs, b: Inputs): boolean {
  const essence = ({ files, variables, environment }: Inputs) => ({
    ...{ variables, environment },
    files: Object.fromEntries(files.map(({ path, base64 }) => [path, base64])),
  });
  return equal(essence(a), essence(b));
}

/** The inputs that were last applied to any of `addresses`, before the last run of `log`. */
export function inputsBefore(log: UndoLog, addresses: ReadonlySet<string>): Inputs | undefined {
  const covers = (run: LoggedRun) =>
    isBaseline(run) || (run.command === 'apply' && run.touched.some(({ address }) => addresses.has(address)));
  return log.slice(0, -1).findLast(covers)?.inputs;
}
