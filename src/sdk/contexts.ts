/** What the engine passes to a kind's `read` and `write` functions. */
import type { Problem } from '../model/diagnostic.ts';
import type { Impact } from '../model/impact.ts';
import type { Path } from '../util/json.ts';
import type { LockRequest } from '../util/named-locks.ts';
import type { NoNotes, NotePatch } from './notes.ts';
import type { Observation, Recorded, Tracked } from './observation.ts';
import type { Planned } from './planned.ts';
import type { Claim } from './planning.ts';

export interface HostContext<Client> {
  readonly client: Client;
  /**
   * Aborts on an interrupt or a timeout. Waits and transfers obey it. A single call need not: the engine drops a read
   * at once, and a change after a grace period in which its answer can still be recorded.
   */
  readonly signal: AbortSignal;
  /** Many objects are being read together, so one list call is better than a call for each. */
  readonly bulk: boolean;
  /** In a bulk read, shares one result between all callers on this connection. Otherwise it just calls `read`. */
  once<T>(key: string, read: () => Promise<T>): Promise<T>;
  /**
   * The objects that the state has on this host: as stored during the refresh, and after it as it found them, with
   * those to import. An apply does not change the list. The array is the same until then, so an index of it can be
   * cached.
   */
  recorded(): readonly Recorded[];
  /** For reads that need a lock. A step names its own locks. */
  withLocks<T>(locks: readonly LockRequest[], work: () => Promise<T>): Promise<T>;
  /** Shows a message to the user. Repeats are dropped. */
  notice(message: string): void;
}

export interface CheckContext<Client, Spec, Notes = NoNotes> extends HostContext<Client> {
  readonly action: 'create' | 'update' | 'replace' | 'delete';
  readonly spec: Planned<Spec>;
  readonly object: Tracked<Spec, Notes> | undefined;
  /** For a create: the object that was recorded at this address, and that has gone from this host. */
  readonly vanished?: Tracked<Spec, Notes>;
  /** For a create: it is the copy that a move makes of an object which exists. */
  readonly arrives?: boolean;
  /** For a create or a replacement: the manifest has `lifecycle.keep_data`. An update asks `object`. */
  readonly keepsData?: boolean;
  /** For a delete: the object goes to the trash, and stays on the host. A restore is checked as an update. */
  readonly keeps?: boolean;
  /** With `keeps`: its name is wanted, so it is copied. It may be in the trash already. */
  readonly vacates?: boolean;
  /** What the plan says that the action costs. */
  readonly impact: Impact;
  /** Whether this state has a record of that object, and does not forget it. A mark is no proof: copies inherit it. */
  tracks(kind: string, id: string): boolean;
  /** Whether the plan covers the object with this id, and leaves that field of it as it is. */
  keepsField(id: string, field: string): boolean;
  /** The ids of the objects on this host that the plan deletes, moves to the trash, or leaves there. */
  readonly leaving: ReadonlySet<string>;
  /** Those of `leaving` that are in the trash afterwards, and so free no room or quota. */
  readonly inTrash: ReadonlySet<string>;
  /** Whether an object on this host has the claim now, and gives it up in this plan before another takes it. */
  isFreed(claim: Claim | undefined): boolean;
  /** Whether the plan first changes a resource that may provide what this field names: one that it reads, or a `depends_on`. */
  followsChange(field: keyof Spec): boolean;
  changed(...fields: (keyof Spec)[]): boolean;
  refuse(problem: Problem): void;
  warn(problem: Problem): void;
}

export interface PrepareContext<Client, Spec> extends HostContext<Client> {
  readonly spec: Planned<Spec>;
  /** Whether the plan deletes anything. If not, the create may as well do the fetching. */
  readonly deletes: boolean;
  progress(text: string): void;
}

export interface StepContext<Client, Spec, Notes = NoNotes> extends HostContext<Client> {
  /** Up to date after each step and each note. */
  readonly object: Tracked<Spec, Notes>;
  /**
   * Makes one change on the host, with a commit before and after it. After a crash it runs again, so it must be safe
   * to repeat. In `create` and `ready`, a step that has finished once is skipped.
   */
  step(name: string, work: () => Promise<unknown>, locks?: readonly LockRequest[]): Promise<void>;
  /** Commits notes to the state at once. */
  note(notes: NotePatch<Notes>): Promise<void>;
  progress(text: string): void;
  /** Whether an expression reads this attribute. It may then make a secret of it, so do not report its value. */
  isRead(attribute: string): boolean;
}

export interface CreateContext<Client, Spec, Notes = NoNotes> extends StepContext<Client, Spec, Notes> {
  readonly spec: Spec;
  /** An earlier attempt made the object, perhaps from an older spec. An update follows if they differ. */
  readonly resumed: boolean;
  /** It is a new part for an owner that has `lifecycle.keep_data`, and whose disks may have booted before. */
  readonly ownerStays?: boolean;
  /** The step that creates the object with its mark, and returns its id. It is skipped if the object exists. */
  make(name: string, work: () => Promise<string>, locks?: readonly LockRequest[]): Promise<string>;
}

/** For work on an object that exists. */
export interface ObjectContext<Client, Spec, Notes = NoNotes> extends StepContext<Client, Spec, Notes> {
  readonly id: string;
  readonly spec: Spec;
}

/** `spec` is what was last applied. The host may also have values from any of `formerSpecs`. */
export interface DetachContext<Client, Spec, Notes = NoNotes> extends ObjectContext<Client, Spec, Notes> {
  /** Every spec that may have left values on the host: the last applied, and those of unfinished updates. */
  readonly formerSpecs: readonly Spec[];
  /** As in `UpdateContext`. */
  readonly usersToRestart: readonly string[];
}

export interface ReleaseContext<Client, Spec, Notes = NoNotes> extends DetachContext<Client, Spec, Notes> {
  /** What the plan announced for the update that follows. */
  readonly impact: Impact;
}

/** `spec` is what the object should become, and `object.spec` is what it was. */
export interface UpdateContext<Client, Spec, Notes = NoNotes> extends ObjectContext<Client, Spec, Notes> {
  /** Read just now. */
  readonly seen: Observation<Spec>;
  /** Includes the changes of an interrupted attempt, which may or may not have taken effect. */
  readonly changes: readonly { readonly path: Path; readonly effect: Impact }[];
  /** Every spec that may have left values on the host, for removing what the manifest has dropped. */
  readonly formerSpecs: readonly Spec[];
  /** The machine must restart for a reason outside its own fields, so `changes` may be empty. `PowerPolicy` obeys it. */
  readonly restartDue: boolean;
  /** The ids of the machines that need a restart for this change, and that are updated or replaced after it. */
  readonly usersToRestart: readonly string[];
  changed(...fields: (keyof Spec)[]): boolean;
}

/** The manifest language allows `self` in `wait_for` and `provision`. `provision` is absent if its changes are ignored. */
export interface ReadyContext<Client, Spec, Notes = NoNotes> extends ObjectContext<Client, Spec, Notes> {
  /**
   * Reads the object again, and returns the spec with `self` filled in. In `spec`, a value that uses `self` is still
   * its own source text.
   */
  withSelf(): Promise<Spec>;
  /**
   * Runs work that counts against `--parallelism`, as waiting does not. `queued` says that it had to wait for its turn.
   * Calls must not overlap.
   */
  inSlot(work: (queued: boolean) => Promise<void>): Promise<void>;
}
