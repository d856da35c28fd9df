/** Rules say what it costs to change each field of a kind. */
import type { Impact } from '../model/impact.ts';
import type { JsonObject, Path } from '../util/json.ts';
import { formatSize } from '../util/units.ts';
import type { Observation, User } from './observation.ts';

export interface FieldChange {
  /** In a list with `identify`, an item's identity stands in place of its index. */
  readonly path: Path;
  readonly before: unknown;
  /** May be or hold an `Unknown`. Undefined when the manifest has dropped it. */
  readonly after: unknown;
}

export interface Refusal {
  readonly refuse: string;
  readonly remedy: string;
  /** Under `lifecycle.keep_data`, the rule's `keepingData` decides instead. */
  readonly unlessKeepingData?: true;
}

/** `ignore` keeps the old value. `restart` counts as `none` for a machine that is stopped. */
export type Effect = Impact | 'replace' | 'ignore' | Refusal;

type Judge<Result> = (
  change: FieldChange,
  seen: Observation | undefined,
  applied: JsonObject,
  wanted: unknown,
) => Result;

export interface Rule {
  /**
   * A function is called for each changed leaf. It must assume the worst of an unknown value. `applied` is the spec that
   * was last applied, which tells an edit of the manifest from a change on the host. `wanted` is the whole
   * field as the manifest has it, for changes that cost more together than apart.
   */
  readonly effect: Effect | Judge<Effect>;
  /**
   * Under `lifecycle.keep_data`, the effect of a change that would otherwise replace the object. `copy` moves it with the
   * kind's `relocation`. `update` makes whatever change it is given, and need not ask `object.keepsData`.
   */
  readonly keepingData?: Effect | 'copy' | Judge<Effect | 'copy'>;
  /** What the plan must say about a change that is made in place. `spec` is the whole spec, and may hold unknowns. */
  caveats?(change: FieldChange, spec: Readonly<Record<string, unknown>>, keepsData: boolean): readonly string[];
  /** Matches the items of a list by this key, and leaves alone the items that the host added. */
  readonly identify?: string;
  /** Lists in this field are sets. */
  readonly unordered?: true;
  /** For values that the host spells its own way. Called only when both are known and differ. */
  same?(wanted: unknown, seen: unknown, path: Path): boolean;
  /** Attributes that are unknown until a change to this field has been applied. References follow a new `id`. */
  readonly affects?: readonly string[] | ((path: Path, effect: Effect) => readonly string[]);
  /**
   * For an object that machines share: whether this running machine, one of its observation's `users`, takes the change
   * only at a start. The plan then restarts it, by its own `rolling`. `field` is the whole field that the change is in.
   */
  restartsUser?(change: FieldChange, user: User, field: Omit<FieldChange, 'path'>): boolean;
  /** The value at `path` as a plan shows it. It spells out what the spec leaves unsaid, if that bears on security. */
  show?(value: unknown, path: Path): unknown;
  /**
   * Says what a null at this key of `map` does, if it may do harm: "opens the rule to everybody". Such a null is an
   * error if it comes from another resource, and otherwise a warning.
   */
  meaningOfNull?(key: string, map: Readonly<Record<string, unknown>>): string | undefined;
  /** For a derived field: the fields that users know it by, in plans and in `ignore_changes`. */
  readonly from?: readonly string[];
}

/** A `transient` field is neither stored nor compared: runner paths, and inputs that a derived field stands for. */
export type FieldRule = Rule | Impact | 'replace' | 'transient';

/** For a size that can only grow. If the manifest drops it, the object keeps its size. */
export const growOnly = {
  effect({ before, after }: FieldChange): Effect {
    if (after === undefined) return 'ignore';
    if (typeof before !== 'number' || typeof after !== 'number' || after > before) return 'live';
    return {
      refuse: `cannot shrink from ${formatSize(before)}`,
      remedy: 'Keep the size, or use --replace, which loses its data.',
    };
  },
} satisfies Rule;

/** For a field that the host fills in when it is unset: dropping it from the manifest keeps what is there. */
export function unlessDropped(effect: Effect): { effect(change: FieldChange): Effect } {
  return { effect: ({ after }) => (after === undefined ? 'ignore' : effect) };
}

/** For `from_machine` and `from_disk`. The copy does not depend on its machine, so both may leave the manifest. */
export const capturedFrom: Rule = { effect: ({ after }) => (after === undefined ? 'none' : 'replace') };
