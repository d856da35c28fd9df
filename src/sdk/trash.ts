/**
 * The capability of a kind whose objects can be kept in place of being deleted, while `undo` is on. The engine decides
 * what is kept, restored or deleted for good. `write.delete` must also work on an object that is kept, or half kept.
 */
import type { Mark } from '../model/mark.ts';
import type { JsonObject } from '../util/json.ts';
import type { InitialRecord } from './adoption.ts';
import type { HostContext, ObjectContext } from './contexts.ts';
import type { NoNotes } from './notes.ts';
import type { Tracked } from './observation.ts';

/** Another object on the same host, by the id that its record has. A kind also stands for those with its objects. */
export interface Need {
  readonly kind: string;
  readonly id: string;
}

/** What it takes to keep one object. */
export interface Assessment {
  /** Why it cannot be kept, such as "it is ephemeral". It is then deleted, and the plan says so. */
  readonly refusal?: string;
  /** What must exist for as long as it is kept, such as its pool and its base. Its owned parts need no mention. */
  readonly needs?: readonly Need[];
  /** The room that it takes, without that of its owned parts. */
  readonly bytes?: number;
  /** What the plan must say beforehand, such as "its saved memory is dropped". */
  readonly caveat?: string;
}

/** `spec` is what was last applied, and `object.kept` is set. */
export interface KeepContext<Client, Spec, Notes = NoNotes> extends ObjectContext<Client, Spec, Notes> {
  /** In milliseconds since the epoch. */
  readonly until: number;
  /** Its name is wanted, so a kind whose `name` is `copied` must now make that copy. */
  readonly vacate: boolean;
}

/** An object that the host shows as kept. */
export interface KeptObject extends InitialRecord, Omit<Assessment, 'refusal' | 'caveat'> {
  /** For an owned part, the kind of the part. */
  readonly kind?: string;
  readonly id: string;
  /** The address is the one that it had. */
  readonly mark: Mark;
  /** For an owned part, the address of its owner. */
  readonly owner?: string;
  readonly until: number;
  /** As much of its spec as `observe`, `delete` and `restore` need, with the name that it had. */
  readonly spec: JsonObject;
  /** As `vacate` left it. */
  readonly vacated?: boolean;
}

export interface TrashCapability<Client, Spec, Notes = NoNotes> {
  /** It holds no data of its own, like a pool or an image, so it is kept only while a kept object needs it. */
  readonly onlyIfNeeded?: true;
  /**
   * Set if `keep` cannot rename it, so that it holds on to its claims. `copied` says that it gives them up if asked to
   * `vacate`, by moving its data to another name.
   */
  readonly name?: 'held' | 'copied';
  /** It is stored inside what it needs, as a snapshot is. That does not make the other a base, which any apply restores. */
  readonly inside?: true;
  /** Reads the host, and changes nothing. */
  assess?(host: HostContext<Client>, object: Tracked<Spec, Notes> & { readonly id: string }): Promise<Assessment>;
  /**
   * Shuts it down, turns its autostart off, and gives up its claims and every object that it neither owns nor needs,
   * whichever of `formerSpecs` attached it. Renames it, and labels it with `until`. It moves no data unless it must.
   * It is called again from the top after a crash, also on an object that `restore` has begun on.
   */
  keep?(context: KeepContext<Client, Spec, Notes>): Promise<void>;
  /**
   * Takes the label off, and gives it back its name and the id that it had. `spec` is what the manifest wants now, and
   * its references exist. An update follows, so whatever `observe` shows as different may be left to that. It is called
   * again from the top after a crash, also on an object that `keep` has barely begun on, which must not be disturbed.
   */
  restore?(context: ObjectContext<Client, Spec, Notes>): Promise<void>;
  /**
   * For `state recover`: the objects that `keep` has labelled, for any state, and their owned parts, which are then
   * among the `needs` of their owners.
   */
  find?(host: HostContext<Client>): Promise<KeptObject[]>;
}
