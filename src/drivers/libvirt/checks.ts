/** For the `check` of any kind: objects that the manifest names, but does not declare, must be there already. */
import type { CheckContext } from '../../engine/contract.ts';
import { isPointer, type Pointer } from '../../manifest/pointer.ts';
import type { Path } from '../../support/json.ts';
import { reportingAt } from '../../support/mistakes.ts';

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
