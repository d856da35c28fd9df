/**
 * Decides whether this machine can reach an address on a host-only network by itself. If it cannot, a packet for that
 * address would leave by the default route, and whoever has the same private address out there could answer it.
 * Nothing here sends a packet.
 */

import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { networkInterfaces } from 'node:os';
import { promisify } from 'node:util';
import type { HostOnlyNetwork } from '../../../sdk/index.ts';
import { inSubnet, parseSubnet, standardAddress } from '../../../util/cidr.ts';
import { codeOf, UserError } from '../../../util/errors.ts';
import { NotYet } from './watch.ts';

/** An address must not be probed. Another of the guest's addresses may be. */
export class NoRoute extends UserError {}

/** The rows of a table in /proc/net, which describes the network namespace of this process. Only Linux has it. */
async function kernelTable(name: string): Promise<string[][]> {
  const text = await readFile(`/proc/net/${name}`, 'utf8').catch(() => '');
  return text.split('\n').map((line) => line.trim().split(/:? +|:$/));
}

function ownInterfaces() {
  return Object.entries(networkInterfaces()).flatMap(([name, addresses = []]) =>
    addresses.filter(({ internal }) => !internal).map((one) => ({ ...one, name })),
  );
}

/** The interfaces of this machine whose subnet holds the address. */
function interfacesToward(address: string) {
  return ownInterfaces().filter(({ cidr }) => {
    const subnet = parseSubnet(cidr ?? '');
    return subnet && inSubnet(subnet, address);
  });
}

/** Subnets and bridge names repeat from host to host, so this goes by MACs. */
async function isOnNetwork(network: HostOnlyNetwork, address: string): Promise<boolean> {
  const near = interfacesToward(address);
  const own = network.mayBeRouted && near.length === 0 ? ownInterfaces() : near;
  if (own.length === 0) return false;
  // The members of a cluster share the MAC of a bridge, so the guest's own device must be here too.
  if (await network.hasDevice([...new Set(own.map(({ mac }) => mac))]))
    return !network.device || (await kernelTable('dev')).some(([name]) => name === network.device);
  // This machine may be another guest on that network, whose gateway is then its neighbour.
  const gateways = (await kernelTable('arp')).flatMap(([ip, , , mac, , device]) =>
    mac && ip === network.gateway && near.some(({ name }) => name === device) ? [mac] : [],
  );
  return gateways.length > 0 && network.hasDevice(gateways);
}

/** A bridge has no carrier until a guest's port forwards, which takes seconds with STP. Node does not list it until then. */
async function isBridgeStarting(network: HostOnlyNetwork): Promise<boolean> {
  const listed = networkInterfaces();
  const idle = (await kernelTable('dev')).slice(2).flatMap(([name]) => (name && !(name in listed) ? name : []));
  const macOf = (name: string) => readFile(`/sys/class/net/${name}/address`, 'utf8').catch(() => '');
  const macs = (await Promise.all(idle.map(macOf))).map((mac) => mac.trim()).filter(Boolean);
  return macs.length > 0 && network.hasDevice(macs);
}

/** Whether a route other than the default one leads there. Undefined on a system without the ip program. */
async function hasOwnRoute(address: string): Promise<boolean | undefined> {
  const family = address.includes(':') ? '-6' : '-4';
  try {
    const { stdout } = await promisify(execFile)('ip', [family, 'route', 'show', 'table', 'all', 'match', address]);
    // VPNs override the default route with two halves, which have a prefix of 1.
    return /^[\da-f]*[.:][\da-f.:]*(?:\/(?![01] )\d+)? /m.test(stdout);
  } catch (error) {
    return codeOf(error) === 'ENOENT' ? undefined : false;
  }
}

/** `direct` is `ssh.direct`: the user's word that a route of this machine leads to that very network. */
async function whyNotReachable(
  network: HostOnlyNetwork,
  address: string,
  direct: boolean,
): Promise<string | undefined> {
  if (await isOnNetwork(network, address)) return undefined;
  const near = interfacesToward(address);
  const gateway = network.gateway && standardAddress(network.gateway);
  const [other] = direct ? near.filter((one) => standardAddress(one.address) === gateway) : near;
  if (other) return `this machine's ${other.name} has the same subnet, but is not known to be that network`;
  if (network.mayBeRouted && (direct || (await hasOwnRoute(address)))) return undefined;
  if (!direct) return 'this machine is not on that network';
  return (await hasOwnRoute(address)) === false ? 'this machine has no route to that network' : undefined;
}

function refusal(network: HostOnlyNetwork, address: string, why: string, remedy: string): NoRoute {
  return new NoRoute(`${address} exists only on ${network.label}, and ${why}, so nothing was sent to it`, remedy);
}

/** Throws unless a connection from this machine would reach the guest: `NoRoute` if waiting would not help. */
export async function checkDirectRoute(network: HostOnlyNetwork, address: string, direct: boolean): Promise<void> {
  const why = await whyNotReachable(network, address, direct);
  if (why === undefined) return;
  if (await isBridgeStarting(network)) throw new NotYet(`the bridge of ${network.label} has no carrier yet`);
  const remedies = [
    'Set ssh.bastion to a machine on that network.',
    network.remedy,
    network.mayBeRouted
      ? 'If a router or a VPN leads there, set ssh.direct.'
      : 'If you route to that network, give this machine a route for its subnet, and set ssh.direct.',
  ];
  throw refusal(network, address, why, remedies.filter(Boolean).join(' '));
}

/** Throws `NoRoute` unless a connection from the hypervisor would reach the guest. */
export function checkHostRoute(network: HostOnlyNetwork, address: string): void {
  if (network.gateway !== undefined) return;
  const remedy = "Set ssh.bastion to a machine on that network, or ssh.host to the guest's address on another.";
  throw refusal(network, address, 'the host has no address in its subnet', remedy);
}
