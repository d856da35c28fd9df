/**
 * What the history holds besides steps. It uses the columns of format 1, so that no table changes and an older vmctl can
 * share a database: a run's `by` is a name or a JSON object, and a change is a step whose `event` is `change`.
 */
import type { Json } from '../util/json.ts';
import type { JournalEntry, RunRecord, Snapshot } from './records.ts';

/** Whose stack it is. `origin` is the git remote and the path in it, or else the name of the project's folder. */
export type Home = NonNullable<Snapshot['home']>;

/** Where a run came from. */
export interface Provenance {
  /** Who started the CI job. */
  readonly actor?: string;
  readonly commit?: string;
  /** The project's tracked files differed from the commit. */
  readonly modified?: true;
  /** That of the CI job. */
  readonly url?: string;
}

/** With its secrets masked, as in `plan --json`. */
export interface RecordedField {
  readonly path: string;
  readonly before?: Json;
  readonly after?: Json;
  readonly sensitive?: boolean;
}

export interface RecordedChange {
  readonly address: string;
  readonly action: string;
  readonly kind?: string;
  readonly reason?: string;
  readonly moved_from?: string;
  readonly fields?: readonly RecordedField[];
  /** A later entry for the same address and action may give it. A change that has none was cut off. */
  readonly result?: 'done' | 'failed';
}

export interface HistoryRun extends RunRecord, Omit<Provenance, 'actor'> {
  /** The account and the machine that it ran on, if `by` is a CI actor. */
  readonly runner?: string;
  readonly changes: readonly RecordedChange[];
}

const CHANGE = 'change' as JournalEntry['event'];

/** SQL that is true for a run which has a `Home`. */
export const HAS_HOME = `by LIKE '{%"home":%'`;

function parse<T>(text: string | undefined): T | undefined {
  try {
    return text?.startsWith('{') ? (JSON.parse(text) as T) : undefined;
  } catch {
    // Masking a secret that looks like JSON can break it.
    return undefined;
  }
}

export function encodeRunner(by: string, provenance: Provenance | undefined, home: Home | undefined): string {
  return provenance || home ? JSON.stringify({ by, ...provenance, home }) : by;
}

export function homeIn(by: string | null | undefined): Home | undefined {
  return parse<{ home?: Home }>(by ?? undefined)?.home;
}

/** The `by` of a run, once its stack has become that of another project. */
export function withProject(by: string, project: string | undefined): string {
  const runner = parse<{ home?: Home }>(by);
  return runner?.home ? JSON.stringify({ ...runner, home: { ...runner.home, project } }) : by;
}

export function changeAsStep({ address, action, ...rest }: RecordedChange): JournalEntry {
  return { address, operation: 'update', step: action, event: CHANGE, detail: JSON.stringify(rest) };
}

export function decodeRun(run: RunRecord): HistoryRun {
  const { by = run.by, actor, commit, modified, url } = parse<Provenance & { by: string }>(run.by) ?? {};
  const changes = new Map<string, RecordedChange>();
  for (const { address, step: action, event, detail } of run.steps) {
    const key = `${action} ${address}`;
    if (event === CHANGE) changes.set(key, { address, action, ...changes.get(key), ...parse<object>(detail) });
  }
  return {
    ...run,
    ...{ by: actor ?? by, runner: actor && by, commit, modified, url },
    steps: run.steps.filter(({ event }) => event !== CHANGE),
    changes: [...changes.values()],
  };
}
