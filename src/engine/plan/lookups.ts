import type { Diagnostics } from '../../model/diagnostic.ts';
import { hasUnknown, UNKNOWN } from '../../model/value.ts';
import { groupBy } from '../../util/json.ts';
import type { DeferredReads } from '../desired/deferred-reads.ts';
import type { Desired } from '../desired/desired.ts';
import { atDeclaration, findMatch, lookupValues, NoMatch } from '../desired/lookup.ts';
import { futureValues, type ResourceValues } from '../desired/resource-values.ts';
import type { Hosts } from '../providers/hosts.ts';
import type { RecordIndex } from '../records/record-index.ts';
import type { Decision } from './decide.ts';
import type { Operation } from './order/operations.ts';
import { removalsIn } from './order/operations.ts';
export interface LookupContext {
  readonly deferredReads: DeferredReads;
  readonly hosts: Hosts;
  readonly records: RecordIndex;
  readonly decisions: ReadonlyMap<string, Decision>;
}

/**
 * Returns the values of the object that a `lookup` finds. The lookup is deferred until apply only if it must be,
 * because its values are then unknown to all its users: if a field is unknown, if it finds a dependency that is being
 * replaced, or if it finds nothing while a dependency has changes.
 */
export function planLookup(
  desired: Desired,
  { deferredReads, hosts, records, decisions }: LookupContext,
): ResourceValues {
  const { address, kind, spec } = desired;
  const awaits = [...desired.dependencies.keys()];
  const unknownFields = Object.fromEntries(Object.keys(kind.meta.schema.shape).map((field) => [field, UNKNOWN]));
  const deferred = { ...futureValues(kind, address, unknownFields), awaits };
  if (hasUnknown(spec)) return deferred;
  const dependencies = awaits.flatMap((other) => decisions.get(other) ?? []);
  try {
    const found = deferredReads.get(`lookup ${address}`, () => findMatch(desired, hosts, true));
    const values = lookupValues(desired, found, records);
    const replaced = dependencies.some(
      ({ action, prior }) => action === 'replace' && prior?.key === values.incarnation,
    );
    return replaced ? deferred : values;
  } catch (error) {
    if (error instanceof NoMatch && dependencies.some(({ action }) => action !== 'keep')) return deferred;
    throw atDeclaration(error, desired);
  }
}

interface PlanSoFar {
  readonly operations: readonly Operation[];
  readonly values: ReadonlyMap<string, ResourceValues>;
  readonly decisions: ReadonlyMap<string, Decision>;
}

/** Reports each lookup that finds an object which the same plan deletes. */
export function checkLookups(
  lookups: Iterable<Desired>,
  { operations, values, decisions }: PlanSoFar,
  diagnostics: Diagnostics,
): void {
  const lookupsByKey = groupBy(lookups, ({ address }) => values.get(address)?.incarnation);
  for (const { action, record } of removalsIn(operations)) {
    if (action !== 'delete') continue;
    const { address, key } = record;
    const [verb, remedy] = decisions.has(address)
      ? ['replaces', `Refer to ${address} itself, or name it in this lookup's depends_on.`]
      : ['deletes', `To keep it on the host, forget it first with "vmctl state rm '${address}'".`];
    for (const lookup of lookupsByKey.get(key) ?? [])
      diagnostics.error(
        `this lookup finds ${address}, which the plan ${verb}`,
        lookup.placeOf([]),
        remedy,
        lookup.address,
      );
  }
}
