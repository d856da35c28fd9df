import { expect, test } from 'vitest';
import { newProject } from '../../support/lab.ts';

const net = { addresses: ['10.1.0.0/24'] };
const FAULTS: [kind: string, fields: object, words: string][] = [
  ['domain', { memory: '2GiB', max_memory: '1GiB' }, 'memory is more than max_memory'],
  ['domain', { vcpus: 3, cpu: { cores: 2 } }, 'must come to vcpus, which is 3'],
  ['domain', { firmware: 'bios', secure_boot: true }, 'need UEFI'],
  ['domain', { cmdline: 'quiet' }, 'cmdline needs kernel'],
  ['domain', { disks: [{ size: '1GiB', wwn: '5000c50015ea71ad' }] }, 'only a SCSI or IDE disk has a WWN'],
  ['domain', { disks: [{ path: '/a', size: '1GiB' }] }, 'size cannot be used with path'],
  ['domain', { interfaces: [{ bridge: 'br0', user: true }] }, 'exactly one of network, bridge, macvtap and user'],
  ['domain', { interfaces: [{ network: 'n', hostname: 'a' }] }, 'hostname needs a network and a fixed ip'],
  ['domain', { interfaces: [{ bridge: 'br0' }], agent: false, wait_for: 'ip' }, 'only the guest agent can tell'],
  ['domain', { xml_patch: [{ path: 'devices', add: '<a>' }] }, 'is not well-formed XML'],
  ['domain', { xml_patch: [{ path: 'uuid', text: 'x' }] }, '"uuid" cannot be patched'],
  ['domain', { cloud_init: {}, combustion: 'true' }, 'cloud_init and combustion cannot be used together'],
  ['network', { mode: 'bridge' }, 'bridge mode needs a bridge'],
  ['network', { ...net, dhcp_ranges: [{ start: '10.2.0.1', end: '10.2.0.9' }] }, 'this range is outside the subnet'],
  ['network', { ...net, reservations: [{ ip: '10.1.0.5' }] }, 'needs a mac or a hostname'],
  ['pool', { type: 'netfs' }, 'needs server and export'],
  ['volume', { base: 'a', clone: 'b' }, 'base and clone cannot be used together'],
];

test('fields that do not go together are refused without a host', async () => {
  const resources = FAULTS.map(([kind, fields], at) => [
    `r${at}`,
    { kind: `libvirt.${kind}`, name: `r${at}`, ...fields },
  ]);
  const { status, stderr } = await newProject()
    .write({ resources: Object.fromEntries(resources) })
    .run('validate');
  expect(status).toBe(1);
  for (const [, , words] of FAULTS) expect(stderr).toContain(words);
});

test('two volumes with one name in one pool are refused without a host', async () => {
  const volume = { kind: 'libvirt.volume', name: 'data', size: '1GiB' };
  const { status, stderr } = await newProject()
    .write({ resources: { one: volume, two: { ...volume } } })
    .run('validate');
  expect([status, stderr]).toEqual([1, expect.stringMatching(/volume name.*default\/data/)]);
});

const UNSAFE: typeof FAULTS = [
  ['domain', { name: '..' }, 'A name cannot be empty, "." or ".."'],
  ['network', { name: '.', mode: 'isolated' }, 'A name cannot be empty, "." or ".."'],
  ['pool', { name: '..' }, 'A name cannot be empty, "." or ".."'],
  ['volume', { name: '..', size: '1MiB' }, 'A name cannot be empty, "." or ".."'],
  ['pool', { type: 'logical', volume_group: '..' }, 'Write the name that vgs shows'],
  ['domain', { interfaces: [{ bridge: '..' }] }, 'Write the name of a network device'],
  ['domain', { name: 'é'.repeat(124) }, 'Use at most 247 bytes'],
  ['pool', { path: '/a\rb' }, 'Write an absolute path on the host'],
  ['pool', { type: 'netfs', server: 'a\x1b', export: '/a' }, 'with no control character'],
  ['domain', { cpu: { features: { 'vmx\b': 'require' } } }, 'Write the name of a CPU flag'],
  ['domain', { description: 'a\x1b[0m' }, 'holds a control character'],
  ['domain', { kernel: '/k', cmdline: 'a\0' }, 'holds a control character'],
  ['network', { mode: 'isolated', xml_patch: [{ path: 'a', attributes: { b: '\b' } }] }, 'holds a control character'],
];

test('text that is unsafe in a path or in XML is refused', async () => {
  const resources = UNSAFE.map(([kind, fields], at) => [
    `r${at}`,
    { kind: `libvirt.${kind}`, name: `r${at}`, ...fields },
  ]);
  const { stderr } = await newProject()
    .write({ resources: Object.fromEntries(resources) })
    .run('validate');
  const errors = stderr.split(/^error: /m).slice(1);
  expect(errors).toEqual(UNSAFE.map(([, , words]) => expect.stringContaining(words)));
});
