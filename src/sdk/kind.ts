/** All that a driver knows of the engine. docs/architecture.md explains how the parts play together. */
import type * as z from 'zod';
import type { Problem } from '../model/diagnostic.ts';
import type { Impact } from '../model/impact.ts';
import type { Mark } from '../model/mark.ts';
import type { Reference } from '../model/reference.ts';
import { Unknown } from '../model/value.ts';
import type { JsonObject, Path } from '../util/json.ts';
import type { LockRequest } from '../util/named-locks.ts';
import type { Adoptable } from './adoption.ts';

export type { Impact, LockRequest };

/** A value at plan time: any part of it may still be unknown. */
export type Maybe<T> =
  Unknown | (T extends readonly (infer Item)[] ? Maybe<Item>[] : T extends object ? Planned<T> : T);
export type Planned<T> = { [K in keyof T]: Maybe<T[K]> };

export function known<T>(value: T): Exclude<T, Unknown> | undefined {
  return value instanceof Unknown ? undefined : (value as Exclude<T, Unknown>);
}

/** An object that the state tracks. */
export interface Tracked<Spec> {
  /** Once recorded, the id decides, since clones inherit marks. Until then, look for the mark's token. */
  readonly id: string | undefined;
  readonly mark: Mark;
  /** Last applied, without transient fields. */
  readonly spec: Spec;
  readonly attributes: JsonObject;
  readonly notes: JsonObject;
  /** The finished steps of its create. */
  readonly done: readonly string[];
  /** A create call went unanswered, so twins with this token and name may exist: report them as `surplus`. */
  readonly createOutcomeUnknown: boolean;
}

export interface Observation<Spec = JsonObject> {
  readonly id: string;
  /**
   * The object in the words of its spec. Leave out a field that cannot be read back, and it is compared with what
   * was last applied. Null says that the host has no value for it.
   */
  readonly values: { readonly [K in keyof Spec]?: Spec[K] | null };
  /** A value, or null, for each of the kind's attributes. */
  readonly attributes: JsonObject;
  readonly mark?: Mark;
  readonly surplus?: readonly string[];
}

/** Undefined is a definite "not found". Throw if the host could not say. */
export type ObserveResult<Spec> =
  | Observation<Spec>
  | undefined
  /** It cannot be seen until something else is mended, such as its stopped pool. Says why. */
  | { readonly hidden: string }
  /** The object is not there, or no longer, but something that its create made on the way is. `delete` clears that. */
  | { readonly traces: true };

export interface HostContext<Client> {
  readonly client: Client;
  /** Aborts on an interrupt or a time-out. Waits and transfers obey it; single calls run on, to be recorded. */
  readonly signal: AbortSignal;
  /** Many objects are being read together, so one list call is better than a call for each. */
  readonly bulk: boolean;
  /** Shares one read between all the objects of a bulk read on this connection. Otherwise it just reads. */
  once<T>(key: string, read: () => Promise<T>): Promise<T>;
  /** For reads that need a lock. Steps name theirs themselves. */
  withLocks<T>(locks: readonly LockRequest[], work: () => Promise<T>): Promise<T>;
  /** Tells the user something once, however often it is said. */
  notice(message: string): void;
}

export interface StepContext<Client, Spec> extends HostContext<Client> {
  /** Up to date after each step. */
  readonly object: Tracked<Spec>;
  /**
   * Brackets one change on the host with two commits. After a crash it runs again, so it must be safe to repeat.
   * In `create` and `ready`, a step that has finished once is skipped.
   */
  step(name: string, work: () => Promise<unknown>, locks?: readonly LockRequest[]): Promise<void>;
  /** Durably remembers something, such as a task id, as soon as it exists. */
  note(notes: JsonObject): Promise<void>;
  progress(text: string): void;
}

export interface CreateContext<Client, Spec> extends StepContext<Client, Spec> {
  readonly spec: Spec;
  /** An earlier attempt made the object, perhaps from an older spec. An update follows if they differ. */
  readonly resumed: boolean;
  /** The step that brings the object into being with its mark, and gives its id. Skipped if it exists. */
  make(name: string, work: () => Promise<string>, locks?: readonly LockRequest[]): Promise<string>;
}

export interface FieldChange {
  /** Items of a list with `identify` go by identity. */
  readonly path: Path;
  readonly before: unknown;
  /** May be or hold an `Unknown`. Undefined when the manifest has dropped it. */
  readonly after: unknown;
}

export interface UpdateContext<Client, Spec> extends StepContext<Client, Spec> {
  readonly id: string;
  /** What it should be. `object.spec` is what it was. */
  readonly spec: Spec;
  /** Read just now. */
  readonly seen: Observation<Spec>;
  /** With the changes of an earlier attempt, which may or may not have taken effect. */
  readonly changes: readonly { readonly path: Path; readonly effect: Impact }[];
  /** Every spec that may have left values on the host, for removing what the manifest has dropped. */
  readonly formerSpecs: readonly Spec[];
  changed(...fields: (keyof Spec)[]): boolean;
}

export interface ObjectContext<Client, Spec> extends StepContext<Client, Spec> {
  readonly id: string;
  readonly spec: Spec;
}

export interface ReadyContext<Client, Spec> extends ObjectContext<Client, Spec> {
  /**
   * Reads the object afresh, and gives the spec with `self` filled in. Until then, a value of `provision` that uses
   * `self` is its own source text.
   */
  withSelf(): Promise<Spec>;
}

export interface CheckContext<Client, Spec> extends HostContext<Client> {
  readonly action: 'create' | 'update' | 'replace' | 'delete';
  readonly spec: Planned<Spec>;
  readonly object: Tracked<Spec> | undefined;
  /** The ids of the objects on this host that the plan deletes. */
  readonly leaving: ReadonlySet<string>;
  changed(...fields: (keyof Spec)[]): boolean;
  refuse(problem: Problem): void;
  warn(problem: Problem): void;
}

export interface Refusal {
  readonly refuse: string;
  readonly remedy: string;
}

/** `ignore` keeps the old value. `restart` counts as `none` for a machine whose `running` reads false. */
export type Effect = Impact | 'replace' | 'ignore' | Refusal;

export interface Rule {
  /** A function is asked about each changed leaf, and assumes the worst of an unknown. */
  readonly effect: Effect | ((change: FieldChange, seen: Observation | undefined) => Effect);
  /** Matches the items of a list by this key of theirs, and leaves alone items that the host added. */
  readonly identify?: string;
  /** Lists in this field are sets. */
  readonly unordered?: true;
  /** For values that the host spells its own way. Both are known and differ. */
  same?(wanted: unknown, seen: unknown, path: Path): boolean;
  /** Attributes that a change leaves unknown until it is applied. */
  readonly affects?: readonly string[] | ((path: Path) => readonly string[]);
  /** For a derived field: the fields that users know it by, in plans and in `ignore_changes`. */
  readonly from?: readonly string[];
}

/** A `transient` field is neither stored nor compared: runner paths, and inputs that a derived field stands for. */
export type FieldRule = Rule | Impact | 'replace' | 'transient';

/** Something that only one object on a host can have. */
export interface Claim {
  /** Such as "network name". */
  readonly what: string;
  readonly value: string;
  readonly field: string;
  /** The value is a subnet, which clashes with any that it overlaps. */
  readonly subnet?: true;
}

export interface Peer {
  readonly address: string;
  readonly kind: string;
  readonly spec: Readonly<Record<string, unknown>>;
  /** Given in `expand` only. */
  readonly attributes?: Readonly<Record<string, unknown>>;
}

export interface Peers {
  /** The declared resource that a reference field means, if any. */
  target(reference: unknown): Peer | undefined;
  /** Resources of `kind` on this host with a reference to the same object, declared or not. */
  referringTo(reference: unknown, kind: string): readonly Peer[];
}

export interface ExpandTools {
  /** Declares an owned part, such as `disks["root"]`, and gives the reference to put in the spec. */
  own(key: string, kind: string, spec: Readonly<Record<string, unknown>>): Planned<Reference>;
  /** A reference to the object of this name, as if the user had written it. */
  named(kind: string, name: string): Planned<Reference>;
  /** Also for a part that `own` has declared. */
  target: Peers['target'];
  refuse(problem: Problem): void;
}

export interface Timeouts {
  readonly create?: number;
  readonly update?: number;
  readonly delete?: number;
  readonly ready?: number;
}

export interface KindDefinition<Client, Spec> extends Adoptable<Client, Spec> {
  /** `driver.type`. */
  readonly name: string;
  readonly description: string;
  /** It exists only as an owned part, and cannot be declared. */
  readonly partOnly?: true;
  readonly schema: z.ZodObject;
  /** Name to description. Every kind also has `id`. */
  readonly attributes: Readonly<Record<string, string>>;
  /** Attributes that are secrets. */
  readonly secretAttributes?: readonly string[];
  readonly rules: { readonly [K in keyof Spec]-?: FieldRule };
  /** The impact of deleting one. */
  readonly removal: Impact;
  /** A replacement whose claims are free is made first, and the old one is deleted last. */
  readonly preferCreateFirst?: true;
  /** The host lets names repeat, so a foreign namesake is only a warning. */
  readonly namesRepeat?: true;
  /** The reference field within whose target names are unique. */
  readonly parent?: string;
  /** In milliseconds. */
  readonly timeouts?: Timeouts;
  /** How long after it was sent an unanswered create may still land. */
  readonly lateMs?: number;
  /** Entry N takes a stored spec from version N + 1 to N + 2, without asking the host. */
  readonly upgrades?: readonly ((spec: JsonObject) => JsonObject)[];

  // These are pure, and run at plan.

  /** Checks across fields, fills in what follows from them, and declares owned parts. */
  expand?(spec: Planned<Spec>, tools: ExpandTools): Planned<Spec>;
  /** Gives the work of finding fields that follow from outside facts, such as a file's digest, if there is any. */
  derive?(spec: Planned<Spec>, pinned: Spec | undefined): ((signal: AbortSignal) => Promise<Partial<Spec>>) | undefined;
  claims?(spec: Planned<Spec>): readonly (Claim | undefined)[];
  /** Order that users cannot see, such as a port after the subnets of its network. */
  after?(spec: Planned<Spec>, peers: Peers): readonly { readonly address: string; readonly reason: string }[];
  /** Whether `ready` has anything to do. */
  waits?(spec: Spec): boolean;

  // These read the host, and change nothing.

  observe(context: HostContext<Client>, object: Tracked<Spec>): Promise<ObserveResult<Spec>>;
  /** Existing objects with this name or id, or all of them, within the parent that `spec` gives. */
  search?(
    context: HostContext<Client>,
    nameOrId: string | undefined,
    spec: Partial<Planned<Spec>>,
  ): Promise<Observation<Spec>[]>;
  /** Says at plan what the host would refuse at apply. */
  check?(context: CheckContext<Client, Spec>): Promise<void>;
  /** Fetches and verifies what a create needs. All of this is done before an apply deletes anything. */
  prepare?(context: { spec: Planned<Spec>; signal: AbortSignal; progress(text: string): void }): Promise<void>;

  // These change the host, and only inside steps.

  /** After a crash it is called again from the top. */
  create(context: CreateContext<Client, Spec>): Promise<void>;
  /** Needed if any rule allows a change in place that the host must hear of. */
  update?(context: UpdateContext<Client, Spec>): Promise<void>;
  /** Lets go of objects that must be deleted before this one can be updated. */
  detach?(context: ObjectContext<Client, Spec>, targets: readonly Reference[]): Promise<void>;
  /** Succeeds if it is already gone. `object.id` is undefined when only traces were found. */
  delete(context: StepContext<Client, Spec>): Promise<void>;
  /** `wait_for` and `provision`, after a create and after each update. */
  ready?(context: ReadyContext<Client, Spec>): Promise<void>;
  /** Rewrites the mark after a move. */
  rewriteMark?(context: ObjectContext<Client, Spec>): Promise<void>;
}

export interface Client {
  close(): void | Promise<void>;
}

export type Kind = KindDefinition<Client, JsonObject>;

export interface HealthNote {
  readonly message: string;
  readonly remedy?: string;
  readonly fatal?: boolean;
}

export interface DriverDefinition<C extends Client, Settings> {
  readonly name: string;
  readonly description: string;
  readonly settings: z.ZodObject;
  readonly kinds: readonly Kind[];
  /** Names the host, after the environment has filled the gaps. `remember` must hold no secret. */
  locate(settings: Settings): { readonly endpoint: string; readonly remember: JsonObject };
  /** Also called with what `locate` asked to remember, once the provider has left the manifest. */
  connect(settings: Settings, signal: AbortSignal): Promise<C>;
  /** For `vmctl doctor`: what is amiss on a host that could be connected to. */
  diagnose?(client: C): Promise<readonly HealthNote[]>;
}

export type Driver = DriverDefinition<Client, JsonObject>;

/** The engine hands a kind only its own driver's client and specs of its own schema, so the types can be dropped. */
export function defineKind<C extends Client, Spec>(kind: KindDefinition<C, Spec>): Kind {
  return kind as unknown as Kind;
}

export function defineDriver<C extends Client, Settings>(driver: DriverDefinition<C, Settings>): Driver {
  return driver as unknown as Driver;
}

/** A claim on a value, unless that is unknown or unset. */
export function claim(what: string, field: string, value: unknown): Claim | undefined {
  return typeof value === 'string' ? { what, field, value } : undefined;
}
