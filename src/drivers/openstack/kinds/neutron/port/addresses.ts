import type { Reference } from '../../../../../sdk/index.ts';
import { pairBy } from '../../../../../toolkit/matching.ts';
import { standardAddress } from '../../../../../util/cidr.ts';
import { fetchExisting, get, type Host, list, put } from '../../../api/collection.ts';
import { idOf, referenceFor, refersToSame } from '../../shared/references.ts';
import { isAutomatic, type Port, ports, subnets } from '../collections.ts';

export interface FixedIp {
  subnet?: Reference;
  address?: string;
}

export async function observedAddresses(host: Host, port: Port): Promise<Required<FixedIp>[]> {
  return Promise.all(
    port.fixed_ips.map(async ({ subnet_id, ip_address }) => ({
      subnet: await referenceFor(host, subnets, subnet_id),
      address: standardAddress(ip_address) ?? ip_address,
    })),
  );
}

/** Pairs each entry of `fixed_ips` with an address of the port. Entries that name an address are matched first. */
export function pairAddresses(written: readonly FixedIp[], shown: readonly Required<FixedIp>[]) {
  const onSubnet = ({ subnet }: FixedIp, one: Required<FixedIp>) => !subnet || refersToSame(subnet, one.subnet);
  return pairBy((entry) => entry, written, shown, [
    (entry, one) => entry.address === one.address && onSubnet(entry, one),
    (entry, one) => !entry.address && onSubnet(entry, one),
  ]);
}

/**
 * Returns the addresses that no spec accounts for, other than those that Neutron derives from the MAC. Without
 * `fixed_ips` the cloud chooses, so none counts as added.
 */
export async function addressesAddedByHand(host: Host, port: Port, specs: readonly { fixed_ips?: FixedIp[] }[]) {
  if (!specs.every(({ fixed_ips }) => fixed_ips?.length)) return [];
  const shown = await observedAddresses(host, port);
  const declared = specs.flatMap(({ fixed_ips = [] }) => [...pairAddresses(fixed_ips, shown).values()]);
  const added: Required<FixedIp>[] = [];
  for (const one of shown.filter((address) => !declared.includes(address)))
    if (!isAutomatic(await get(host, subnets, one.subnet.$to))) added.push(one);
  return added;
}

/** Returns the `fixed_ips` of a request. An entry that matches an address of the port keeps that address. */
export function requestedAddresses(host: Host, written: readonly FixedIp[], shown: readonly Required<FixedIp>[] = []) {
  const pairs = pairAddresses(written, shown);
  return Promise.all(
    written.map(async (entry) => ({
      subnet_id: pairs.get(entry)?.subnet.$to ?? (entry.subnet && (await idOf(host, subnets, entry.subnet))),
      ip_address: pairs.get(entry)?.address ?? entry.address,
    })),
  );
}

/** Assigns one address of each IP version to a port that was made before its subnets, and so has none. */
export async function giveAddress(host: Host, id: string): Promise<void> {
  const port = await fetchExisting(host, ports, id);
  if (port.fixed_ips.length > 0) return;
  const candidates = await list(host, subnets, { network_id: port.network_id });
  const chosen = [4, 6].flatMap((family) => candidates.find(({ ip_version }) => ip_version === family) ?? []);
  if (chosen.length > 0) await put(host, ports, id, { fixed_ips: chosen.map((subnet) => ({ subnet_id: subnet.id })) });
}
