/** For the `check` of any kind: objects that the manifest names but does not declare must already exist. */

import type { CheckContext } from '../../../../sdk/index.ts';
import { isReference, type Reference } from '../../../../sdk/index.ts';
import { reportingAt } from '../../../../toolkit/checks.ts';
import type { Path } from '../../../../util/json.ts';

export function isUndeclared(reference: unknown): reference is Reference {
  return isReference(reference) && reference.address === undefined && typeof reference.$to === 'string';
}

/**
 * Finds an undeclared object. Returns undefined if it is declared, or if it is missing, which is reported at `path`.
 */
export async function findUndeclared<T>(
  context: Pick<CheckContext<unknown, unknown>, 'refuse'>,
  path: Path,
  reference: unknown,
  find: (reference: Reference) => Promise<T>,
): Promise<T | undefined> {
  return isUndeclared(reference) ? reportingAt(context, path, () => find(reference)) : undefined;
}
