import type * as z from 'zod';
import { hasUnknown } from '../sdk/index.ts';
import { HostError, Interrupted, UserError } from '../util/errors.ts';
import { equal, type Path } from '../util/json.ts';

interface Checker {
  refuse(problem: { path: Path; message: string; remedy?: string }): void;
}

function isMistake(error: UserError): boolean {
  return !(error instanceof HostError || error instanceof Interrupted);
}

/** For a kind's `check`. If `find` throws because the manifest is wrong, reports that at `path` and returns undefined. */
export async function reportingAt<T>(
  { refuse }: Checker,
  path: Path,
  find: () => T | Promise<T>,
  isUserMistake: (error: UserError) => boolean = isMistake,
): Promise<T | undefined> {
  try {
    return await find();
  } catch (error) {
    if (!(error instanceof UserError) || !isUserMistake(error)) throw error;
    refuse({ path, message: error.message, remedy: error.remedy });
    return undefined;
  }
}

const MOST_NAMED = 10;

/** Joins names for a message, and counts those that do not fit. */
export function shortList(names: readonly string[]): string {
  const all = [...new Set(names)].sort();
  const rest = all.length - MOST_NAMED;
  return all.slice(0, MOST_NAMED).join(', ') + (rest > 0 ? ` and ${rest} more` : '');
}

/** For a kind's `expand`. A host keeps one of each item of a set, so a repeat would be planned again for ever. */
export function withoutRepeats<T>(list: T): T {
  return Array.isArray(list)
    ? (list.filter((item, at) => hasUnknown(item) || list.findIndex((other) => equal(item, other)) === at) as T)
    : list;
}

/**
 * For a kind's `declare`, where the host takes text that the schema does not. Each such field of `fields` is left out, and
 * so stays unmanaged. If the field is required, this throws, which leaves the object out.
 */
export function declarable(
  schema: z.ZodObject,
  values: Readonly<Record<string, unknown>>,
  fields = ['name', 'description'],
) {
  const takes = (field: string, value: unknown) => schema.shape[field]?.safeParse(value).success ?? true;
  const refused = fields.filter((field) => !takes(field, values[field] ?? undefined));
  const required = refused.find((field) => !takes(field, undefined));
  if (required)
    throw new UserError(`a manifest cannot hold its ${required}, ${JSON.stringify(values[required] ?? '')}`);
  return Object.fromEntries(Object.entries(values).filter(([field]) => !refused.includes(field)));
}
