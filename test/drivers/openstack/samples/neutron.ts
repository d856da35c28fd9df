import { expect } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { type Seen, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { NETWORK, only, PORT } from '../support.ts';
import { type OpenStackSample, sdkChecks } from './sample.ts';

const networks = sdkChecks('network', 'network');
const subnets = sdkChecks('network', 'subnet');
const ports = sdkChecks('network', 'port');
const routers = sdkChecks('network', 'router');
const groups = sdkChecks('network', 'security_group');
const ips = sdkChecks('network', 'ip');
const netId = async (lab: RunningLab) => (await only(lab, 'network.networks', 'net')).id;

export const network: OpenStackSample = {
  kind: 'openstack.network',
  collections: ['network'],
  fields: { name: 'a & b?', description: 'mine', mtu: 1400 },
  verify: networks.has({
    name: 'a & b?',
    mtu: 1400,
    is_admin_state_up: true,
    description: expect.stringMatching(/^mine vmctl:1:/),
  }),
  edits: [
    {
      title: 'a new name, no description, disabled',
      fields: { name: 'c', description: null, enabled: false, port_security: false },
      action: 'update',
      impact: 'live',
      verify: networks.has({
        name: 'c',
        is_admin_state_up: false,
        is_port_security_enabled: false,
        description: expect.stringMatching(/^vmctl:1:/),
      }),
    },
  ],
  drift: networks.set({ name: 'other', description: '' }),
  vanish: networks.remove,
  namesake: networks.foreign(() => ({ name: 'a & b?' })),
};

export const subnet: OpenStackSample = {
  kind: 'openstack.subnet',
  collections: ['network', 'subnet'],
  needs: { net: NETWORK.net },
  fields: { name: 'sub', network: 'net', cidr: '10.1.0.7/24', dns_servers: ['10.0.0.2', '10.0.0.1'] },
  verify: subnets.has({
    cidr: '10.1.0.0/24',
    gateway_ip: '10.1.0.1',
    is_dhcp_enabled: true,
    dns_nameservers: ['10.0.0.2', '10.0.0.1'],
  }),
  edits: [
    {
      title: 'no gateway, no DHCP, a pool and a route',
      fields: {
        gateway: false,
        dhcp: false,
        dns_servers: null,
        allocation_pools: [{ start: '10.1.0.10', end: '10.1.0.20' }],
        routes: [{ destination: '10.9.0.0/16', nexthop: '10.1.0.2' }],
      },
      action: 'update',
      impact: 'live',
      verify: subnets.has({
        gateway_ip: null,
        is_dhcp_enabled: false,
        dns_nameservers: [],
        allocation_pools: [{ start: '10.1.0.10', end: '10.1.0.20' }],
        host_routes: [{ destination: '10.9.0.0/16', nexthop: '10.1.0.2' }],
      }),
    },
    {
      title: 'IPv6',
      fields: { cidr: 'FD00:0:0::1/64', ipv6_mode: 'slaac', dns_servers: ['FD00::53'] },
      action: 'replace',
      impact: 'live',
      verify: subnets.has({ cidr: 'fd00::/64', ip_version: 6, ipv6_address_mode: 'slaac' }),
    },
  ],
  drift: subnets.set({ dns_nameservers: ['10.0.0.1', '10.0.0.2'] }),
  vanish: subnets.remove,
  namesake: subnets.foreign(async (lab) => ({
    name: 'sub',
    network_id: await netId(lab),
    cidr: '10.7.0.0/24',
    ip_version: 4,
  })),
};

export const port: OpenStackSample = {
  kind: 'openstack.port',
  collections: ['port'],
  needs: { ...NETWORK, web: { kind: 'openstack.security_group', name: 'web' } },
  fields: {
    name: 'port',
    network: '${{ net }}',
    fixed_ips: [{ subnet: 'sub', address: '10.1.0.5' }],
    mac: 'fa:16:3e:00:00:aa',
    security_groups: ['web'],
  },
  async verify(lab, id) {
    const web = await only(lab, 'network.security_groups', 'web');
    await ports.has({ fixed_ips: [{ ip_address: '10.1.0.5' }], security_group_ids: [web.id] })(lab, id);
  },
  edits: [
    {
      title: 'a second address and an address pair',
      fields: {
        fixed_ips: [{ subnet: 'sub', address: '10.1.0.5' }, { address: '10.1.0.6' }],
        allowed_address_pairs: [{ address: '10.233.0.0/18' }],
      },
      action: 'update',
      impact: 'live',
      verify: ports.has({
        fixed_ips: [{ ip_address: '10.1.0.5' }, { ip_address: '10.1.0.6' }],
        allowed_address_pairs: [{ ip_address: '10.233.0.0/18' }],
      }),
    },
    {
      title: 'no port security',
      fields: { port_security: false, security_groups: null },
      action: 'update',
      impact: 'live',
      verify: ports.has({ is_port_security_enabled: false, security_group_ids: [] }),
    },
    {
      title: 'a MAC',
      fields: { mac: 'FA:16:3E:00:00:AB' },
      action: 'replace',
      impact: 'live',
      verify: ports.has({ mac_address: 'fa:16:3e:00:00:ab' }),
    },
  ],
  drift: ports.set({ security_groups: [], fixed_ips: [] }),
  vanish: ports.remove,
  namesake: ports.foreign(async (lab) => ({ name: 'port', network_id: await netId(lab), fixed_ips: [] })),
};

const interfacesOf = (lab: RunningLab, id: string) => sdk<Seen[]>(lab, 'network.ports', { device_id: id });
const joins = (address: string, fields: object) => async (lab: RunningLab, id: string) => {
  expect(await interfacesOf(lab, id)).toMatchObject([{ fixed_ips: [{ ip_address: address }] }]);
  await routers.has(fields)(lab, id);
};

async function unjoin(lab: RunningLab, id: string) {
  for (const { id: port_id } of await interfacesOf(lab, id))
    await sdk(lab, 'network.remove_interface_from_router', id, { port_id });
}

export const router: OpenStackSample = {
  kind: 'openstack.router',
  collections: ['router', 'port'],
  needs: { ...NETWORK, other: { ...NETWORK.sub, name: 'other', cidr: '10.2.0.0/24' } },
  fields: { name: 'router', subnets: ['sub'] },
  verify: joins('10.1.0.1', { external_gateway_info: null }),
  edits: [
    {
      title: 'another subnet, a gateway and a route',
      fields: {
        subnets: ['other'],
        external_network: 'public',
        routes: [{ destination: '10.9.0.0/16', nexthop: '10.2.0.9' }],
      },
      action: 'update',
      impact: 'live',
      verify: joins('10.2.0.1', {
        external_gateway_info: { network_id: expect.any(String) },
        routes: [{ nexthop: '10.2.0.9' }],
      }),
    },
  ],
  drift: unjoin,
  vanish: (lab, id) => unjoin(lab, id).then(() => routers.remove(lab, id)),
  namesake: routers.foreign(() => ({ name: 'router' })),
};

const allows =
  (...lines: string[]) =>
  async (lab: RunningLab, id: string) => {
    const rules = (await sdk(lab, 'network.get_security_group', id)).security_group_rules as Seen[];
    const words = (rule: Seen) => [
      rule.direction,
      rule.ethertype,
      rule.protocol,
      rule.port_range_min,
      rule.port_range_max,
      rule.remote_ip_prefix,
      rule.remote_group_id === id ? 'self' : null,
    ];
    expect(
      rules
        .map((rule) =>
          words(rule)
            .filter((word) => word !== null)
            .join(' '),
        )
        .sort(),
    ).toEqual(lines.toSorted());
  };

export const securityGroup: OpenStackSample = {
  kind: 'openstack.security_group',
  collections: ['security_group'],
  fields: {
    name: 'web',
    rules: [
      { protocol: 'TCP', ports: 22, remote_prefix: '10.0.0.9', description: 'ssh' },
      { protocol: 17, ports: '1-65535', remote_prefix: '0.0.0.0/0', ethertype: 'ipv4' },
      { protocol: 'icmp', icmp_type: 128, remote_prefix: 'FD00::5/8' },
      { remote_group: 'web' },
    ],
  },
  verify: allows(
    'egress IPv4',
    'egress IPv6',
    'ingress IPv4 tcp 22 22 10.0.0.9/32',
    'ingress IPv4 udp',
    'ingress IPv6 ipv6-icmp 128 fd00::/8',
    'ingress IPv4 self',
  ),
  edits: [
    {
      title: 'other rules, without the default egress',
      fields: {
        default_egress: false,
        rules: [
          { protocol: 6, ports: 22, remote_prefix: '10.0.0.9/32' },
          { direction: 'egress', protocol: 'tcp', ports: '80-443' },
        ],
      },
      action: 'update',
      impact: 'live',
      verify: allows('ingress IPv4 tcp 22 22 10.0.0.9/32', 'egress IPv4 tcp 80 443'),
    },
  ],
  drift: (lab, id) => sdk(lab, 'network.create_security_group_rule', { security_group_id: id, direction: 'ingress' }),
  vanish: groups.remove,
  namesake: groups.foreign(() => ({ name: 'web' })),
};

export const floatingIp: OpenStackSample = {
  kind: 'openstack.floating_ip',
  collections: ['floating_ip'],
  needs: {
    ...NETWORK,
    router: { kind: 'openstack.router', name: 'router', external_network: 'public', subnets: ['sub'] },
    port: { ...PORT, fixed_ips: [{ address: '10.1.0.5' }] },
  },
  fields: { network: 'public', port: '${{ port }}' },
  verify: ips.has({ fixed_ip_address: '10.1.0.5', floating_ip_address: expect.stringMatching(/^203\.0\.113\./) }),
  edits: [
    { title: 'unbound', fields: { port: null }, action: 'update', impact: 'live', verify: ips.has({ port_id: null }) },
  ],
  drift: ips.set({ port_id: null }),
  vanish: ips.remove,
  irreplaceable: ['sub', 'router'],
};
