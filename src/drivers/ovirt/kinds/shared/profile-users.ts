/** What the interfaces that are connected to a vNIC profile mean for its delete and its edits. */

import type { CheckContext } from '../../../../sdk/index.ts';
import { shortList } from '../../../../toolkit/checks.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';
import { nicsAddedByHand } from '../vm/extras.ts';
import type { VmSpec } from '../vm/schema.ts';
import { staysKept } from './trash.ts';
import { ownersOf, refuseIfUsedByOthers } from './users.ts';

type Context = Omit<CheckContext<OvirtClient, unknown>, 'spec' | 'changed'>;

/** An interface that was added by hand to a VM of ours counts too, because nothing would connect it again. */
export async function checkProfilesAreFree(context: Context, what: string, ids: readonly string[]): Promise<void> {
  const isConnected = (nic: Entity) => ids.includes(nic.link('vnic_profile') ?? '');
  const vms = await ownersOf(context, 'vms', 'nics', isConnected);
  refuseIfUsedByOthers(context, what, [...vms, ...(await usersOfProfiles(context, 'templates', ids))]);
  for (const { name } of vms.filter((vm) => staysKept(context, vm)))
    context.refuse({
      path: [],
      message: `the ${what} cannot be deleted while it is used by the kept VM ${name}`,
      remedy: 'Disconnect its interface in the engine, or run "vmctl trash empty".',
    });
  for (const vm of vms.filter(({ id }) => context.tracks('ovirt.vm', id) && !context.leaving.has(id))) {
    const specs: readonly unknown[] = recordOf(context, vm.id)?.formerSpecs ?? [];
    for (const { name, profile } of await nicsAddedByHand(context, vm, specs as VmSpec[])) {
      if (!ids.includes(profile?.$to ?? '')) continue;
      context.refuse({
        path: [],
        message: `the ${what} cannot be deleted while it is used by the interface ${name}, which was added to the VM ${vm.name} by hand`,
        remedy: 'Remove that interface, or add it to the interfaces of the VM and apply that first.',
      });
    }
  }
}

/** Leaves out those that the plan deletes. */
export async function usersOfProfiles(
  context: Context,
  owners: 'vms' | 'templates',
  ids: readonly string[],
  onlyPlugged = false,
): Promise<Entity[]> {
  const isOn = (nic: Entity) => ids.includes(nic.link('vnic_profile') ?? '') && (!onlyPlugged || nic.flag('plugged'));
  return (await ownersOf(context, owners, 'nics', isOn)).filter(({ id }) => !context.leaving.has(id));
}

export async function warnOfRunningVms(context: Context, field: string, ids: readonly string[]): Promise<void> {
  const names = (await usersOfProfiles(context, 'vms', ids, true)).flatMap(({ name, status }) =>
    status === 'down' ? [] : name,
  );
  if (names.length > 0)
    context.warn({
      path: [field],
      message: `the new ${field} reaches ${shortList(names)} only at the next run`,
      remedy: 'Restart each when that suits, or unplug its interface and plug it in again.',
    });
}
