import { ManifestError } from '../manifest/diagnostic.ts';
import { hasUnknown } from '../manifest/value.ts';
import { Interrupted, UserError } from '../support/errors.ts';
import type { Answers } from './answers.ts';
import type { Observation } from './contract.ts';
import type { Desired } from './desired.ts';
import { diff } from './diff.ts';
import { asPlanned } from './expand.ts';
import type { Hosts } from './hosts.ts';
import { attributesOf, type Outcome } from './outcome.ts';

function label({ id, values }: Observation): string {
  return typeof values.name === 'string' ? `${values.name} (${id})` : id;
}

async function findOne({ kind, spec, connection }: Desired, hosts: Hosts): Promise<Observation> {
  if (!kind.search) throw new UserError(`a ${kind.name} cannot be looked up`, 'Declare it as a resource.');
  const { id, ...fields } = spec;
  const host = await hosts.context(connection, true);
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

/** The one existing object that a `lookup` describes. */
export function lookUp(desired: Desired, answers: Answers, hosts: Hosts): Outcome {
  const { address, kind } = desired;
  try {
    if (hasUnknown(desired.spec)) {
      throw new UserError('a lookup must be known at plan', 'Refer to the declared resource itself instead.');
    }
    const found = answers.get(`lookup ${address}`, () => findOne(desired, hosts));
    return {
      address,
      kind: kind.name,
      spec: found.values,
      attributes: attributesOf(kind, address, found),
      sensitive: [],
    };
  } catch (error) {
    if (!(error instanceof UserError) || error instanceof Interrupted) throw error;
    throw new ManifestError(error.message, desired.placeOf([]), error.remedy);
  }
}
