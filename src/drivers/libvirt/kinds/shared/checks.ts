/** For the `check` of any kind: objects that the manifest names, but does not declare, must be there already. */

import { isPointer, type Pointer } from '../../../../model/reference.ts';
import type { CheckContext } from '../../../../sdk/kind.ts';
import { reportingAt } from '../../../../toolkit/checks.ts';
import type { Path } from '../../../../util/json.ts';

export function isForeign(pointer: unknown): pointer is Pointer {
  return isPointer(pointer) && pointer.address === undefined && typeof pointer.$to === 'string';
}

/** Undefined for a declared object, and for a missing one, which is reported. */
export async function existing<T>(
  context: Pick<CheckContext<unknown, unknown>, 'refuse'>,
  path: Path,
  pointer: unknown,
  find: (pointer: Pointer) => Promise<T>,
): Promise<T | undefined> {
  return isForeign(pointer) ? reportingAt(context, path, () => find(pointer)) : undefined;
}
