import type { PublicPath } from '../../model/public-path.ts';
import type { Place } from '../../model/source-location.ts';
import type { Value } from '../../model/value.ts';
import type { Kind, Timeouts } from '../../sdk/index.ts';
import type { Connection } from '../../state/records.ts';
import type { Path } from '../../util/json.ts';
import type { Lifecycle } from './lifecycle.ts';
import type { Spec } from './resource-values.ts';

/** One object as the manifest wants it: a resource instance, or an owned part of one. */
export interface Desired {
  readonly address: string;
  readonly owner?: string;
  readonly kind: Kind;
  readonly connection: Connection;
  readonly spec: Spec;
  readonly sensitive: readonly string[];
  readonly publicPaths?: readonly PublicPath[];
  /** For each address that it depends on, the reason. */
  readonly dependencies: ReadonlyMap<string, string>;
  /** The addresses that its kind's `cyclicField` refers to, and that depend on it. They are not dependencies. */
  readonly backReferences?: readonly string[];
  /** The addresses of the machines that are reached through it. */
  readonly leadsTo?: readonly string[];
  /** The addresses that the value of a field comes from. */
  readBy(field: string): readonly string[];
  /** `vmctl stop` overrides its `running`. */
  readonly stopped?: boolean;
  readonly lifecycle: Lifecycle;
  /** Its data is kept as with `lifecycle.keep_data`, whatever the manifest says. */
  readonly keepsData?: boolean;
  readonly timeouts: Timeouts;
  /** The value of `lifecycle.replace_on`. */
  readonly triggers?: Value;
  /** A reference to the object of this kind and name, as if the user had written the name. */
  referenceNamed(kind: string, name: string): Spec;
  placeOf(path: Path, inKey?: boolean): Place;
}

/** The machine as it should be while a `vmctl stop` lasts. */
export function keptStopped(desired: Desired): Desired {
  return { ...desired, stopped: true, spec: { ...desired.spec, running: false } };
}
