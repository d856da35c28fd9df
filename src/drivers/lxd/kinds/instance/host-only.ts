/** Finds the managed network, if any, outside which an instance's address means nothing. */
import * as z from 'zod';
import type { HostOnlyNetwork } from '../../../../sdk/index.ts';
import { familyOf } from '../../../../toolkit/machine/addresses.ts';
import { inSubnet, parseSubnet } from '../../../../util/cidr.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { isRefusal } from '../../api/errors.ts';
import { below, type Route } from '../../api/route.ts';
import { configReply } from '../shared/config.ts';
import { memberOf } from '../shared/entity.ts';
import { type Host, isTrue } from '../shared/scope.ts';
import { instanceSchema, interfacesOf } from './read.ts';

const networkSchema = z.object({ type: z.string(), managed: z.boolean().default(false), config: configReply });
const linkSchema = z.object({ hwaddr: z.string().default('') });
const WITHOUT_NETWORK = 'Or use wait_for.command with no ssh block, which goes through the server.';

export async function hostOnlyNetworkOf(
  { client }: Host,
  instanceRoute: Route,
  address: string,
  mac: string | undefined,
): Promise<HostOnlyNetwork | undefined> {
  // Read anew, since a reboot renames the host's end of each NIC.
  const instance = await client.get(instanceRoute, instanceSchema);
  const { project } = instanceRoute;
  const family = familyOf(address);
  for (const nic of interfacesOf(instance)) {
    const device = instance.expanded_devices[nic.name];
    const name = device?.network ?? device?.parent;
    if (!name) continue;
    const route = { path: ['networks', name], project, target: memberOf(instance) };
    // A client that is confined to a project may not be allowed to read the network.
    const network = await tolerating(isRefusal, client.get(route, networkSchema));
    if (!network?.managed || !['bridge', 'ovn'].includes(network.type)) continue;
    const { config } = network;
    const subnet = parseSubnet(config[`${family}.address`] ?? '');
    const isInside = subnet && inSubnet(subnet, address);
    if (!isInside && (mac === undefined || mac.toLowerCase() !== nic.mac?.toLowerCase())) continue;
    return {
      label: `the managed network "${name}" of its server`,
      gateway: isInside ? config[`${family}.address`]?.split('/')[0] : undefined,
      mayBeRouted: !isInside || !isTrue(config[`${family}.nat`]),
      device: instance.expanded_config[`volatile.${nic.name}.host_name`],
      remedy: WITHOUT_NETWORK,
      async hasDevice(macs) {
        const link = await tolerating(isRefusal, client.get(below(route, 'state'), linkSchema));
        return macs.some((one) => one === link?.hwaddr.toLowerCase());
      },
    };
  }
  return undefined;
}
