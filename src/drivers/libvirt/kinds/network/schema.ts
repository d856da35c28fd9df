import * as z from 'zod';
import { ipAddress, reject, textLike } from '../../../../sdk/index.ts';
import { parseSubnet } from '../../../../util/cidr.ts';
import { definitionName, dnsName, linkName, macAddress } from '../shared/fields.ts';
import { xmlPatch } from '../shared/xml/patch.ts';

/** It is kept as written, so that `expand` can warn of host bits before it drops them. */
const subnet = z
  .string()
  .transform((text, context) =>
    parseSubnet(text) ? text : reject(context, 'is not a subnet', 'Write it like 10.10.0.0/24.'),
  );

const rangeSchema = z.strictObject({
  start: ipAddress.describe('The first address.'),
  end: ipAddress.describe('The last address.'),
});

const reservationSchema = z.strictObject({
  ip: ipAddress.describe('The address. It identifies the reservation.'),
  mac: macAddress.optional().describe('Whose it is. IPv4 only.'),
  hostname: dnsName.optional().describe('Its name in DNS. Without mac, it goes to the guest that asks by this name.'),
});

const hostSchema = z.strictObject({
  ip: ipAddress.describe('The address. It identifies the record.'),
  names: z.array(dnsName).min(1).describe('The names that resolve to it.'),
});

const forwarderSchema = z.strictObject({
  address: ipAddress.optional().describe('The server to ask. Without it, the domain is answered locally.'),
  domain: dnsName.optional().describe('Only for names in this domain.'),
});

export const schema = z.strictObject({
  name: definitionName.describe('Its name on the host.'),
  mode: z
    .enum(['nat', 'route', 'open', 'isolated', 'bridge'])
    .default('nat')
    .describe('How guests reach the outside. open is route with no firewall rules; bridge joins a bridge of the host.'),
  bridge: linkName.optional().describe('The bridge to join in bridge mode. Otherwise a name for its own bridge.'),
  forward_device: linkName.optional().describe('Limits nat or route to this device of the host.'),
  addresses: z.array(subnet).default([]).describe('Its IPv4 and IPv6 subnets.'),
  host_addresses: z
    .array(ipAddress)
    .optional()
    .describe("The host's address in a subnet, which is its guests' gateway. Defaults to the first one of each."),
  mtu: z.int().min(68).max(65_535).optional().describe('Defaults to 1500.'),
  dhcp: z.boolean().default(true).describe('Whether guests are given addresses, from the first subnet of each family.'),
  dhcp_ranges: z.array(rangeSchema).optional().describe('What DHCP hands out. Defaults to the rest of the subnet.'),
  reservations: z
    .array(reservationSchema)
    .optional()
    .describe("Fixed addresses for guests that are declared elsewhere. A domain's own go in its interface's ip."),
  dns: z.boolean().optional().describe('Whether the host answers DNS queries on it. Defaults to true.'),
  domain: dnsName.optional().describe("The DNS domain of its guests' names."),
  local_only: z.boolean().optional().describe('Names in its domain are never forwarded.'),
  dns_hosts: z.array(hostSchema).optional().describe('Extra DNS records.'),
  dns_forwarders: z
    .array(forwarderSchema)
    .optional()
    .describe("Where other queries go. Defaults to the host's servers."),
  dnsmasq_options: z
    .array(textLike(/^[^\p{Cc}]+$/u, 'Write one line of dnsmasq.conf, such as cname=www,web.'))
    .optional()
    .describe("Extra lines for dnsmasq's configuration."),
  running: z.boolean().default(true).describe('Whether it is active.'),
  autostart: z.boolean().default(true).describe('Whether it starts with the host.'),
  xml_patch: xmlPatch,
});

export type NetworkSpec = z.output<typeof schema>;
