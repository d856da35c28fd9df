import type { Place } from '../manifest/source.ts';
import type { Value } from '../manifest/value.ts';
import type { Connection } from '../state/records.ts';
import type { Path } from '../support/json.ts';
import type { Kind, Timeouts } from './contract.ts';
import type { Lifecycle } from './lifecycle.ts';
import type { Spec } from './outcome.ts';

/** One object as the manifest wants it: a resource instance, or an owned part of one. */
export interface Desired {
  readonly address: string;
  readonly owner?: string;
  readonly kind: Kind;
  readonly connection: Connection;
  readonly spec: Spec;
  readonly sensitive: readonly string[];
  /** Address to the reason for the edge. */
  readonly dependencies: ReadonlyMap<string, string>;
  readonly lifecycle: Lifecycle;
  readonly timeouts: Timeouts;
  /** What `replace_on` comes to. */
  readonly triggers?: Value;
  pointerNamed(kind: string, name: string): Spec;
  placeOf(path: Path, inKey?: boolean): Place;
}
