import { compareAddresses, isWithin, normaliseAddress } from '../model/address.ts';
import type { Snapshot, StoredObject } from '../state/records.ts';
import { UserError } from '../util/errors.ts';
import { suggest } from '../util/suggest.ts';

/** Without the records that only watch for a late create. */
export function trackedObjects({ objects }: Snapshot): StoredObject[] {
  return objects.filter(({ phase }) => phase !== 'abandoned').sort((a, b) => compareAddresses(a.address, b.address));
}

/** The objects at an address as typed, or within it. There is at least one. */
export function objectsWithin(snapshot: Snapshot, typed = ''): StoredObject[] {
  const scope = normaliseAddress(typed);
  const all = trackedObjects(snapshot);
  const found = all.filter(({ address }) => isWithin(address, scope));
  if (found.length > 0) return found;
  const remedy =
    all.length > 0
      ? suggest(
          scope,
          all.map(({ address }) => address),
        )
      : 'It is empty. Check -C and --stack.';
  throw new UserError(`the state has nothing at ${scope}`, remedy);
}
