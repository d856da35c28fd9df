/** The undo log: the recent runs, each with its inputs and with what it replaced. It is one sealed row of the state. */
import type { Snapshot, StoredObject } from '../../../state/records.ts';
import type { Commit } from '../../../state/store.ts';
import { equal, groupBy } from '../../../util/json.ts';
import { MiB } from '../../../util/units.ts';
import type { Inputs } from '../../planfile/inputs.ts';

const MOST_RUNS = 20;
const MOST_BYTES = 64 * MiB;

/** What a run did at one address. */
export interface Touch {
  readonly address: string;
  readonly owner?: string;
  /** The key of the record that was there before, if any. */
  readonly key?: string;
  /** Of that record's key and specs. If a later run finds the same, this one did not get that far. */
  readonly digest?: string;
  /** The keys of the deposed records that were there too. */
  readonly leftovers?: readonly string[];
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
  /** `on_unready: undo` has put all of it back. An undo right after it must not reach the run before. */
  readonly rolledBack?: boolean;
  /** Absent if it failed, was killed, or is partly undone. `part` is for a run with `--target` or `--exclude`. */
  readonly applied?: 'all' | 'part';
}

/** The oldest comes first. */
export type UndoLog = readonly LoggedRun[];

export function readLog({ undoLog }: Snapshot): UndoLog {
  return undoLog === undefined ? [] : (JSON.parse(undoLog) as { runs: UndoLog }).runs;
}

export const hasExpired = ({ at, keepMs }: LoggedRun) => at + keepMs <= Date.now();

/** The hosts matched its inputs everywhere. */
export const isBaseline = ({ command, applied }: LoggedRun) => command === 'apply' && applied === 'all';

/** Drops the runs that can no longer be undone, except those whose inputs are the way back from a later one. */
function pruned(log: UndoLog): UndoLog {
  const first = log.findIndex((run, at) => at >= log.length - MOST_RUNS && !hasExpired(run));
  const from = log.findLastIndex((run, at) => (first < 0 || at < first) && isBaseline(run));
  return log.slice(Math.max(from, 0)).slice(-2 * MOST_RUNS);
}

/** A state that is sealed once stays so, so `sensitive` is only about what is new in the log. */
export function logCommit(log: UndoLog, sensitive = false): Commit {
  const runs = pruned(log);
  const text = JSON.stringify({ hasBaseline: runs.some(isBaseline), runs });
  if (text.length > MOST_BYTES && runs.length > 2) return logCommit(runs.slice(1), sensitive);
  return { undoLog: runs.length === 0 ? null : { text, sensitive } };
}

/** The listings of folders are left out, since any stray file changes them. */
export function sameInputs(a: Inputs, b: Inputs): boolean {
  const essence = ({ files, variables, environment, commands, stacks }: Inputs) => ({
    ...{ variables, environment, commands, stacks },
    files: Object.fromEntries(files.map(({ path, base64 }) => [path, base64])),
  });
  return equal(essence(a), essence(b));
}

/** Some of a run's touches, and the inputs that were last applied there before it. Undefined if the log has none. */
export interface Stage {
  readonly inputs: Inputs | undefined;
  readonly touched: readonly Touch[];
}

/**
 * Splits touches of the last run of `log` by the inputs that are their way back. There are several if a run before it
 * failed, or had `--target`. What the run only added goes with the last.
 */
export function stagesOf(log: UndoLog, touched: readonly Touch[]): Stage[] {
  const earlier = log
    .slice(0, -1)
    .filter(({ command }) => command === 'apply')
    .map((run) => ({ run, touches: new Map(run.touched.map((touch) => [touch.address, touch])) }));
  const inputsFor = (ofResource: readonly Touch[]) => {
    const telling = ofResource.find(({ owner, key }) => !owner && key) ?? ofResource;
    return earlier.findLast(({ run, touches }) => {
      const hasChanged = ({ address, digest }: Touch) =>
        touches.has(address) && touches.get(address)?.digest !== digest;
      return isBaseline(run) || [telling].flat().some(hasChanged);
    })?.run.inputs;
  };
  const resources = [...groupBy(touched, ({ owner, address }) => owner ?? address).values()];
  const isNew = (ofResource: readonly Touch[]) => ofResource.every(({ key }) => key === undefined);
  const stages: { inputs: Inputs | undefined; touched: Touch[] }[] = [];
  for (const [inputs, group] of groupBy(
    resources.filter((one) => !isNew(one)),
    inputsFor,
  )) {
    const same = stages.find((stage) => stage.inputs && inputs && sameInputs(stage.inputs, inputs));
    if (same) same.touched.push(...group.flat());
    else stages.push({ inputs, touched: group.flat() });
  }
  const last = stages.pop() ?? { inputs: earlier.at(-1)?.run.inputs, touched: [] };
  return [...stages, { ...last, touched: [...last.touched, ...resources.filter(isNew).flat()] }];
}
