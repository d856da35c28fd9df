import { compareAddresses, isWithin, normaliseAddress } from '../../model/address.ts';
import { isManaged, type Snapshot, type StoredObject } from '../../state/records.ts';
import { UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';

/**
 * Returns the records at or within an address that the user typed, and throws if there are none.
 * Abandoned records do not count: they only watch for a create that completes after its timeout.
 * Kept objects count only where there is no other.
 */
export function recordsWithin({ objects }: Snapshot, typed: string): StoredObject[] {
  const scope = normaliseAddress(typed);
  const all = objects
    .filter(({ phase }) => phase !== 'abandoned')
    .sort((a, b) => compareAddresses(a.address, b.address));
  const found = all.filter(({ address }) => isWithin(address, scope));
  if (found.length > 0) return found.some(isManaged) ? found.filter(isManaged) : found;
  const addresses = all.map(({ address }) => address);
  const remedy = all.length > 0 ? suggest(scope, addresses) : 'It is empty. Check -C and --stack.';
  throw new UserError(`the state has nothing at ${scope}`, remedy);
}
