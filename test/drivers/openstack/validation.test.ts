import { expect, test } from 'vitest';
import { newProject } from '../../support/lab.ts';
import { NETWORK, PORT, SERVER, VOLUME } from './support.ts';

const group = (...rules: object[]) => ({ kind: 'openstack.security_group', name: 'group', rules });

const MISTAKES: [object, string][] = [
  [{ ...SERVER, flavor: null }, 'needs either flavor, or vcpus and memory'],
  [{ ...SERVER, boot_volume: { volume: 'x' } }, 'needs either image or boot_volume'],
  [{ ...SERVER, image: null, boot_volume: { image: 'x' } }, 'needs either image and size, or volume alone'],
  [{ ...SERVER, interfaces: [{}] }, 'needs either port or network'],
  [{ ...SERVER, interfaces: [{ port: 'x' }], security_groups: ['y'] }, 'would apply to no interface'],
  [{ ...SERVER, cloud_init: { network_config: { version: 2 } } }, 'OpenStack writes network_config itself'],
  [{ ...SERVER, cloud_init: { user_data: `#!${'x'.repeat(50_000)}` } }, 'at most 49149 bytes'],
  [{ ...SERVER, metadata: { vmctl: 'x' } }, 'holds the ownership mark'],
  [{ ...VOLUME, metadata: { '..': 'x' } }, 'a key that no URL can name'],
  [{ ...SERVER, wait_for: 'agent' }, 'no guest agent'],
  [{ ...VOLUME, size: '1500MiB' }, 'whole number of GiB'],
  [{ ...PORT, port_security: false, security_groups: ['x'] }, 'security_groups needs port_security'],
  [{ ...PORT, fixed_ips: [{ address: '10.1' }] }, 'is not an IP address'],
  [{ ...NETWORK.sub, cidr: '10.1.0.128/25' }, 'overlaps'],
  [
    { ...NETWORK.sub, cidr: '10.5.0.0/24', allocation_pools: [{ start: '10.5.0.2', end: '10.6.0.1' }] },
    'is not in 10.5.0.0/24',
  ],
  [group({ ports: 22 }), 'ports need a protocol'],
  [group({ protocol: 'tcp', ports: '90-80' }), 'is not a port or a range'],
  [group({ protocol: 'tcp' }, { protocol: 6, remote_prefix: '0.0.0.0/0' }), 'means the same as rules[0]'],
  [
    { kind: 'openstack.keypair', name: 'key', public_key: '-----BEGIN OPENSSH PRIVATE KEY-----' },
    'is not an SSH public key',
  ],
  [{ kind: 'openstack.image', name: 'os', from_disk: 'root' }, 'from_disk needs from_machine'],
  [
    { kind: 'openstack.image', name: 'os', source: 'os.img', from_machine: 'vm' },
    'source cannot be used with from_machine',
  ],
];

test('validate reports each mistake, with no cloud to ask', async () => {
  const mistaken = Object.fromEntries(MISTAKES.map(([resource], at) => [`r${at}`, resource]));
  const project = newProject().write({ resources: { ...NETWORK, ...mistaken } });
  const { status, stderr } = await project.run('validate');
  expect(status).toBe(1);
  for (const [, message] of MISTAKES) expect(stderr).toContain(message);
});

test.each([
  ['another field', { description: '${{ a.id }}' }],
  ['depends_on', { depends_on: 'a' }],
  ['both its rules and depends_on', { depends_on: 'a', rules: [{ remote_group: 'a' }] }],
])('a cycle of groups through %s is still a cycle, whichever comes first', async (_, fields) => {
  const [a, b] = [
    { ...group({ remote_group: 'b' }), name: 'a' },
    { ...group(), name: 'b', ...fields },
  ];
  for (const resources of [
    { a, b },
    { b, a },
  ])
    expect((await newProject().write({ resources }).run('validate')).stderr).toContain('dependency cycle');
});

test("a server's floating_ip is for its own waits, and is not among the attributes that others see", async () => {
  const wait_for = { http: 'http://${{ self.floating_ip }}/' };
  const vm = {
    kind: 'openstack.server',
    name: 'vm',
    flavor: 'a',
    image: 'b',
    interfaces: [{ network: 'c' }],
    wait_for,
  };
  const validate = (at) => newProject().write({ resources: { vm }, outputs: { at } }).run('validate');
  expect((await validate('${{ vm }}')).status).toBe(0);
  expect((await validate('${{ vm.floating_ip }}')).stderr).toContain('Read the address of the openstack.floating_ip');
});

test('groups in three modules can allow one another through inputs and outputs', async () => {
  const tier = (name, ...others) => ({
    kind: 'module',
    source: './tier',
    inputs: { name, peers: others.map((other) => `\${{ ${other}.id }}`) },
  });
  const rules = '${{ vars.peers.map(id, {"remote_group": id}) }}';
  const project = newProject()
    .write({ resources: { a: tier('a', 'b', 'c'), b: tier('b', 'a', 'c'), c: tier('c', 'a', 'b') } })
    .write(
      {
        variables: { name: { type: 'string' }, peers: { type: 'list' } },
        resources: { group: { ...group(), name: '${{ vars.name }}', rules } },
        outputs: { id: '${{ group.id }}' },
      },
      'tier/vmctl.yaml',
    );
  expect(await project.run('validate')).toMatchObject({ status: 0, stderr: '' });
});
