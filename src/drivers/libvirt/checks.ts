/** For the `check` of any kind: objects that the manifest names, but does not declare, must be there already. */
import type { CheckContext } from '../../engine/contract.ts';
import { isPointer, type Pointer } from '../../manifest/pointer.ts';
import { HostError, Interrupted, UserError } from '../../support/errors.ts';
import type { Path } from '../../support/json.ts';

export function isForeign(pointer: unknown): pointer is Pointer {
  return isPointer(pointer) && pointer.address === undefined && typeof pointer.$to === 'string';
}

/** Undefined for a declared object, and for a missing one, which is reported. */
export async function existing<T>(
  { refuse }: Pick<CheckContext<unknown, unknown>, 'refuse'>,
  path: Path,
  pointer: unknown,
  find: (pointer: Pointer) => Promise<T>,
): Promise<T | undefined> {
  try {
    return isForeign(pointer) ? await find(pointer) : undefined;
  } catch (error) {
    if (!(error instanceof UserError) || error instanceof HostError || error instanceof Interrupted) throw error;
    refuse({ path, message: error.message, remedy: error.remedy });
    return undefined;
  }
}
