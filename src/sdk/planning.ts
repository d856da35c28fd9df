/** What a kind's `plan` functions are given, and what they return. */
import type { Problem } from '../model/diagnostic.ts';
import type { Reference } from '../model/reference.ts';
import type { Planned } from './planned.ts';

/** Something that only one object on a host can have. */
export interface Claim {
  /** Such as "network name". */
  readonly what: string;
  readonly value: string;
  readonly field: string;
  /** The value is a subnet, which clashes with any that it overlaps. */
  readonly subnet?: true;
  /** It only orders a plan. The host can hold it twice, as in a stopped copy of a machine, so a manifest may too. */
  readonly mayRepeat?: true;
  /** The kind can take it from an object that the plan deletes, so it need not wait for that delete. */
  readonly movable?: boolean;
}

/** A claim on a value, unless that is unknown or unset. */
export function claim(what: string, field: string, value: unknown): Claim | undefined {
  return typeof value === 'string' ? { what, field, value } : undefined;
}

/** Another resource of the manifest. */
export interface Peer {
  readonly address: string;
  readonly kind: string;
  readonly spec: Readonly<Record<string, unknown>>;
  /** Given in `expand` only. */
  readonly attributes?: Readonly<Record<string, unknown>>;
}

export interface Peers {
  /** The declared resource that a reference means, if any. */
  target(reference: unknown): Peer | undefined;
  /** The resources of `kind` on this host that refer to the same object, whether or not that is declared. */
  referringTo(reference: unknown, kind: string): readonly Peer[];
}

export interface ExpandTools {
  /** Declares an owned part, such as `disks["root"]`, and returns the reference to put in the spec. */
  own(key: string, kind: string, spec: Readonly<Record<string, unknown>>): Planned<Reference>;
  /** A reference to the object of this name, as if the user had written it. */
  named(kind: string, name: string): Planned<Reference>;
  /** Also finds a part that `own` has declared. */
  target: Peers['target'];
  /** Makes an attribute of this one resource a secret, as `secretAttributes` does for all of a kind. */
  markSecret(attribute: string): void;
  refuse(problem: Problem): void;
  warn(problem: Problem): void;
}
