import { normaliseAddress } from '../../model/address.ts';
import { move } from '../../state/move.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import { UserError } from '../../util/errors.ts';
import type { Handler } from '../definitions/command.ts';
import type { Invocation } from '../invocation.ts';
import { objectsWithin } from '../recorded.ts';
import { withLockedState } from '../state-access.ts';

/** Writes the records that `change` returns anew, and says so for each. */
function rewrite(
  invocation: Invocation,
  command: string,
  address: string | undefined,
  change: (objects: StoredObject[]) => StoredObject[],
) {
  return withLockedState(invocation, `${command} ${address}`, async (state) => {
    const put = change(objectsWithin(await state.read(), address).filter(isCurrent));
    await state.commit({ put, result: 'succeeded' });
    for (const object of put)
      invocation.out.prose(
        `${object.address} is ${object.taint ? 'tainted: the next apply replaces it' : 'no longer tainted'}.`,
      );
    return 0;
  });
}

export const taint: Handler = (invocation, address = '') =>
  rewrite(invocation, 'taint', address, (objects) => {
    // A machine's parts go with it, so they are tainted only when named themselves.
    const owners = new Set(objects.map((object) => object.address));
    return objects
      .filter(({ owner }) => !owner || !owners.has(owner))
      .map((object) => ({ ...object, taint: 'manual' }));
  });

export const untaint: Handler = (invocation, address = '') =>
  rewrite(invocation, 'untaint', address, (objects) => {
    const tainted = objects.filter((object) => object.taint || object.deleting);
    if (tainted.length === 0)
      throw new UserError(`${normaliseAddress(address)} is not tainted`, '"vmctl state list" shows what is.');
    return tainted.map((object) => ({ ...object, taint: undefined, deleting: undefined }));
  });

export const forget: Handler = (invocation, address) =>
  withLockedState(invocation, `state rm ${address}`, async (state) => {
    const objects = objectsWithin(await state.read(), address);
    await state.commit({ remove: objects.map(({ key }) => key), result: 'succeeded' });
    for (const object of objects) invocation.out.prose(`Forgot ${object.address}. It stays on the host.`);
    return 0;
  });

export const rename: Handler = (invocation, typedFrom = '', typedTo = '') => {
  const [from, to] = [normaliseAddress(typedFrom), normaliseAddress(typedTo)];
  return withLockedState(invocation, `state mv ${from} ${to}`, async (state) => {
    const snapshot = await state.read();
    const addresses = new Set(objectsWithin(snapshot, from).map(({ address }) => address));
    await state.commit({ put: move(snapshot.objects, from, to), result: 'succeeded' });
    for (const address of addresses) invocation.out.prose(`Moved ${address} to ${to}${address.slice(from.length)}.`);
    return 0;
  });
};
