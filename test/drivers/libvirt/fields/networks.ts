import { expect } from 'vitest';
import { inLab } from '../../../../fixtures/labs/libvirt/guests.ts';
import type { FieldSample } from '../../../support/field-conformance.ts';
import { all, defines, POWER, prints, without } from './checks.ts';

const shows = defines('net-dumpxml --inactive ID');

export const networks: FieldSample = {
  kind: 'libvirt.network',
  fields: { name: 'net', mode: 'isolated', addresses: ['10.8.0.0/24'] },
  power: POWER,
  stop: prints('net-destroy ID'),
  start: prints('net-start ID'),
  cases: [
    {
      title: 'DHCP and DNS',
      fields: {
        bridge: 'full0',
        mtu: 1400,
        autostart: false,
        dhcp_ranges: [{ start: '10.8.0.100', end: '10.8.0.150' }],
        reservations: [{ ip: '10.8.0.5', mac: '52:54:00:00:00:05', hostname: 'five' }],
        domain: 'lab.test',
        local_only: true,
        dns_hosts: [{ ip: '10.8.0.6', names: ['six', 'vi'] }],
        dns_forwarders: [{ address: '127.0.0.9', domain: 'other.test' }],
        dnsmasq_options: ['cname=www,six'],
        xml_patch: [
          { path: 'dns', add: "<txt name='k' value='v'/>" },
          { path: 'bridge', attributes: { delay: '2' } },
          { path: 'dns/host/hostname[2]', text: 'vi' },
          { path: 'mac', remove: true },
        ],
      },
      verify: all(
        prints('net-info ID', /Autostart: +no/),
        shows(
          /<bridge name='full0' stp='off' delay='2'/,
          /<mtu size='1400'/,
          /start='10.8.0.100' end='10.8.0.150'/,
          /name='five' ip='10.8.0.5'/,
          /<domain name='lab.test' localOnly='yes'/,
          /<hostname>vi</,
          /<forwarder domain='other.test' addr='127.0.0.9'/,
          /option value='cname=www,six'/,
          /<txt name='k'/,
        ),
      ),
      verifyRunning: async (lab) =>
        expect(await inLab(lab, 'ip', 'address', 'show', 'full0')).toMatch(/mtu 1400[\s\S]*10.8.0.1\/24/),
      verifyDropped: shows(without(/<mtu|10.8.0.100|five|<domain|<dns|cname|delay='2'/)),
    },
    {
      title: 'Routed, without DHCP',
      fields: { mode: 'route', forward_device: 'eth0', dhcp: false, host_addresses: ['10.8.0.254'] },
      verify: shows(/<forward dev='eth0' mode='route'/, /address='10.8.0.254'/, without(/<dhcp/)),
      verifyDropped: shows(/<dhcp/, /address='10.8.0.1'/, without(/<forward/)),
    },
    {
      title: 'Open, without DNS',
      fields: { mode: 'open', dns: false },
      verify: shows(/mode='open'/, /<dns enable='no'/),
      verifyDropped: shows(without(/<forward|<dns/)),
    },
    {
      title: 'NAT for IPv4 and IPv6',
      fields: { mode: 'nat', addresses: ['10.8.0.0/24', 'FD00:8::/64'] },
      verify: shows(/<nat ipv6='yes'/, /address='fd00:8::1' prefix='64'>\s*<dhcp/),
      verifyRunning: async (lab) =>
        expect(await inLab(lab, 'ip6tables', '-t', 'nat', '-S')).toMatch(/-s fd00:8::\/64 .*MASQUERADE/),
    },
    {
      title: 'Bridge mode',
      fields: { mode: 'bridge', bridge: 'br0', addresses: [] },
      verify: shows(/mode='bridge'\/>\s*<bridge name='br0'/),
      verifyRunning: prints('net-info ID', /Active: +yes/),
    },
  ],
};
