import * as z from 'zod';
import { ManifestError } from '../../model/diagnostic.ts';
import type { Kind, Observation } from '../../sdk/index.ts';
import { Interrupted, UserError } from '../../util/errors.ts';
import type { Hosts } from '../providers/hosts.ts';
import type { RecordIndex } from '../records/record-index.ts';
import type { Desired } from './desired.ts';
import { diff } from './diff.ts';
import { asPlanned } from './expand.ts';
import { attributesOf, type ResourceValues } from './resource-values.ts';

export class NoMatch extends UserError {}

function labelOf({ id, values }: Observation): string {
  return typeof values.name === 'string' ? `${values.name} (${id})` : id;
}

/** Finds the one existing object that has all the fields of a `lookup`. */
export async function findMatch(
  { kind, spec, connection }: Desired,
  hosts: Hosts,
  bulk: boolean,
): Promise<Observation> {
  if (!kind.read.search) throw new UserError(`a ${kind.meta.name} cannot be looked up`, 'Declare it as a resource.');
  const { id, ...fields } = spec;
  const host = await hosts.context(connection, bulk);
  const candidates = await kind.read.search(host, (id ?? fields.name) as string | undefined, asPlanned(fields));
  const found = candidates.filter((candidate) => diff(kind, fields, [{}], candidate.values).length === 0);
  const [only] = found;
  if (only && found.length === 1) return only;
  if (only) {
    throw new UserError(
      `${found.length} objects match this lookup: ${found.map(labelOf).join(', ')}`,
      'Add a field, or give the id.',
    );
  }
  const others = candidates.length > 0 ? candidates : await kind.read.search(host, undefined, asPlanned(fields));
  const remedy =
    others.length > 0 ? `The host has: ${others.slice(0, 20).map(labelOf).join(', ')}.` : 'The host has none.';
  throw new NoMatch(`no ${kind.meta.name} matches this lookup`, remedy);
}

export function lookupValues(desired: Desired, found: Observation, records: RecordIndex): ResourceValues {
  const { address, kind, connection, sensitive } = desired;
  // A lookup may find an object that this state manages. Its key orders the users of the lookup around a replacement.
  const incarnation = records.onHost(connection, kind.meta.name, found.id)[0]?.key;
  const attributes = attributesOf(kind, address, found);
  return { address, kind: kind.meta.name, incarnation, spec: found.values, attributes, sensitive };
}

/** Adds the lookup's place in the manifest to an error that is meant for the user. */
export function atDeclaration(error: unknown, desired: Desired): unknown {
  if (!(error instanceof UserError) || error instanceof Interrupted) return error;
  return new ManifestError(error.message, desired.placeOf([]), error.remedy);
}

export function lookupSchema(kind: Kind): z.ZodObject {
  return z
    .strictObject(kind.meta.schema.shape)
    .partial()
    .extend({ id: z.string().optional().describe('Its id on the host.') });
}
