/** Writes an existing network as manifest fields. What no field can say is left out, and stays as it is on the host. */
import type { AdoptionCapability, Observation } from '../../../../sdk/index.ts';
import { inSubnet, overlap } from '../../../../util/cidr.ts';
import { findAll } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { networks } from '../../api/rpc/procedures.ts';
import { type Host, listing } from '../shared/lookup.ts';
import { LIST_ACTIVE, readNetwork } from './entries.ts';
import { type NetworkSpec, schema } from './schema.ts';
import { servedSubnets, subnetOf, subnetsOf } from './subnets.ts';
import type { NetworkNotes } from './update.ts';

type Values = Observation<NetworkSpec>['values'];

/** A manifest cannot hold two networks that overlap. The active one wins, and then the first by name. */
async function rivalOf(host: Host, { id, values }: Observation<NetworkSpec>): Promise<string | undefined> {
  const [{ all }, active] = await Promise.all([listing(host, networks), listing(host, networks, LIST_ACTIVE)]);
  const ours = subnetsOf({ addresses: values.addresses ?? [] });
  for (const other of values.running ? [] : all) {
    if (other.uuid === id || (!active.byUuid.has(other.uuid) && other.name > String(values.name))) continue;
    const theirs = findAll(await unlessMissing(readNetwork(host, other)), 'ip').flatMap((ip) => subnetOf(ip) ?? []);
    if (theirs.some((subnet) => ours.some((one) => overlap(one, subnet)))) return other.name;
  }
  return undefined;
}

function unsupported({ name, mode, bridge, addresses }: Values): string | undefined {
  if (!schema.shape.name.safeParse(name).success) return 'its name is not valid in a manifest';
  if (!schema.shape.mode.safeParse(mode).success) return `vmctl has no ${mode} mode`;
  if (mode === 'bridge' && !bridge) return 'vmctl has no macvtap networks';
  const isTiny = subnetsOf({ addresses: addresses ?? [] }).some(({ first, last }) => last - first < 3n);
  return isTiny ? 'one of its subnets has no room for a guest' : undefined;
}

function fieldsOf(values: Values): Values {
  const { mode, bridge, dns, domain, local_only, forward_device, dhcp_ranges, reservations } = values;
  // DHCP is served on the first subnet of each family, so those that have it go first.
  const used = [...(dhcp_ranges ?? []).map(({ start }) => start), ...(reservations ?? []).map(({ ip }) => ip)];
  const isUsed = (text: string) => subnetsOf({ addresses: [text] }).some((one) => used.some((ip) => inSubnet(one, ip)));
  const addresses = (values.addresses ?? []).toSorted((a, b) => Number(isUsed(b)) - Number(isUsed(a)));
  const isServed = (ip: string) => servedSubnets({ addresses }).some((subnet) => inSubnet(subnet, ip));
  const { name, dhcp, mtu, running, autostart } = values;
  const link = { name, mode, addresses, dhcp, bridge: bridge?.startsWith('vm-') && mode !== 'bridge' ? null : bridge };
  if (addresses.length === 0) return { ...link, mtu: mode === 'bridge' ? null : mtu, running, autostart };
  const isValid = (field: 'reservations' | 'dns_hosts') => (item: unknown) =>
    schema.shape[field].safeParse([item]).success;
  return {
    ...values,
    ...link,
    forward_device: mode === 'nat' || mode === 'route' ? forward_device : null,
    reservations: reservations
      ?.filter(isValid('reservations'))
      .filter(({ ip, mac, hostname }) => isServed(ip) && (mac ?? hostname))
      .filter(({ ip }) => reservations.filter((other) => other.ip === ip).length === 1),
    dns: dns ? null : dns,
    dns_hosts: values.dns_hosts?.filter(isValid('dns_hosts')),
    local_only: (local_only && schema.shape.domain.safeParse(domain).success) || null,
  };
}

export const adoption: AdoptionCapability<LibvirtClient, NetworkSpec, NetworkNotes> = {
  async declare(host, found) {
    const rival = await rivalOf(host, found);
    const why = unsupported(found.values) ?? (rival && `its subnet overlaps that of "${rival}"`);
    if (why) {
      host.notice(`The network "${found.values.name}" is left out: ${why}. Domains can still join it by name.`);
      return undefined;
    }
    const isValid = ([field, value]: [string, unknown]) =>
      schema.shape[field as keyof NetworkSpec].safeParse(value).success;
    return { fields: Object.fromEntries(Object.entries(fieldsOf(found.values)).filter(isValid)) };
  },
};
