/** The capability that lets existing objects be imported, recovered and written out as a manifest. */
import type { JsonObject } from '../util/json.ts';
import type { HostContext } from './contexts.ts';
import type { NoNotes, NotePatch } from './notes.ts';
import type { Observation } from './observation.ts';
import type { Planned } from './planned.ts';

/** What the record of an existing object starts with, in place of what `create` would have left. */
export interface InitialRecord<Notes = JsonObject> {
  /** Whatever `observe`, `update` and `delete` expect to find, such as which device is which. */
  readonly notes?: NotePatch<Notes>;
  /** Steps of `create` and `ready` that count as finished. */
  readonly done?: readonly string[];
}

export interface AdoptedPart extends InitialRecord {
  readonly id: string;
  /** The token that it was created with, if its name or mark still shows that. */
  readonly token?: string;
}

export interface Adoption<Notes = JsonObject> extends InitialRecord<Notes> {
  /**
   * By the key given to `own`, such as `disks["root"]`. For a marked machine, give only the parts that it lists as its
   * own. For any other, match its devices with the spec's in their order. A part that is left out is planned as a create.
   */
  readonly parts?: Readonly<Record<string, AdoptedPart>>;
}

export type Verdict =
  /** Its content is exactly what the spec asks for, so it can be recovered without a mark. */
  | { readonly is: 'proved' }
  /** It differs but may be sound, like an image that a guest has written to. Only an explicit import takes it. */
  | { readonly is: 'different'; readonly why: string }
  /** It was never finished, like an upload that was cut short. An explicit import takes it as tainted. */
  | { readonly is: 'broken'; readonly why: string };

export interface Declaration {
  /** Fields of the schema, as a spec holds them: sizes in bytes, and `referenceTo(id, name)` for other objects. */
  readonly fields: Readonly<Record<string, unknown>>;
  /** `cloud_init` or `ignition`, as the host kept it. It is left out, with a notice, if a plan would refuse it. */
  readonly firstBoot?: { readonly cloud_init: { readonly user_data: string } } | { readonly ignition: string };
  /** The ids of objects that these fields declare inline, which therefore get no resource of their own. */
  readonly inline?: readonly string[];
}

/** All of these read the host, and change nothing. `found` came from `search`, and `spec` has been expanded. */
export interface AdoptionCapability<Client, Spec, Notes = NoNotes> {
  /** Needed by a kind that has owned parts, or whose `observe` relies on notes. Throw a `UserError` to refuse. */
  adopt?(context: HostContext<Client>, found: Observation<Spec>, spec: Planned<Spec>): Promise<Adoption<Notes>>;
  /** Needed by a kind that takes image bytes. If it returns undefined, the mark decides. */
  verify?(
    context: HostContext<Client> & { progress(text: string): void },
    found: Observation<Spec>,
    spec: Planned<Spec>,
  ): Promise<Verdict | undefined>;
  /**
   * The manifest fields whose plan shows no change for this object. Needed where `values` will not do as they are.
   * Undefined leaves out an object that belongs to the platform or to somebody else.
   */
  declare?(context: HostContext<Client>, found: Observation<Spec>): Promise<Declaration | undefined>;
}
