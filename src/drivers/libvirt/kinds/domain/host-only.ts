/** Finds the libvirt network, if any, outside which a guest's address means nothing. */
import ipaddr from 'ipaddr.js';
import { type HostOnlyNetwork, nameOf } from '../../../../sdk/index.ts';
import { inSubnet } from '../../../../util/cidr.ts';
import { attributeAt, type Element, find, findAll } from '../../../../util/xml.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { networks } from '../../api/rpc/procedures.ts';
import { readLiveNetwork } from '../network/entries.ts';
import { subnetOf } from '../network/subnets.ts';
import { findByNameOrUuid, type Host, listing } from '../shared/lookup.ts';
import type { Interface } from './schema.ts';

const THROUGH_SSH = 'Or connect to libvirt with a qemu+ssh:// URI, and vmctl goes through the host.';

/** An interface may also join a libvirt network by the name of its bridge. */
async function networkJoinedBy(host: Host, { network, bridge }: Interface): Promise<Element | undefined> {
  const named = network && (await findByNameOrUuid(host, networks, nameOf(network)));
  const handles = named ? [named] : bridge ? (await listing(host, networks)).all : [];
  const all = await Promise.all(handles.map((handle) => unlessMissing(readLiveNetwork(host, handle))));
  return all.find((xml) => named || attributeAt(xml, 'bridge', 'name') === bridge);
}

/** Undefined if the address is bridged or routed to the outside. A NAT network routes public IPv6 by default. */
function isolationOf(network: Element, address: string): string | undefined {
  const forward = find(network, 'forward');
  if (!forward) return 'isolated';
  const isRouted =
    address.includes(':') &&
    ipaddr.parse(address).range() === 'unicast' &&
    attributeAt(forward, 'nat', 'ipv6') !== 'yes';
  return (forward.attributes.mode ?? 'nat') === 'nat' && !isRouted ? 'NAT' : undefined;
}

export async function hostOnlyNetworkOf(
  host: Host,
  nics: readonly Interface[],
  address: string,
  mac: string | undefined,
): Promise<HostOnlyNetwork | undefined> {
  for (const nic of nics) {
    const isOwn = mac !== undefined && mac.toLowerCase() === nic.mac;
    if (isOwn && nic.user) return { label: "the guest's own user-mode network", hasDevice: async () => false };
    const network = await networkJoinedBy(host, nic);
    const isolation = network && isolationOf(network, address);
    const own = findAll(network, 'ip').find((ip) => {
      const subnet = subnetOf(ip);
      return subnet && inSubnet(subnet, address);
    });
    if (!isolation || !(own || isOwn)) continue;
    const bridgeMac = attributeAt(network, 'mac', 'address')?.toLowerCase();
    return {
      label: `the ${isolation} network "${find(network, 'name')?.text}" of its host`,
      gateway: own?.attributes.address,
      remedy: host.client.tunnel ? 'Or remove ssh.direct, and vmctl goes through the host.' : THROUGH_SSH,
      hasDevice: async (macs) => macs.some((one) => one === bridgeMac),
    };
  }
  return undefined;
}
