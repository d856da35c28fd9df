import type { Tracked } from '../../../../../sdk/index.ts';
import { type Reference, referenceTo } from '../../../../../sdk/index.ts';
import { findByNameOrId, get, type Host } from '../../../api/collection.ts';
import { addressAttributes } from '../../shared/addresses.ts';
import { descriptionText } from '../../shared/description.ts';
import type { Observed } from '../../shared/observation.ts';
import { referenceFor, referencesTo } from '../../shared/references.ts';
import { floatingIps, networks, type Port, securityGroups } from '../collections.ts';
import { observedAddresses, pairAddresses } from './addresses.ts';
import type { Spec } from './schema.ts';

export async function boundFloatingIp(host: Host, portId: string, written: Reference | undefined) {
  return written && (await findByNameOrId(host, floatingIps, written.$to)).find(({ port_id }) => port_id === portId);
}

/** A port without an address counts as drift only if its network could assign one now. */
async function hasAddress(host: Host, port: Port, wanted: boolean | undefined): Promise<boolean> {
  if (port.fixed_ips.length > 0) return true;
  if (!wanted) return false;
  return port.ip_allocation === 'deferred' || (await get(host, networks, port.network_id))?.subnets.length === 0;
}

export async function read(host: Host, item: Port, object?: Tracked<Spec>): Promise<Observed<Spec>> {
  const shown = await observedAddresses(host, item);
  // Neutron may add SLAAC addresses to those that were asked for, so the port counts as having the list that it fits.
  const [written] = (object?.formerSpecs ?? [])
    .map(({ fixed_ips = [] }) => fixed_ips)
    .filter((list) => list.length > 0 && pairAddresses(list, shown).size === list.length)
    .sort((a, b) => b.length - a.length);
  const floating = await boundFloatingIp(host, item.id, object?.spec.floating_ip);
  const statesMac = (address: string) =>
    object?.spec.allowed_address_pairs?.some((pair) => pair.address === address && pair.mac);
  return {
    values: {
      name: item.name || null,
      description: descriptionText(item.description),
      enabled: item.admin_state_up,
      network: await referenceFor(host, networks, item.network_id),
      fixed_ips: written ?? shown,
      has_address: object && (await hasAddress(host, item, object.spec.has_address)),
      mac: item.mac_address,
      port_security: item.port_security_enabled,
      security_groups: await referencesTo(host, securityGroups, item.security_groups),
      allowed_address_pairs: item.allowed_address_pairs.map(({ ip_address: address, mac_address }) =>
        mac_address === item.mac_address && !statesMac(address) ? { address } : { address, mac: mac_address },
      ),
      vnic_type: item['binding:vnic_type'],
      floating_ip: floating ? referenceTo(floating.id, floating.name) : null,
    },
    attributes: { ...addressAttributes(shown.map(({ address }) => address)), mac: item.mac_address },
  };
}
