/** Warns at plan of what a server will hold in the trash, or lack when it comes back. */
import { standardAddress } from '../../../../../util/cidr.ts';
import { listAll } from '../../../api/collection.ts';
import type { Port } from '../../neutron/collections.ts';
import { portsOn } from '../../neutron/devices.ts';
import { type Server, serverGroups } from '../collections.ts';
import type { ServerCheck } from './contexts.ts';

/** A kept server stays in its group, and Nova has no call to take it out. */
export async function checkKeep(context: ServerCheck, { id }: Server): Promise<void> {
  const group = (await listAll(context, serverGroups)).find(({ members }) => members.includes(id));
  if (group?.policy !== 'anti-affinity' || context.leaving.has(group.id)) return;
  context.warn({
    path: [],
    message: `in the trash it stays in the anti-affinity group ${group.name}, so its host takes no other member`,
    remedy: 'If no other host is free, a new member fails to build until "vmctl trash empty" has deleted this one.',
  });
}

/** The plan takes a restored server to have its former addresses. */
async function checkFormerAddresses(context: ServerCheck, server: Server): Promise<void> {
  const isOthers = ({ id, device_id }: Port) =>
    device_id !== server.id && ![id, device_id].some((one) => context.leaving.has(one));
  for (const { network, addresses, mac } of context.object?.notes.ports ?? []) {
    const others = (network ? await portsOn(context, network.$to) : []).filter(
      (port) => port.mac_address !== mac && isOthers(port),
    );
    const held = others.flatMap(({ fixed_ips }) => fixed_ips.map(({ ip_address }) => standardAddress(ip_address)));
    for (const address of addresses.filter((one) => held.includes(one)))
      context.warn({
        path: ['interfaces'],
        message: `its former address ${address} has been taken, so it comes back with another`,
        remedy: 'Free it first. Otherwise apply again afterwards, to update whatever reads its address.',
      });
  }
}

async function checkGroup(context: ServerCheck, { id }: Server): Promise<void> {
  if (!context.spec.server_group || (await listAll(context, serverGroups)).some(({ members }) => members.includes(id)))
    return;
  context.warn({
    path: ['server_group'],
    message:
      'it comes back outside its group, which was deleted: Nova adds a server to a group only when it creates it',
    remedy: 'It stays on its host, but the policy no longer counts it. To have it in the group, replace it.',
  });
}

export async function checkRestore(context: ServerCheck, server: Server): Promise<void> {
  await checkFormerAddresses(context, server);
  await checkGroup(context, server);
}
