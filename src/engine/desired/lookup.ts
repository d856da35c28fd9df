import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import { hasUnknown, UNKNOWN } from '../../model/value.ts';
import type { Observation } from '../../sdk/index.ts';
import { Interrupted, UserError } from '../../util/errors.ts';
import { groupBy } from '../../util/json.ts';
import type { Decision } from '../plan/decide.ts';
import type { Operation } from '../plan/order/operations.ts';
import type { Hosts } from '../providers/hosts.ts';
import { sameHost } from '../providers/providers.ts';
import type { RecordIndex } from '../records/record-index.ts';
import type { DeferredReads } from './deferred-reads.ts';
import type { Desired } from './desired.ts';
import { diff } from './diff.ts';
import { asPlanned } from './expand.ts';
import { attributesOf, futureValues, type ResourceValues } from './resource-values.ts';

class NoMatch extends UserError {}

function label({ id, values }: Observation): string {
  return typeof values.name === 'string' ? `${values.name} (${id})` : id;
}

async function findOne({ kind, spec, connection }: Desired, hosts: Hosts, bulk: boolean): Promise<Observation> {
  if (!kind.read.search) throw new UserError(`a ${kind.meta.name} cannot be looked up`, 'Declare it as a resource.');
  const { id, ...fields } = spec;
  const host = await hosts.context(connection, bulk);
  const candidates = await kind.read.search(host, (id ?? fields.name) as string | undefined, asPlanned(fields));
  const found = candidates.filter((candidate) => diff(kind, fields, [{}], candidate.values).length === 0);
  const [only] = found;
  if (only && found.length === 1) return only;
  if (only) {
    throw new UserError(
      `${found.length} objects match this lookup: ${found.map(label).join(', ')}`,
      'Add a field, or give the id.',
    );
  }
  const others = candidates.length > 0 ? candidates : await kind.read.search(host, undefined, asPlanned(fields));
  const remedy =
    others.length > 0 ? `The host has: ${others.slice(0, 20).map(label).join(', ')}.` : 'The host has none.';
  throw new NoMatch(`no ${kind.meta.name} matches this lookup`, remedy);
}

function valuesOf(desired: Desired, found: Observation, records: RecordIndex): ResourceValues {
  const { address, kind, connection, sensitive } = desired;
  // It may find one of our own objects, whose holders must then let go before that is replaced.
  const incarnation = records.withId(kind.meta.name, found.id).find((it) => sameHost(it.connection, connection))?.key;
  const attributes = attributesOf(kind, address, found);
  return { address, kind: kind.meta.name, incarnation, spec: found.values, attributes, sensitive };
}

function placed(error: unknown, desired: Desired): unknown {
  if (!(error instanceof UserError) || error instanceof Interrupted) return error;
  return new ManifestError(error.message, desired.placeOf([]), error.remedy);
}

/** A lookup whose fields, or whose object, only apply will bring. */
interface Deferred extends ResourceValues {
  readonly awaits: readonly string[];
}

/** The addresses that a deferred lookup waits for. Undefined for any other outcome. */
export function awaitedBy(resourceValues: ResourceValues | undefined): readonly string[] | undefined {
  return (resourceValues as Deferred | undefined)?.awaits;
}

export interface Looking {
  readonly deferredReads: DeferredReads;
  readonly hosts: Hosts;
  readonly records: RecordIndex;
  readonly decisions: ReadonlyMap<string, Decision>;
}

/** The one existing object that a `lookup` describes. It waits for apply only if it must, since unknowns spread. */
export function lookUp(
  desired: Desired,
  { deferredReads, hosts, records, decisions }: Looking,
): ResourceValues | Deferred {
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

export interface Finishing {
  readonly valuesByAddress: Map<string, ResourceValues>;
  readonly hosts: Hosts;
  readonly records: RecordIndex;
  /** The addresses whose planned work has not succeeded. */
  readonly unfinished: ReadonlySet<string>;
  describeAgain(address: string): Desired;
}

/** At apply: replaces the outcomes of the deferred lookups among `addresses` that need wait no longer. */
export async function finishLookups(addresses: Iterable<string>, context: Finishing): Promise<void> {
  const { valuesByAddress, hosts, records, unfinished, describeAgain } = context;
  for (const address of addresses) {
    const awaited = awaitedBy(valuesByAddress.get(address));
    if (!awaited || awaited.some((other) => unfinished.has(other))) continue;
    await finishLookups(awaited, context);
    const desired = describeAgain(address);
    if (hasUnknown(desired.spec)) continue;
    const found = await findOne(desired, hosts, false).catch((error: unknown) =>
      Promise.reject(placed(error, desired)),
    );
    valuesByAddress.set(address, valuesOf(desired, found, records));
  }
}
