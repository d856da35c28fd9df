import { randomUUID } from 'node:crypto';
import { hasUnknown } from '../../model/value.ts';
import type { Kind } from '../../sdk/index.ts';
import type { Edge, StoredObject } from '../../state/records.ts';
import { equal, type Json, type JsonObject } from '../../util/json.ts';
import type { Desired } from '../desired/desired.ts';
import { diff, ruleFor } from '../desired/diff.ts';
import type { Spec } from '../desired/resource-values.ts';
import { digestTriggers } from '../desired/triggers.ts';
import { versionOf } from '../providers/catalog.ts';
import { sameHost } from '../providers/providers.ts';
import type { RecordIndex } from '../records/record-index.ts';

/** The spec as the state keeps it. */
export function storable(kind: Kind, spec: Spec): JsonObject {
  const kept = Object.fromEntries(Object.entries(spec).filter(([field]) => ruleFor(kind, field)));
  if (hasUnknown(kept)) throw new Error(`an unknown value of a ${kind.meta.name} was about to reach the state`);
  return kept as JsonObject;
}

export function edgesOf({ dependencies }: Desired, records: RecordIndex): Edge[] {
  return [...dependencies.keys()].sort().flatMap((address) => {
    const target = records.current(address);
    return target ? [{ address, key: target.key }] : [];
  });
}

/** What the state keeps of the manifest besides the spec, for the day when the manifest has dropped the resource. */
export function bookkeeping(desired: Desired, records: RecordIndex) {
  const { address, kind, connection, sensitive, lifecycle, timeouts, triggers } = desired;
  return {
    connection,
    sensitive: [...new Set([...sensitive, ...(kind.meta.secretAttributes ?? [])])],
    triggers:
      triggers !== undefined && sensitive.includes('replace_on')
        ? digestTriggers(triggers, records.current(address)?.triggers)
        : (triggers as Json | undefined),
    edges: edgesOf(desired, records),
    lifecycle: { protect: lifecycle.protect, retain: lifecycle.retain, createFirst: lifecycle.create_before_destroy },
    deleteTimeoutMs: timeouts.delete,
  } satisfies Partial<StoredObject>;
}

/** The record for a create. A retry of the same create reuses its token, since the first call may yet land. */
export function newRecord(desired: Desired, records: RecordIndex): StoredObject {
  const { address, owner, kind, connection } = desired;
  const spec = storable(kind, desired.spec);
  const earlier = records
    .at(address)
    .find(
      (other) =>
        other.phase === 'abandoned' &&
        other.kind === kind.meta.name &&
        sameHost(other.connection, connection) &&
        !other.spent &&
        diff(kind, spec, [other.spec], undefined).length === 0,
    );
  const token = earlier?.token ?? randomUUID();
  return {
    ...bookkeeping(desired, records),
    key: token,
    token,
    address,
    markedAddress: address,
    owner,
    kind: kind.meta.name,
    version: versionOf(kind),
    phase: 'creating',
    done: [],
    openCalls: earlier?.openCalls ?? 0,
    lateUntil: earlier?.lateUntil,
    notes: {},
    spec,
    seen: {},
    attributes: {},
  };
}

export function distinct<T>(items: readonly T[]): T[] {
  return items.filter((item, at) => items.findIndex((other) => equal(item, other)) === at);
}
