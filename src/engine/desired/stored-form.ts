/** How a desired resource is written into its record. */

import { firstName } from '../../model/address.ts';
import { hasUnknown } from '../../model/value.ts';
import type { Kind } from '../../sdk/index.ts';
import type { Edge, StoredObject } from '../../state/records.ts';
import { equal, groupBy, type Json, type JsonObject } from '../../util/json.ts';
import type { RecordIndex } from '../records/record-index.ts';
import type { Desired } from './desired.ts';
import { ruleFor } from './diff.ts';
import type { Spec } from './resource-values.ts';
import { digestTriggers } from './triggers.ts';

/** The spec without its transient fields. */
export function storedSpec(kind: Kind, spec: Spec): JsonObject {
  const kept = Object.fromEntries(Object.entries(spec).filter(([field]) => ruleFor(kind, field)));
  if (hasUnknown(kept)) throw new Error(`an unknown value of a ${kind.meta.name} was about to reach the state`);
  return kept as JsonObject;
}

/** Every dependent of a record shares one edge to it, since a thousand resources may each depend on a thousand. */
const edgesByTarget = new WeakMap<StoredObject, Edge>();

function edgeTo(target: StoredObject): Edge {
  const edge = edgesByTarget.get(target) ?? { address: target.address, key: target.key };
  edgesByTarget.set(target, edge);
  return edge;
}

export function edgesOf({ dependencies }: Desired, records: RecordIndex): Edge[] {
  const targets = [...dependencies.keys()].sort().map((address) => records.current(address));
  return targets.filter((target) => target !== undefined).map(edgeTo);
}

/** The old edges, and then those of the new ones that they lack. */
export function joinEdges(old: readonly Edge[], added: readonly Edge[]): Edge[] {
  const byAddress = groupBy(old, ({ address }) => address);
  return [...old, ...added.filter(({ address, key }) => !byAddress.get(address)?.some((edge) => edge.key === key))];
}

/** The secrecy of a record in which the old values of some fields may outlast the manifest that made them secret. */
export function secrecyOf(desired: Desired, former: StoredObject | undefined, mayStay: (field: string) => boolean) {
  const kept = former?.sensitive.filter(mayStay) ?? [];
  const publicPaths = desired.publicPaths?.filter(
    (one) => !kept.includes(one.path[0] ?? '') || former?.publicPaths?.some((other) => equal(one, other)),
  );
  return {
    sensitive: [...new Set([...desired.sensitive, ...kept, ...(desired.kind.meta.secretAttributes ?? [])])],
    publicPaths: publicPaths?.length ? publicPaths : undefined,
  };
}

/**
 * What a record keeps of the manifest besides the spec. It is needed to delete the object after the manifest drops it.
 */
export function storedMetadata(desired: Desired, records: RecordIndex) {
  const { address, connection, sensitive, lifecycle, timeouts, triggers } = desired;
  return {
    connection,
    movedByHand: undefined,
    stopped: desired.stopped,
    ...secrecyOf(desired, records.current(address), (field) => lifecycle.ignore_changes.map(firstName).includes(field)),
    triggers:
      triggers !== undefined && sensitive.includes('replace_on')
        ? digestTriggers(triggers, records.current(address)?.triggers)
        : (triggers as Json | undefined),
    edges: edgesOf(desired, records),
    lifecycle: {
      protect: lifecycle.protect,
      retain: lifecycle.retain,
      createFirst: lifecycle.create_before_destroy,
      ...(lifecycle.keep_data && { keepData: true }),
    },
    deleteTimeoutMs: timeouts.delete,
  } satisfies Partial<StoredObject>;
}
