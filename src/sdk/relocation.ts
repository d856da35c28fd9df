/**
 * The capability of a kind whose objects can be moved by a copy, under `lifecycle.keep_data`: to another host, or on one
 * host where a rule says `copy`. A move that the platform makes by itself, in one call, is an ordinary `update`.
 *
 * The copy has a record and a token of its own. Until the engine switches to it, the source is the object, and the copy
 * is deleted after any failure or crash, so `copy` is never resumed. After the switch, `update` runs on the copy, and the
 * source is deleted or kept like any other object.
 */
import type { Problem } from '../model/diagnostic.ts';
import type { Impact } from '../model/impact.ts';
import type { Reference } from '../model/reference.ts';
import type { JsonObject } from '../util/json.ts';
import type { CreateContext, HostContext, ObjectContext } from './contexts.ts';
import type { NoNotes } from './notes.ts';
import type { Observation, Tracked } from './observation.ts';
import type { Planned } from './planned.ts';

/** An object, and the host that it is on. */
export interface Located<Client, Spec, Notes = NoNotes> extends HostContext<Client> {
  readonly object: Tracked<Spec, Notes>;
}

/** The host is the target. */
export interface AssessMoveContext<Client, Spec, Notes = NoNotes> extends HostContext<Client> {
  readonly spec: Planned<Spec>;
  readonly source: Located<Client, Spec, Notes> & { readonly id: string; readonly seen: Observation<Spec> };
  readonly sameHost: boolean;
  /** It moves as one with a machine, which is assessed after it. */
  readonly isCarried: boolean;
  /** The machine is off, or the plan restarts or stops it anyway, so there is no point in a live move. */
  readonly cold: boolean;
  /** What moves as one with this machine. */
  readonly carried: readonly { readonly kind: string; readonly id: string; readonly spec: Planned<JsonObject> }[];
  /** The spec of what this plan makes or keeps at an address, such as a pool that the target has yet to get. */
  plannedAt(address: string): Planned<JsonObject> | undefined;
  refuse(problem: Problem): void;
}

export interface MoveAssessment {
  /** `live` if a guest runs on meanwhile, and `restart` if it is shut down. That of a machine holds for what it carries. */
  readonly impact: Exclude<Impact, 'data-loss'>;
  /** What the plan must say beforehand, such as why it cannot move live. */
  readonly caveats?: readonly string[];
  /** The room that the copy takes, and where. The engine adds up all that a plan copies to a place. */
  readonly room?: { readonly place: string; readonly bytes: number; readonly freeBytes: number };
}

/** The host and `object` are those of the copy. `spec` is what the manifest wants, and its references exist. */
export interface CopyContext<Client, Spec, Notes = NoNotes>
  extends Omit<CreateContext<Client, Spec, Notes>, 'resumed'> {
  /** Its steps and notes go to the record of the source. */
  readonly source: ObjectContext<Client, Spec, Notes>;
  readonly sameHost: boolean;
  readonly isCarried: boolean;
  /** The plan said `live`. What a running machine writes to is then only made here, and is filled by its migration. */
  readonly live: boolean;
  /** What moves as one with this machine. Each has been through its own `copy`. */
  readonly carried: readonly {
    readonly kind: string;
    readonly source: Tracked<JsonObject, JsonObject>;
    readonly copy: Tracked<JsonObject, JsonObject>;
  }[];
  /**
   * Call it just before the one call after which a guest may write to the copy, such as the end of a live migration. From
   * then on only `hasTakenOver` says which of the two is the object. No copy may take over without such a call of vmctl's.
   */
  expectTakeover(): Promise<void>;
}

export interface RelocationCapability<Client, Spec, Notes = NoNotes> {
  /** The attributes that a move leaves as they are. With `id` among them, a host cannot have two copies of an object. */
  readonly lasting?: readonly string[];
  /** The notes that hold only where the source is. The copy starts with all the others. */
  readonly localNotes?: readonly (keyof Notes & string)[];
  /**
   * It is inside the object that it refers to, as a snapshot is, and arrives with the copy of that. So it changes hosts as
   * one with that, with or without the flag. Its `copy` comes afterwards, and has only to find and mark it.
   */
  readonly inside?: true;
  /** The declared objects that this machine writes to. They change hosts as one with it, as its owned parts do. */
  carries?(spec: Spec): readonly Reference[];
  /**
   * Reads both hosts, and changes nothing. It refuses a move that would lose anything, such as snapshots. The kind's
   * `check` runs too: on the target as a create, with `arrives`, and on the source as a delete.
   */
  assess(context: AssessMoveContext<Client, Spec, Notes>): Promise<MoveAssessment>;
  /** For a machine, before anything is copied: turns its autostart off, and shuts it down unless the move is live. */
  standDown?(context: ObjectContext<Client, Spec, Notes> & { readonly live: boolean }): Promise<void>;
  /**
   * Makes the copy, with the mark of `object`, fills it and verifies it. A machine is left without autostart, and is off
   * unless the move is live. On the same host, whatever used the source must use the copy afterwards. `observe` must find
   * the copy by its token at every point, and `delete` must remove it and end any job that fills it.
   */
  copy(context: CopyContext<Client, Spec, Notes>): Promise<void>;
  /**
   * After `expectTakeover` and a failure or crash: whether the copy has taken over, even if its guest has stopped since.
   * It waits for a call that is still under way, and changes nothing.
   */
  hasTakenOver?(source: Located<Client, Spec, Notes>, copy: Located<Client, Spec, Notes>): Promise<boolean>;
}
