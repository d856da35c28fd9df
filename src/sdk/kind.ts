/** A kind of resource. docs/architecture.md shows how to write one. */
import type * as z from 'zod';
import type { Impact } from '../model/impact.ts';
import type { Reference } from '../model/reference.ts';
import type { JsonObject } from '../util/json.ts';
import type { AdoptionCapability } from './adoption.ts';
import type {
  CheckContext,
  CreateContext,
  DetachContext,
  HostContext,
  ObjectContext,
  PrepareContext,
  ReadyContext,
  ReleaseContext,
  StepContext,
  UpdateContext,
} from './contexts.ts';
import type { LookupCapability } from './lookup.ts';
import type { MachineCapability } from './machine.ts';
import type { NoNotes } from './notes.ts';
import type { Extra, Observation, ObserveResult, Tracked } from './observation.ts';
import type { Planned } from './planned.ts';
import type { Claim, ExpandTools, Peers } from './planning.ts';
import type { RelocationCapability } from './relocation.ts';
import type { FieldRule } from './rules.ts';
import type { SnapshotCapability } from './snapshots.ts';
import type { TrashCapability } from './trash.ts';

/** In milliseconds. */
export interface Timeouts {
  readonly create?: number;
  readonly update?: number;
  readonly delete?: number;
  readonly ready?: number;
}

/** Facts about the kind. */
export interface KindMeta<Spec> {
  /** `driver.type`. */
  readonly name: string;
  readonly description: string;
  /** It exists only as an owned part, and cannot be declared. */
  readonly partOnly?: true;
  /** The kind whose objects and ids this one shares, as an inline disk does those of a volume. */
  readonly sameObjectsAs?: string;
  /** A field called `name` is taken for the object's name on the host. */
  readonly schema: z.ZodObject;
  /** Name to description. Every kind also has `id`. An attribute called `name` outranks the field in references. */
  readonly attributes: Readonly<Record<string, string>>;
  readonly secretAttributes?: readonly string[];
  /**
   * Attributes that other resources set, so that a plan cannot foresee them. They can be read only through `self`.
   * Name to the remedy for any other reader.
   */
  readonly selfAttributes?: Readonly<Record<string, string>>;
  readonly rules: { readonly [K in keyof Spec]-?: FieldRule };
  /** The impact of deleting one. */
  readonly removal: Impact;
  /** Its create and its delete run commands, whose effects no undo takes back. */
  readonly runsCommands?: true;
  /** If a replacement's claims are free, it is created first, and the old object is deleted last. */
  readonly preferCreateFirst?: true;
  /** The host lets names repeat, so a foreign object with the same name is only a warning. */
  readonly namesRepeat?: true;
  /** The reference field within whose target names are unique, such as the pool of a volume. */
  readonly parent?: string;
  /**
   * An optional list that changes in place, through which objects of this kind may refer to one another in a cycle.
   * One of them is created without the items whose targets do not exist yet, and is updated once they do.
   */
  readonly cyclicField?: keyof Spec & string;
  /** A kind whose attributes change when one of these does. Apply reads the related objects of that kind again. */
  readonly affectsKind?: string;
  readonly timeouts?: Timeouts;
  /** For how long a create call that got no answer may still complete. */
  readonly lateMs?: number;
  /** Entry N takes a stored spec from version N + 1 to N + 2, without asking the host. */
  readonly upgrades?: readonly ((spec: JsonObject) => JsonObject)[];
}

/** These run at plan, and ask no host. */
export interface KindPlan<Spec> {
  /** Checks across fields, fills in what follows from them, and declares owned parts. */
  expand?(spec: Planned<Spec>, tools: ExpandTools): Planned<Spec>;
  /** Returns a function that computes the fields which need I/O, such as a file's digest, if there are any. */
  derive?(spec: Planned<Spec>, pinned: Spec | undefined): ((signal: AbortSignal) => Promise<Partial<Spec>>) | undefined;
  claims?(spec: Planned<Spec>): readonly (Claim | undefined)[];
  /** Whether the create is itself the fetch of an image, so that deletes wait for it in place of `prepare`. */
  fetchesInCreate?(spec: Planned<Spec>): boolean;
  /** Dependencies that users cannot see, such as that of a port on the subnets of its network. */
  after?(spec: Planned<Spec>, peers: Peers): readonly { readonly address: string; readonly reason: string }[];
  /** The addresses of the machines that are reached through this object. It is applied before their readiness checks. */
  leadsTo?(spec: Planned<Spec>, peers: Peers): readonly string[];
}

/** These change nothing on the host. */
export interface KindRead<Client, Spec, Notes = NoNotes> {
  observe(context: HostContext<Client>, object: Tracked<Spec, Notes>): Promise<ObserveResult<Spec>>;
  /** Existing objects with this name or id, or all of them, within the parent that `spec` gives. */
  search?(
    context: HostContext<Client>,
    nameOrId: string | undefined,
    spec: Partial<Planned<Spec>>,
  ): Promise<Observation<Spec>[]>;
  /**
   * Snapshots, saved state, and the devices and settings that others added, but not what the host fills in by itself.
   * A delete lists them and counts as `data-loss`, and `plan --drift --strict` reports them. Other plans do not ask.
   */
  extras?(context: HostContext<Client>, object: Tracked<Spec, Notes>, seen: Observation<Spec>): Promise<Extra[]>;
  /**
   * For an owned part: whether the host proves that nothing has been written to it. If its owner's create never
   * finished, its delete is then no `data-loss`. It is asked again before the delete. In doubt, say no.
   */
  isBlank?(context: HostContext<Client>, object: Tracked<Spec, Notes>): Promise<boolean>;
  /** Reports at plan what the host would refuse at apply. */
  check?(context: CheckContext<Client, Spec, Notes>): Promise<void>;
  /** Fetches and verifies what a create needs. An apply finishes every `prepare` before it deletes anything. */
  prepare?(context: PrepareContext<Client, Spec>): Promise<void>;
  /** The fields that `prepare` reads. If one is unknown at plan, `prepare` runs as soon as it is known. */
  readonly preparedFrom?: readonly (keyof Spec & string)[];
}

/** These change the host, and only inside steps. */
export interface KindWrite<Client, Spec, Notes = NoNotes> {
  /** After a crash it is called again from the top. */
  create(context: CreateContext<Client, Spec, Notes>): Promise<void>;
  /** Needed if any rule changes the object in place. It also runs, perhaps with no changes, if a delete is called off. */
  update?(context: UpdateContext<Client, Spec, Notes>): Promise<void>;
  /** Releases objects that must be deleted before this one is updated. */
  detach?(context: DetachContext<Client, Spec, Notes>, targets: readonly Reference[]): Promise<void>;
  /** Gives up claims ahead of its update, so that objects can swap them. `observe` must show them as missing. */
  release?(context: ReleaseContext<Client, Spec, Notes>, claims: readonly Claim[]): Promise<void>;
  /** Succeeds if the object is already gone. `object.id` is undefined when only traces were found. */
  delete(context: StepContext<Client, Spec, Notes>): Promise<void>;
  /** Writes the mark anew, after a move or an import. */
  rewriteMark?(context: ObjectContext<Client, Spec, Notes>): Promise<void>;
}

/** The capability of a kind whose objects are not usable as soon as they exist. */
export interface ReadinessCapability<Client, Spec, Notes = NoNotes> {
  /** Whether `ready` has anything to do. At plan, `spec` may hold unknowns, and the answer is whether it may. */
  waits(spec: Spec): boolean;
  /** Runs after a create and after each update. The object is `unready` until it passes. */
  ready(context: ReadyContext<Client, Spec, Notes>): Promise<void>;
}

export interface KindDefinition<Client, Spec, Notes = NoNotes> {
  readonly meta: KindMeta<Spec>;
  readonly plan?: KindPlan<Spec>;
  readonly read: KindRead<Client, Spec, Notes>;
  readonly write: KindWrite<Client, Spec, Notes>;
  readonly adoption?: AdoptionCapability<Client, Spec, Notes>;
  readonly lookup?: LookupCapability<Client, Spec>;
  readonly readiness?: ReadinessCapability<Client, Spec, Notes>;
  readonly machine?: MachineCapability<Client, Spec, Notes>;
  readonly snapshots?: SnapshotCapability<Client, Spec, Notes>;
  readonly trash?: TrashCapability<Client, Spec, Notes>;
  readonly relocation?: RelocationCapability<Client, Spec, Notes>;
}

/** A driver's open connection to one host. */
export interface Client {
  close(): void | Promise<void>;
}

/** A kind as the engine sees it. */
export type Kind = KindDefinition<Client, JsonObject, JsonObject>;
