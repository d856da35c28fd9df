import { expect, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { asAdmin, eventually, inventory, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../../fixtures/labs/openstack/tenants.ts';
import {
  converge,
  destroyAll,
  failure,
  NETWORK,
  only,
  PORT,
  projectWith,
  SERVER,
  theirServer,
  VOLUME,
} from '../support.ts';

const GROUP = { kind: 'openstack.security_group', name: 'web' };
const ROUTER = { kind: 'openstack.router', name: 'edge', external_network: 'public', subnets: ['sub'] };
const IMAGE = { kind: 'openstack.image', name: 'os', source: 'os.img' };
const BYTES = Buffer.alloc(4096, 1);

const plain = (what: string) =>
  what.replace(/ \([\da-f-]{36}\)|(?<= )([\da-f-]{32,36}|fa:16:3e\S+|\d+\.\d+\.\d+\.\d+$)/g, '').trim();

async function drift(project): Promise<string[]> {
  const { changes } = JSON.parse((await project.run('plan', '--drift', '--strict', '--json')).stdout);
  return changes.flatMap(({ address, extras = [] }) => extras.map((what) => `${address}: ${plain(what)}`)).sort();
}

const idOf = async (lab, method, name) => (await only(lab, method, name)).id;

async function snapshotOf(lab, volume_id) {
  const { id } = await sdk(lab, 'block_storage.create_snapshot', { name: 'nightly', volume_id, is_forced: true });
  await eventually('it is made', async () => (await sdk(lab, 'block_storage.get_snapshot', id)).status === 'available');
}

export function takeover(base: RunningLab, all: boolean) {
  test(`what another state imports is forgotten and not deleted: ${all ? 'every kind with a mark' : 'a volume'}`, async () => {
    const lab = all ? asAdmin(base) : await newTenant(base);
    const others = {
      ...NETWORK,
      group: GROUP,
      edge: ROUTER,
      os: IMAGE,
      port: PORT,
      outside: { kind: 'openstack.floating_ip', network: 'public' },
      size: { kind: 'openstack.flavor', name: 'taken', vcpus: 1, memory: '256MiB', disk: '1GiB' },
      vm: { ...SERVER, image: null, boot_volume: { image: 'blank', size: '1GiB' } },
    };
    const resources = { data: VOLUME, ...(all && others) };
    const first = projectWith(lab, resources).write(BYTES, 'os.img');
    await first.apply();
    const [before, records] = [await inventory(lab, ...(all ? [] : ['volume'])), await first.list()];
    const imports = Object.entries(resources).map(([key, fields]) => [
      key,
      { ...fields, import: records.find(({ address }) => address === key)?.id },
    ]);
    const second = projectWith(lab, Object.fromEntries(imports)).write(BYTES, 'os.img');
    await second.apply();

    const { status, stderr } = await first.write({ resources: {} }).run('apply', '--auto-approve');
    expect([status, stderr]).toEqual([0, expect.stringContaining('has taken it over')]);
    expect(await inventory(lab, ...(all ? [] : ['volume']))).toEqual(before);
    expect(await first.list()).toEqual([]);
    await second.destroy();
  });
}

export function otherPeople(base: RunningLab) {
  test('nothing is deleted while it holds or serves what belongs to others', async () => {
    const lab = await newTenant(base);
    const project = projectWith(lab, { ...NETWORK, edge: ROUTER, group: GROUP, port: PORT, data: VOLUME, os: IMAGE });
    await project.write(BYTES, 'os.img').apply();
    const [network_id, router] = [
      await idOf(lab, 'network.networks', 'net'),
      await idOf(lab, 'network.routers', 'edge'),
    ];
    const [group, volume] = [
      await idOf(lab, 'network.security_groups', 'web'),
      await idOf(lab, 'block_storage.volumes', 'data'),
    ];
    const subnet = await sdk(lab, 'network.create_subnet', {
      name: 'theirs',
      network_id,
      cidr: '10.9.0.0/24',
      ip_version: 4,
    });
    await sdk(lab, 'network.add_interface_to_router', router, { subnet_id: subnet.id });
    const port = await sdk(lab, 'network.create_port', {
      name: 'theirs',
      network_id,
      fixed_ips: [{ subnet_id: subnet.id }],
      security_group_ids: [group],
    });
    const floating = await sdk(lab, 'network.create_ip', {
      floating_network_id: await idOf(lab, 'network.networks', 'public'),
      port_id: port.id,
    });
    const allowing = await sdk(lab, 'network.create_security_group', { name: 'theirs' });
    await sdk(lab, 'network.create_security_group_rule', {
      security_group_id: allowing.id,
      direction: 'ingress',
      remote_group_id: group,
    });
    await snapshotOf(lab, volume);
    await theirServer(lab, { nics: [{ port: await idOf(lab, 'network.ports', 'port') }], volumes: [volume] });
    await sdk(lab, 'image.update_image', await idOf(lab, 'image.images', 'os'), { is_protected: true });

    const before = await inventory(lab);
    const refusal = await failure(project, 'destroy', '--auto-approve');
    expect(
      [...refusal.matchAll(/the (.+) cannot be deleted while it (.*)/g)]
        .map(([, what, why]) => `${what} ${why}`)
        .sort(),
    ).toEqual([
      'image is protected',
      'network has the subnet theirs',
      'port is used by the server theirs',
      'router joins the subnet theirs',
      `router serves the floating IP ${floating.floating_ip_address}`,
      `security group is used by a rule of the group theirs, the port theirs (${port.id})`,
      expect.stringMatching(/^volume has the snapshot "nightly"/),
      'volume is attached to the server theirs',
    ]);
    expect(await inventory(lab)).toEqual(before);
  });

  test('what was added by hand is drift, is kept by an edit, and is listed by a delete', async () => {
    const lab = await newTenant(base);
    const resources = (last: number) => ({
      ...NETWORK,
      edge: { ...ROUTER, description: `${last}` },
      group: { ...GROUP, rules: [{ remote_group: 'web' }, { protocol: 'icmp' }] },
      port: { ...PORT, fixed_ips: [{ address: `10.1.0.${last}` }] },
      data: { ...VOLUME, metadata: { ours: `${last}` } },
      os: { ...IMAGE, properties: { ours: `${last}` } },
      apart: { kind: 'openstack.server_group', name: 'apart', policy: 'soft-anti-affinity' },
      vm: {
        ...SERVER,
        metadata: { ours: `${last}` },
        server_group: 'apart',
        interfaces: [{ network: 'net', address: '10.1.0.4' }],
        volumes: ['data'],
      },
    });
    const project = projectWith(lab, resources(5)).write(BYTES, 'os.img');
    await project.apply();
    expect(await drift(project)).toEqual([]);

    const [vm, port] = [await idOf(lab, 'compute.servers', 'vm'), await only(lab, 'network.ports', 'port')];
    const [volume, image] = [await idOf(lab, 'block_storage.volumes', 'data'), await idOf(lab, 'image.images', 'os')];
    const theirs = await sdk(lab, 'create_volume', 1, { name: 'theirs', wait: true });
    await sdk(lab, 'compute.post', `/servers/${vm}/os-volume_attachments`, {
      json: { volumeAttachment: { volumeId: theirs.id } },
    });
    await sdk(lab, 'compute.create_server_interface', vm, { net_id: port.network_id });
    await sdk(lab, 'compute.post', `/servers/${vm}/metadata`, { json: { metadata: { theirs: 'secret' } } });
    await sdk(lab, 'block_storage.post', `/volumes/${volume}/metadata`, { json: { metadata: { theirs: 'secret' } } });
    await sdk(lab, 'network.update_port', port.id, {
      fixed_ips: [...port.fixed_ips, { ip_address: '10.1.0.250' }],
      allowed_address_pairs: [{ ip_address: '10.7.0.0/16' }],
    });
    await sdk(lab, 'network.create_ip', {
      floating_network_id: await idOf(lab, 'network.networks', 'public'),
      port_id: port.id,
      fixed_ip_address: '10.1.0.250',
    });
    const routes = [{ destination: '10.9.0.0/16', nexthop: '10.1.0.9' }];
    await sdk(lab, 'network.update_router', await idOf(lab, 'network.routers', 'edge'), { routes });
    await sdk(lab, 'network.put', `/networks/${port.network_id}/tags/billing`);
    await sdk(lab, 'image.post', `/images/${image}/members`, { json: { member: 'a'.repeat(32) } });
    await sdk(lab, 'image.put', `/images/${image}/tags/golden`);
    await eventually(
      'it is attached',
      async () => (await sdk(lab, 'block_storage.get_volume', theirs.id)).status === 'in-use',
    );

    await project.write({ resources: resources(6) }).apply('--deny', 'restart');
    expect((await only(lab, 'network.ports', 'port')).fixed_ips.map(({ ip_address }) => ip_address).sort()).toEqual([
      '10.1.0.250',
      '10.1.0.6',
    ]);
    const security_group_id = await idOf(lab, 'network.security_groups', 'web');
    await sdk(lab, 'network.create_security_group_rule', {
      security_group_id,
      direction: 'ingress',
      protocol: 'tcp',
      port_range_min: 22,
      port_range_max: 22,
    });
    await sdk(lab, 'compute.suspend_server', vm);
    await eventually('it is suspended', async () => (await only(lab, 'compute.servers', 'vm')).status === 'SUSPENDED');

    const added = [
      ...['data: metadata "theirs"', 'edge: route to 10.9.0.0/16 via', 'group: rule: ingress tcp 22 from 0.0.0.0/0'],
      ...['net: tag "billing"', 'os: sharing with project', 'os: tag "golden"'],
      ...['port: address', 'port: allowed address 10.7.0.0/16', 'port: binding of floating IP'],
      ...['vm: attachment of volume "theirs"', 'vm: interface', 'vm: metadata "theirs"', 'vm: saved memory'],
    ];
    expect(await drift(project)).toEqual(added);
    const losses = (await project.plan('--destroy')).filter(({ impact }) => impact === 'data-loss');
    expect(losses.flatMap(({ address, extras }) => extras.map((what) => `${address}: ${plain(what)}`)).sort()).toEqual(
      added,
    );
    await project.destroy();
    expect(await inventory(lab, 'network', 'server', 'volume', 'floating_ip')).toEqual([
      'floating_ip free',
      'volume theirs',
    ]);
  });

  test('a port and a volume that a foreign server takes after the plan are not deleted, and are drift', async () => {
    const lab = await newTenant(base);
    const project = projectWith(lab, { ...NETWORK, port: PORT, data: VOLUME });
    await project.apply();
    await project.write({ resources: NETWORK }).ok('plan', '--out', 'saved.plan');
    const [port, volume] = [await idOf(lab, 'network.ports', 'port'), await idOf(lab, 'block_storage.volumes', 'data')];
    const { id } = await theirServer(lab, { nics: [{ port }], volumes: [volume] });
    const refusal = await failure(project, 'apply', 'saved.plan');
    for (const address of ['port', 'data']) expect(refusal).toMatch(new RegExp(`error: ${address}: .*server theirs`));
    expect(await drift(project)).toEqual(['data: attachment to server', 'port: attachment to server']);
    expect(await sdk(lab, 'network.get_port', port)).toMatchObject({ device_id: id });
    expect(await sdk(lab, 'block_storage.get_volume', volume)).toMatchObject({ status: 'in-use' });
  });

  test('a subnet that a foreign server uses, and a locked server, are not deleted', async () => {
    const lab = await newTenant(base);
    const project = projectWith(lab, { ...NETWORK, vm: SERVER });
    await project.apply();
    await theirServer(lab, { nics: [{ uuid: await idOf(lab, 'network.networks', 'net') }] });
    await sdk(lab, 'compute.lock_server', await idOf(lab, 'compute.servers', 'vm'));
    const before = await inventory(lab);
    const refusal = await failure(project, 'destroy', '--auto-approve');
    expect(refusal).toContain('the subnet cannot be deleted while it is used by the server theirs');
    expect(refusal).toContain('the server cannot be deleted while it is locked');
    expect(await inventory(lab)).toEqual(before);
  });

  test('what was added to our server by hand keeps its subnet and group, and its volume gets a clean shutdown', async () => {
    const lab = await newTenant(base);
    const resources = { ...NETWORK, vm: { ...SERVER, interfaces: [{ network: 'net' }] } };
    const project = projectWith(lab, { ...resources, group: GROUP });
    await project.apply();
    await project.ok('plan', '--replace', 'net');
    const vm = await idOf(lab, 'compute.servers', 'vm');
    await sdk(lab, 'compute.create_server_interface', vm, { net_id: await idOf(lab, 'network.networks', 'net') });
    await sdk(lab, 'compute.post', `/servers/${vm}/action`, { json: { addSecurityGroup: { name: 'web' } } });
    expect(await failure(project, 'plan', '--replace', 'net')).toContain('an interface that was added to vm by hand');
    expect(await failure(project.write({ resources }), 'plan')).toContain(
      'group cannot be deleted while it is used by vm',
    );

    const { id } = await sdk(lab, 'create_volume', 1, { name: 'theirs', wait: true });
    await sdk(lab, 'compute.post', `/servers/${vm}/os-volume_attachments`, {
      json: { volumeAttachment: { volumeId: id } },
    });
    await eventually(
      'it is attached',
      async () => (await sdk(lab, 'block_storage.get_volume', id)).status === 'in-use',
    );
    await project.destroy();
    expect(await sdk(lab, 'compute.get', `/servers/${vm}/os-instance-actions`, { microversion: '2.21' })).toMatchObject(
      {
        instanceActions: expect.arrayContaining([expect.objectContaining({ action: 'stop' })]),
      },
    );
  });

  test('an imported server is not replaced while Nova would delete its declared volume with it', async () => {
    const lab = await newTenant(base);
    const volume = await sdk(lab, 'create_volume', 1, { name: 'data', image: 'blank', wait: true });
    await theirServer(lab, { root: volume.id });
    const project = projectWith(lab, {
      data: { ...VOLUME, import: 'data' },
      vm: { ...SERVER, name: 'theirs', image: null, boot_volume: { volume: 'data' }, import: 'theirs' },
    });
    await converge(project);
    expect(await failure(project, 'plan', '--replace', 'vm')).toContain(
      'Nova is set to delete with it the volume data',
    );
    await destroyAll(project, lab);
  });

  test('a renamed server and volume are followed, whether or not the manifest agrees', async () => {
    const lab = await newTenant(base);
    const vm = { ...SERVER, image: null, boot_volume: { image: 'blank', size: '1GiB' }, cloud_init: { user: 'ops' } };
    const project = projectWith(lab, { vm });
    await project.apply();
    const before = await project.list();
    for (const name of ['vm', 'renamed']) {
      await sdk(lab, 'compute.update_server', await idOf(lab, 'compute.servers', 'vm'), { name: 'renamed' });
      const volume = await idOf(lab, 'block_storage.volumes', 'vm-root');
      await sdk(lab, 'block_storage.put', `/volumes/${volume}`, { json: { volume: { name: 'moved' } } });
      await project.write({ resources: { vm: { ...vm, name } } }).apply('--deny', 'live');
      expect(await inventory(lab, 'server', 'volume')).toEqual([`server ${name}`, `volume ${name}-root`]);
    }
    expect(await project.list()).toEqual(before);
    await destroyAll(project, lab);
  });
}
