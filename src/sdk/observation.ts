/** What the engine tells a kind about a recorded object, and what the kind reports back from the host. */
import type { Mark } from '../model/mark.ts';
import type { JsonObject } from '../util/json.ts';
import type { NoNotes } from './notes.ts';

/** An object that the state tracks. */
export interface Tracked<Spec, Notes = NoNotes> {
  /** Find the object by this once it is set, because clones inherit marks. Until then, look for the mark's token. */
  readonly id: string | undefined;
  readonly mark: Mark;
  /** As last applied, without transient fields. */
  readonly spec: Spec;
  /** Every spec that may have left values on the host: `spec`, then those of unfinished updates. */
  readonly formerSpecs: readonly Spec[];
  readonly attributes: JsonObject;
  readonly notes: Readonly<Partial<Notes>>;
  /** The finished steps of its create. */
  readonly done: readonly string[];
  /** A create call got no answer, so duplicates with this token may exist. Report them as `surplus`. */
  readonly createOutcomeUnknown: boolean;
  /** A delete has begun, and is neither completed nor undone. Report `beingDeleted` if it can no longer be called off. */
  readonly deleting: boolean;
  /**
   * It is in the trash, or on its way in or out. It may then have either of its names, and lack whatever `keep` takes
   * away. `observe` must find it all the same, and must not take another object that has its old name for it.
   */
  readonly kept?: boolean;
  /** It is the copy of a move that has not switched to it, or the source of one that has. Its data is in the other. */
  readonly spare?: 'copy' | 'source';
  /** The token that it had before its first move by a copy. */
  readonly firstToken?: string;
  /** It has `lifecycle.keep_data`, in the plan that is checked or as last applied. */
  readonly keepsData?: boolean;
  /** It has passed its readiness checks at least once. */
  readonly everReady?: boolean;
  /** Set if it was imported or recovered: the fields that the host could not confirm, as the manifest had them then. */
  readonly adoptedWith?: Partial<Spec>;
}

/** A tracked object of any kind. */
export interface Recorded extends Tracked<JsonObject, JsonObject> {
  readonly kind: string;
  /** As in the references to it. */
  readonly incarnation: string;
}

export type PowerState =
  | 'running'
  | 'stopped'
  /** Its memory is loaded, but the guest does not run. */
  | 'paused'
  /** It is off, and its memory is kept on disk for the next start. */
  | 'saved'
  | 'crashed'
  /** The platform is working on it, as when it boots, shuts down or migrates, and takes no request meanwhile. */
  | 'busy'
  | 'missing';

/** An object as the host shows it now. */
export interface Observation<Spec = JsonObject> {
  /** An id that is a UUID, or holds `shortToken`, is trusted to occur on no other host. Any other, such as a path, may. */
  readonly id: string;
  /**
   * Its settings, as fields of the spec. Leave out a field that cannot be read back, and it is compared with what was
   * last applied. Null says that the host has no value for it.
   */
  readonly values: { readonly [K in keyof Spec]?: Spec[K] | null };
  /** A value, or null, for each of the kind's attributes. */
  readonly attributes: JsonObject;
  readonly mark?: Mark;
  /** For a machine. `vmctl status` shows it, and it is not stored. */
  readonly power?: PowerState;
  /** The ids of duplicates that a repeated create call made. */
  readonly surplus?: readonly string[];
  /**
   * The host is deleting it, or an interrupted delete has removed something that no update can put back. Without this,
   * an interrupted delete is called off when the manifest wants the object again.
   */
  readonly beingDeleted?: boolean;
  /**
   * The host shows work on it that no field describes and that `update` must finish, such as a device that it has
   * borrowed. The plan then resumes it, with this reason, and restarts a machine if asked. Until then a machine's power
   * cannot be switched, unless it is `usable`.
   */
  readonly unfinished?: { readonly reason: string; readonly restart: boolean; readonly usable?: true };
  /** The machines that use it, also stopped ones, those of others, and those that do not name it. It is not stored. */
  readonly users?: readonly User[];
}

/** A machine that uses a shared object, such as a profile. A kind adds what its `restartsUser` needs to know. */
export interface User {
  readonly id: string;
  readonly name: string;
  readonly running: boolean;
}

/** Something that an object has, that its spec does not describe, and that would go with it. */
export interface Extra {
  /**
   * Names it in a plan, such as `snapshot "before-upgrade"`. It must not change from one read to the next, and must hold
   * no value that could be secret.
   */
  readonly what: string;
  /** The object made it itself, like the state of a TPM. Nobody added it, so it is not drift. */
  readonly own?: true;
  /** A delete leaves it on the host, so it is only drift. */
  readonly stays?: true;
}

/** Undefined is a definite "not found". Throw if the host could not say. */
export type ObserveResult<Spec> =
  | Observation<Spec>
  | undefined
  /** It cannot be read until something else is fixed, such as its stopped pool. Says why. */
  | { readonly hidden: string }
  /** The object is not there, but something that its create made on the way is. `delete` removes that. */
  | { readonly traces: true };
