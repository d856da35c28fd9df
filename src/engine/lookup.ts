import { ManifestError } from '../manifest/diagnostic.ts';
import { hasUnknown, UNKNOWN } from '../manifest/value.ts';
import { Interrupted, UserError } from '../support/errors.ts';
import type { Answers } from './answers.ts';
import type { Observation } from './contract.ts';
import type { Desired } from './desired.ts';
import { diff } from './diff.ts';
import { asPlanned } from './expand.ts';
import type { Hosts } from './hosts.ts';
import { attributesOf, futureOutcome, type Outcome } from './outcome.ts';

function label({ id, values }: Observation): string {
  return typeof values.name === 'string' ? `${values.name} (${id})` : id;
}

async function findOne({ kind, spec, connection }: Desired, hosts: Hosts, bulk: boolean): Promise<Observation> {
  if (!kind.search) throw new UserError(`a ${kind.name} cannot be looked up`, 'Declare it as a resource.');
  const { id, ...fields } = spec;
  const host = await hosts.context(connection, bulk);
  const candidates = await kind.search(host, (id ?? fields.name) as string | undefined, asPlanned(fields));
  const found = candidates.filter((candidate) => diff(kind, fields, [{}], candidate.values).length === 0);
  const [only] = found;
  if (only && found.length === 1) return only;
  if (only) {
    throw new UserError(
      `${found.length} objects match this lookup: ${found.map(label).join(', ')}`,
      'Add a field, or give the id.',
    );
  }
  const others = candidates.length > 0 ? candidates : await kind.search(host, undefined, asPlanned(fields));
  const remedy =
    others.length > 0 ? `The host has: ${others.slice(0, 20).map(label).join(', ')}.` : 'The host has none.';
  throw new UserError(`no ${kind.name} matches this lookup`, remedy);
}

function outcomeOf({ address, kind, sensitive }: Desired, found: Observation): Outcome {
  return { address, kind: kind.name, spec: found.values, attributes: attributesOf(kind, address, found), sensitive };
}

function placed(error: unknown, desired: Desired): unknown {
  if (!(error instanceof UserError) || error instanceof Interrupted) return error;
  return new ManifestError(error.message, desired.placeOf([]), error.remedy);
}

/** A lookup whose fields only apply will tell. */
interface Deferred extends Outcome {
  readonly awaits: readonly string[];
}

/** The addresses that a deferred lookup waits for. Undefined for any other outcome. */
export function awaitedBy(outcome: Outcome | undefined): readonly string[] | undefined {
  return (outcome as Deferred | undefined)?.awaits;
}

/** The one existing object that a `lookup` describes. */
export function lookUp(desired: Desired, answers: Answers, hosts: Hosts): Outcome | Deferred {
  const { address, kind, spec, dependencies } = desired;
  if (hasUnknown(spec)) {
    const open = Object.fromEntries(Object.keys(kind.schema.shape).map((field) => [field, UNKNOWN]));
    return { ...futureOutcome(kind, address, open), awaits: [...dependencies.keys()] };
  }
  try {
    return outcomeOf(
      desired,
      answers.get(`lookup ${address}`, () => findOne(desired, hosts, true)),
    );
  } catch (error) {
    throw placed(error, desired);
  }
}

/** At apply: replaces the outcomes of the deferred lookups among `addresses` whose fields are known by now. */
export async function finishLookups(
  addresses: Iterable<string>,
  outcomes: Map<string, Outcome>,
  hosts: Hosts,
  describeAgain: (address: string) => Desired,
): Promise<void> {
  for (const address of addresses) {
    const awaited = awaitedBy(outcomes.get(address));
    if (!awaited) continue;
    await finishLookups(awaited, outcomes, hosts, describeAgain);
    const desired = describeAgain(address);
    if (hasUnknown(desired.spec)) continue;
    const found = await findOne(desired, hosts, false).catch((error: unknown) =>
      Promise.reject(placed(error, desired)),
    );
    outcomes.set(address, outcomeOf(desired, found));
  }
}
