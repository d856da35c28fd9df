/** What a kind may add so that existing objects can be imported, recovered and written out as a manifest. */
import type { JsonObject } from '../util/json.ts';
import type { HostContext, Observation, Planned } from './kind.ts';

/** What the record of an existing object starts with, in place of what `create` would have left. */
export interface InitialRecord {
  /** Whatever `observe`, `update` and `delete` need to find their way, such as which device is which. */
  readonly notes?: JsonObject;
  /** Steps of `create` and `ready` that count as finished. */
  readonly done?: readonly string[];
}

export interface AdoptedPart extends InitialRecord {
  readonly id: string;
  /** The token that it was made with, where its name or mark still tells. */
  readonly token?: string;
}

export interface Adoption extends InitialRecord {
  /**
   * By the key given to `own`, such as `disks["root"]`. Of a marked machine, give only what it lists as its own. Match
   * the devices of any other with the spec's in their order. A part that is left out is planned as a create.
   */
  readonly parts?: Readonly<Record<string, AdoptedPart>>;
}

export type Verdict =
  /** Its content is exactly what the spec asks for, so it can be recovered without a mark. */
  | { readonly is: 'proved' }
  /** It may be sound, as an image is that a guest has written to. Only an explicit import takes it. */
  | { readonly is: 'different'; readonly why: string }
  /** It was never finished, as an upload that was cut short. An explicit import takes it as tainted. */
  | { readonly is: 'broken'; readonly why: string };

export interface Declaration {
  /** Fields of the schema, as a spec holds them: sizes in bytes, and `pointTo(id, name)` for other objects. */
  readonly fields: Readonly<Record<string, unknown>>;
  /** The ids of objects that these fields declare inline, which therefore get no resource of their own. */
  readonly inline?: readonly string[];
}

/** All of these read the host, and change nothing. `found` came from `search`, and `spec` has been expanded. */
export interface Adoptable<Client, Spec> {
  /** Needed by a kind with owned parts, or whose `observe` relies on notes. Throw a `UserError` to refuse. */
  adopt?(context: HostContext<Client>, found: Observation<Spec>, spec: Planned<Spec>): Promise<Adoption>;
  /** Needed by a kind that takes image bytes. Undefined says nothing either way, and then the mark decides. */
  verify?(
    context: HostContext<Client> & { progress(text: string): void },
    found: Observation<Spec>,
    spec: Planned<Spec>,
  ): Promise<Verdict | undefined>;
  /**
   * The manifest fields whose plan shows no change for this object. Needed where `values` will not do as they are.
   * Undefined leaves out an object that is the platform's own, or somebody else's.
   */
  declare?(context: HostContext<Client>, found: Observation<Spec>): Promise<Declaration | undefined>;
}
