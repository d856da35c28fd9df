import type { Diagnostics } from '../../model/diagnostic.ts';
import { hasUnknown, UNKNOWN } from '../../model/value.ts';
import { groupBy } from '../../util/json.ts';
import type { DeferredReads } from '../desired/deferred-reads.ts';
import type { Desired } from '../desired/desired.ts';
import { findOne, NoMatch, placed, valuesOf } from '../desired/lookup.ts';
import { futureValues, type ResourceValues } from '../desired/resource-values.ts';
import type { Hosts } from '../providers/hosts.ts';
import type { RecordIndex } from '../records/record-index.ts';
import type { Decision } from './decide.ts';
import type { Operation } from './order/operations.ts';
export interface Looking {
  readonly deferredReads: DeferredReads;
  readonly hosts: Hosts;
  readonly records: RecordIndex;
  readonly decisions: ReadonlyMap<string, Decision>;
}

/** The one existing object that a `lookup` describes. It waits for apply only if it must, since unknowns spread. */
export function lookUp(desired: Desired, { deferredReads, hosts, records, decisions }: Looking): ResourceValues {
  const { address, kind, spec } = desired;
  const awaits = [...desired.dependencies.keys()];
  const open = Object.fromEntries(Object.keys(kind.meta.schema.shape).map((field) => [field, UNKNOWN]));
  const deferred = { ...futureValues(kind, address, open), awaits };
  if (hasUnknown(spec)) return deferred;
  const before = awaits.flatMap((other) => decisions.get(other) ?? []);
  try {
    const found = deferredReads.get(`lookup ${address}`, () => findOne(desired, hosts, true));
    const resourceValues = valuesOf(desired, found, records);
    const replaced = before.some(
      ({ action, prior }) => action === 'replace' && prior?.key === resourceValues.incarnation,
    );
    return replaced ? deferred : resourceValues;
  } catch (error) {
    if (error instanceof NoMatch && before.some(({ action }) => action !== 'keep')) return deferred;
    throw placed(error, desired);
  }
}

interface Planned {
  readonly operations: readonly Operation[];
  readonly valuesByAddress: ReadonlyMap<string, ResourceValues>;
  readonly decisions: ReadonlyMap<string, Decision>;
}

/** A lookup must not hand out an object that the same plan deletes. */
export function checkLookups(
  lookups: Iterable<Desired>,
  { operations, valuesByAddress, decisions }: Planned,
  diagnostics: Diagnostics,
): void {
  const finders = groupBy(lookups, ({ address }) => valuesByAddress.get(address)?.incarnation);
  for (const operation of operations) {
    if (operation.type !== 'remove' || operation.removal?.action !== 'delete') continue;
    const { address, key } = operation.removal.object;
    const [fate, remedy] = decisions.has(address)
      ? ['replaces', `Refer to ${address} itself, or name it in this lookup's depends_on.`]
      : ['deletes', `To keep it on the host, forget it first with "vmctl state rm '${address}'".`];
    for (const lookup of finders.get(key) ?? [])
      diagnostics.error(
        `this lookup finds ${address}, which the plan ${fate}`,
        lookup.placeOf([]),
        remedy,
        lookup.address,
      );
  }
}
