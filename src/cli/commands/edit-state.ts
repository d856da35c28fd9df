import { resolve } from 'node:path';
import { normaliseAddress } from '../../manifest/address.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import { UserError } from '../../support/errors.ts';
import type { Handler } from '../definitions/command.ts';
import type { Invocation } from '../invocation.ts';
import { objectsWithin } from '../recorded.ts';
import { lockOptions, withLockedState, withStore } from '../state-access.ts';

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
      invocation.out.line(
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
    const tainted = objects.filter((object) => object.taint);
    if (tainted.length === 0)
      throw new UserError(`${normaliseAddress(address)} is not tainted`, '"vmctl state list" shows what is.');
    return tainted.map((object) => ({ ...object, taint: undefined }));
  });

export const forget: Handler = (invocation, address) =>
  withLockedState(invocation, `state rm ${address}`, async (state) => {
    const objects = objectsWithin(await state.read(), address);
    await state.commit({ remove: objects.map(({ key }) => key), result: 'succeeded' });
    for (const object of objects) invocation.out.line(`Forgot ${object.address}. It stays on the host.`);
    return 0;
  });

export const backup: Handler = (invocation, file) =>
  withStore(invocation, async (store) => {
    invocation.out.line(await store.backup(file && resolve(file)));
    return 0;
  });

export const restore: Handler = (invocation, file) =>
  withStore(invocation, async (store) => {
    const source = await store.restore(file && resolve(file), lockOptions(invocation, 'state restore'));
    invocation.out.line(`Restored ${source}. Objects made since then are not tracked: run "vmctl plan" to see them.`);
    return 0;
  });
