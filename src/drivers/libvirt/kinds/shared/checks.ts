/** For the `check` of any kind: objects that the manifest names, but does not declare, must be there already. */

import type { CheckContext } from '../../../../sdk/index.ts';
import { isReference, type Reference } from '../../../../sdk/index.ts';
import { reportingAt } from '../../../../toolkit/checks.ts';
import type { Path } from '../../../../util/json.ts';

export function isForeign(reference: unknown): reference is Reference {
  return isReference(reference) && reference.address === undefined && typeof reference.$to === 'string';
}

/** Undefined for a declared object, and for a missing one, which is reported. */
export async function existing<T>(
  context: Pick<CheckContext<unknown, unknown>, 'refuse'>,
  path: Path,
  reference: unknown,
  find: (reference: Reference) => Promise<T>,
): Promise<T | undefined> {
  return isForeign(reference) ? reportingAt(context, path, () => find(reference)) : undefined;
}
