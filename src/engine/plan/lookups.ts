import type { Diagnostics } from '../../model/diagnostic.ts';
import { hasUnknown, UNKNOWN } from '../../model/value.ts';
import type { StoredObject } from '../../state/records.ts';
import { groupBy } from '../../util/json.ts';
import type { DeferredReads } from '../desired/deferred-reads.ts';
import type { Desired } from '../desired/desired.ts';
import { atDeclaration, incarnationOf, lookUp, NoMatch, type Pinning } from '../desired/lookup.ts';
import { futureValues, type ResourceValues } from '../desired/resource-values.ts';
import type { Hosts } from '../providers/hosts.ts';
import { HostSkipped } from '../providers/hosts.ts';
import { type Choice, choicesOf } from '../records/lookup-pins.ts';
import type { RecordIndex } from '../records/record-index.ts';
import type { Change } from './changes.ts';
import type { Decision } from './decide.ts';
import type { Operation } from './order/operations.ts';
import { removalsIn } from './order/operations.ts';
import { isSelected, type Selection } from './select.ts';
import { showSetting } from './show-field.ts';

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
  pinning: Pinning,
): ResourceValues {
  const { address, kind, spec } = desired;
  const { pin, chooseAgain } = pinning;
  const awaits = [...desired.dependencies.keys()];
  const unknownFields = Object.fromEntries(Object.keys(kind.meta.schema.shape).map((field) => [field, UNKNOWN]));
  const deferred = { ...futureValues(kind, address, unknownFields), awaits, pin, chooseAgain };
  if (hasUnknown(spec)) return deferred;
  const dependencies = awaits.flatMap((other) => decisions.get(other) ?? []);
  try {
    const find = async () => lookUp(desired, await hosts.context(desired.connection, true), records, pinning);
    const found = deferredReads.get(`lookup ${address}`, find);
    const values = { ...found, incarnation: incarnationOf(desired, found, records) };
    const replaced = dependencies.some(
      ({ action, prior }) => action === 'replace' && prior?.key === values.incarnation,
    );
    return replaced ? { ...deferred, chooseAgain: true } : values;
  } catch (error) {
    if (error instanceof HostSkipped) return { ...deferred, awaits: [address] };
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

/**
 * Adds the pins to the records that apply commits first, so that a choice outlasts a kill. A lookup that the plan leaves
 * out keeps its old pin. Returns a change for each lookup that moves to another object.
 */
export function recordPins(
  stored: ReadonlyMap<string, StoredObject>,
  { operations, values }: Omit<PlanSoFar, 'decisions'>,
  selection: Selection,
  records: RecordIndex,
): Change[] {
  const isRead = (address: string) =>
    operations.some((one) => one.type === 'put' && one.decision.desired.dependencies.has(address));
  records.apply({ put: [...stored.values()] });
  return [...values.values()].flatMap(({ address, kind, pin, awaits, sensitive }): Change[] => {
    if (!pin || awaits || !(isSelected(address, selection) || isRead(address))) return [];
    records.apply({ put: [pin] });
    const [[before], [after]] = [choicesOf(stored.get(address)), choicesOf(pin)];
    if (!before || !after || before.id === after.id) return [];
    const label = ({ id, values: { name } }: Choice) => (typeof name === 'string' ? `${name} (${id})` : id);
    const fields = [
      showSetting('lookup', label(before), label(after), sensitive.length > 0 || pin.sensitive.length > 0),
    ];
    return [{ address, kind, action: 'update', impact: 'none', reason: 'it is pinned to another object', fields }];
  });
}
