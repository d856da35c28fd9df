/** `taint`, `untaint`, `state rm` and `state mv`. Each makes one commit, and needs no manifest and no host. */

import { normaliseAddress } from '../../model/address.ts';
import { move } from '../../state/move.ts';
import { isCurrent, type Snapshot, type StoredObject } from '../../state/records.ts';
import type { Commit } from '../../state/store.ts';
import { UserError } from '../../util/errors.ts';
import { type ActionContext, withLock } from './context.ts';
import { recordsWithin } from './find-records.ts';
import { forgetting } from './forget.ts';

export interface Move {
  readonly from: string;
  readonly to: string;
}

/** Locks the state, commits what `edit` asks for, and returns its `report`. */
function editState<T extends string | Move>(
  context: ActionContext,
  action: string,
  command: string,
  edit: (snapshot: Snapshot) => { commit: Commit; report: T[] },
): Promise<T[]> {
  return context.withStore((store) =>
    withLock(store, context.lockOptions(command), async (state) => {
      const snapshot = await state.read();
      const { commit, report } = edit(snapshot);
      const changed = report.map((one) =>
        typeof one === 'string' ? { address: one, action } : { address: one.to, action, moved_from: one.from },
      );
      const changes = changed.map((change) => ({ ...change, result: 'done' as const }));
      await state.commit({ ...commit, changes, result: 'succeeded' });
      if (commit.undoLog === null && snapshot.undoLog !== undefined)
        context.notice('The runs before this can no longer be undone. What is in the trash stays there.');
      return report;
    }),
  );
}

const addressesOf = (records: readonly StoredObject[]) => records.map(({ address }) => address);

/** Returns the addresses that the next apply will replace. */
export function taintRecords(context: ActionContext, address: string): Promise<string[]> {
  return editState(context, 'taint', `taint ${address}`, (snapshot) => {
    const records = recordsWithin(snapshot, address).filter(isCurrent);
    // An owned part is replaced with its owner, so it is tainted only if its owner is not.
    const selected = new Set(addressesOf(records));
    const put = records
      .filter(({ owner }) => !owner || !selected.has(owner))
      .map((record): StoredObject => ({ ...record, taint: 'manual' }));
    return { commit: { put }, report: addressesOf(put) };
  });
}

/** Also cancels a delete that has begun. Returns the addresses that were changed. */
export function untaintRecords(context: ActionContext, address: string): Promise<string[]> {
  return editState(context, 'untaint', `untaint ${address}`, (snapshot) => {
    const tainted = recordsWithin(snapshot, address)
      .filter(isCurrent)
      .filter(({ taint, deleting }) => taint || deleting);
    if (tainted.length === 0)
      throw new UserError(`${normaliseAddress(address)} is not tainted`, '"vmctl state list" shows what is.');
    const put = tainted.map((record) => ({
      ...record,
      taint: undefined,
      formerOwner: undefined,
      deleting: undefined,
    }));
    return { commit: { put }, report: addressesOf(put) };
  });
}

/** The objects stay on the host. Returns the address of each removed record. */
export function removeRecords(context: ActionContext, address?: string, provider?: string): Promise<string[]> {
  const command = ['state rm', address, provider && `--provider ${provider}`].filter(Boolean).join(' ');
  return editState(context, 'forget', command, (snapshot) => {
    const { commit, forgotten } = forgetting(snapshot, address, provider && normaliseAddress(provider));
    return { commit: { ...commit, undoLog: null }, report: addressesOf(forgotten) };
  });
}

/** Moves the records at or within an address. Returns one move for each address that changed. */
export async function moveRecords(context: ActionContext, typed: Move): Promise<Move[]> {
  const [from, to] = [normaliseAddress(typed.from), normaliseAddress(typed.to)];
  return editState(context, 'move', `state mv ${from} ${to}`, (snapshot) => {
    const addresses = new Set(addressesOf(recordsWithin(snapshot, from)));
    const moves = [...addresses].map((address) => ({ from: address, to: to + address.slice(from.length) }));
    return { commit: { put: move(snapshot.objects, from, to), undoLog: null }, report: moves };
  });
}
