import { expect, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { asAdmin, type Seen, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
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

export function securityDefaults(base: RunningLab) {
  test('a plan spells out that a rule is open to everybody, however the manifest says so', async () => {
    const rules = [
      { protocol: 'tcp', ports: '22', remote_prefix: '0.0.0.0/0' },
      { protocol: 'udp', ethertype: 'IPv6' },
      { remote_group: 'web' },
    ];
    const project = projectWith(base, { group: { ...GROUP, rules } });
    expect(await project.ok('plan')).toMatch(/0\.0\.0\.0\/0[\s\S]*::\/0/);
    const [{ fields }] = await project.plan();
    expect(fields.find(({ path }) => path === 'rules')?.after).toEqual([
      { direction: 'ingress', ethertype: 'IPv4', protocol: 'tcp', ports: '22', remote_prefix: '0.0.0.0/0' },
      { direction: 'ingress', ethertype: 'IPv6', protocol: 'udp', ports: '1-65535', remote_prefix: '::/0' },
      { direction: 'ingress', ethertype: 'IPv4', protocol: 'any', remote_group: 'web' },
    ]);
  });
}

export function truePlans(base: RunningLab) {
  test('addresses, ports, floating IPs and volumes are swapped in one apply', async () => {
    const lab = await newTenant(base);
    const floating_network_id = (await only(lab, 'network.networks', 'public')).id;
    const given = [
      await sdk(lab, 'network.create_ip', { floating_network_id }),
      await sdk(lab, 'network.create_ip', { floating_network_id }),
    ];
    const stack = (order: number[]) => {
      const pair = (stem: string, fields) =>
        Object.fromEntries(order.map((n, at) => [`${stem}${at}`, { name: `${stem}${at}`, ...fields(n, at) }]));
      return {
        ...NETWORK,
        edge: { kind: 'openstack.router', name: 'edge', external_network: 'public', subnets: ['sub'] },
        ...pair('fixed', (n) => ({
          ...PORT,
          name: undefined,
          fixed_ips: [{ address: `10.1.0.1${n}` }],
          floating_ip: given[n].floating_ip_address,
        })),
        ...pair('port', (_, at) => ({ ...PORT, name: `port${at}`, fixed_ips: [{ address: `10.1.0.3${at}` }] })),
        ...pair('outside', (n) => ({
          kind: 'openstack.floating_ip',
          name: undefined,
          network: 'public',
          port: `port${n}`,
        })),
        ...pair('data', () => ({ kind: VOLUME.kind, size: '1GiB' })),
        ...pair('vm', (n, at) => ({
          ...SERVER,
          name: `vm${at}`,
          interfaces: [{ network: 'net', address: `10.1.0.2${n}` }, { port: `port${n}` }],
          volumes: [`data${n}`],
        })),
      };
    };
    const project = projectWith(lab, stack([0, 1]));
    await project.apply();
    const before = await project.list();
    await project.write({ resources: stack([1, 0]) }).apply('--deny', 'restart', '--parallelism', '1');
    expect(await project.actions()).toEqual([]);
    expect(await project.list()).toEqual(before);
    const idAt = (key: string) => before.find(({ address }) => address === key)?.id;
    const addresses = async (filter) =>
      (await sdk<Seen[]>(lab, 'network.ports', filter)).map(({ fixed_ips }) => fixed_ips[0].ip_address).sort();
    expect(await addresses({ device_id: idAt('vm0') })).toEqual(['10.1.0.21', '10.1.0.31']);
    expect(await sdk(lab, 'network.get_ip', given[1].id)).toMatchObject({
      port_id: idAt('fixed0'),
      fixed_ip_address: '10.1.0.11',
    });
    expect(await sdk(lab, 'network.get_ip', idAt('outside0'))).toMatchObject({ port_id: idAt('port1') });
    expect((await only(lab, 'block_storage.volumes', 'data1')).attachments).toMatchObject([{ server_id: idAt('vm0') }]);
    await project.destroy();
  });

  test('servers that share a volume are still replaced one at a time', async () => {
    const lab = await newTenant(base);
    await sdk(asAdmin(lab), 'block_storage.post', '/types', {
      json: { volume_type: { name: 'shared', extra_specs: { multiattach: '<is> True' } } },
    });
    const stack = (user: string) => ({
      data: { ...VOLUME, type: 'shared' },
      vm: {
        ...SERVER,
        count: 2,
        name: 'vm${{ index }}',
        volumes: ['data'],
        cloud_init: { user },
        lifecycle: { rolling: 1 },
      },
    });
    const project = projectWith(lab, stack('old'));
    await project.apply();
    await converge(project.write({ resources: stack('new') }));
    const { attachments } = await only(lab, 'block_storage.volumes', 'data');
    const servers = await sdk<Seen[]>(lab, 'compute.servers');
    expect(attachments.map(({ server_id }) => server_id).sort()).toEqual(servers.map(({ id }) => id).sort());
    await destroyAll(project, lab);
  });

  test('two routers swap their subnets', async () => {
    const lab = await newTenant(base);
    const stack = (a: string, b: string) => ({
      ...NETWORK,
      other: { ...NETWORK.sub, name: 'other', cidr: '10.2.0.0/24' },
      a: { kind: 'openstack.router', name: 'a', subnets: [a] },
      b: { kind: 'openstack.router', name: 'b', subnets: [b] },
    });
    const project = projectWith(lab, stack('sub', 'other'));
    await project.apply();
    await project.write({ resources: stack('other', 'sub') }).apply('--parallelism', '1');
    const device_id = (await only(lab, 'network.routers', 'a')).id;
    expect(await sdk(lab, 'network.ports', { device_id })).toMatchObject([{ fixed_ips: [{ ip_address: '10.2.0.1' }] }]);
    await destroyAll(project, lab);
  });

  test('what the services strip, fold or keep once all settles', async () => {
    const lab = await newTenant(base);
    const [type] = await sdk<Seen[]>(lab, 'block_storage.types');
    const description = ' two\r\nlines \n';
    const metadata = { Key: ' spaced ', 'with space': '', lines: description };
    const project = projectWith(lab, {
      net: { ...NETWORK.net, description },
      sub: { ...NETWORK.sub, description },
      six: { ...NETWORK.sub, name: 'six', cidr: 'FD00:0:0::/64', gateway: 'FD00::0:1', dns_servers: ['FD00::0:53'] },
      edge: { kind: 'openstack.router', name: 'edge', subnets: ['sub', 'sub'] },
      group: {
        ...GROUP,
        rules: [
          { protocol: 'TCP', description },
          { protocol: '0', direction: 'egress', remote_prefix: '10.0.0.0/8' },
        ],
      },
      port: {
        ...PORT,
        mac: 'FA:16:3E:00:00:AA',
        security_groups: ['web', 'web'],
        allowed_address_pairs: [
          { address: 'FD00:0::5' },
          { address: '10.3.0.5/16', mac: 'FA:16:3E:00:00:BB' },
          { address: '10.4.0.1/32' },
        ],
      },
      data: { ...VOLUME, description, metadata },
      empty: { ...VOLUME, name: 'empty', description: '', type: type?.id },
      os: { kind: 'openstack.image', name: 'os', source: 'os.img', properties: metadata, tags: [' a ', 'B', 'B'] },
      vm: { ...SERVER, description: '', metadata, tags: [' a ', 'B', 'B'], volumes: ['data', 'data'] },
      spaced: { ...SERVER, name: 'spaced', description: ' spaced \n' },
    });
    await converge(project.write(Buffer.alloc(4096, 1), 'os.img'));
    await destroyAll(project, lab);
  });

  test('what would keep a new server from starting is refused at plan', async () => {
    const lab = await newTenant(base);
    await sdk(asAdmin(lab), 'compute.create_flavor', { name: 'roomy', vcpus: 4, ram: 256, disk: 5 });
    const project = projectWith(lab, {
      ...NETWORK,
      blank: { ...VOLUME, name: 'blank' },
      vm: { ...SERVER, flavor: 'roomy' },
    });
    await project.apply();
    const network_id = (await only(lab, 'network.networks', 'net')).id;
    const port = await sdk(lab, 'network.create_port', {
      name: 'theirs',
      network_id,
      fixed_ips: [{ ip_address: '10.1.0.7' }],
    });
    const volume = await sdk(lab, 'create_volume', 1, { name: 'theirs', wait: true });
    await theirServer(lab, { nics: [{ port: port.id }], volumes: [volume.id] });
    await sdk(lab, 'image.post', '/images', { json: { name: 'hungry', min_ram: 1 << 20, min_disk: 500 } });
    const cases = {
      'the port is in use by the server theirs': { interfaces: [{ port: 'theirs' }] },
      [`the port theirs (${port.id}) has this address`]: { interfaces: [{ network: 'net', address: '10.1.0.7' }] },
      'the volume is attached to the server theirs': { volumes: ['theirs'] },
      'the volume is not bootable': { image: null, boot_volume: { volume: 'blank' } },
      'the image hungry is queued': { image: 'hungry' },
      'the image needs 1TiB of memory': { image: 'hungry' },
      'the image needs a disk of 500GiB': { image: 'hungry' },
      'the image hungry needs 500GiB': { image: null, boot_volume: { image: 'hungry', size: '1GiB' } },
      'there is no volume type "fast"': { image: null, boot_volume: { image: 'blank', size: '1GiB', type: 'fast' } },
      'there is no availability zone "nowhere"': { availability_zone: 'nowhere' },
    };
    const servers = Object.values(cases).map((fields, at) => [`vm${at}`, { ...SERVER, name: `vm${at}`, ...fields }]);
    project.write({
      resources: { ...NETWORK, blank: { ...VOLUME, name: 'blank' }, vm: SERVER, ...Object.fromEntries(servers) },
    });
    const refusal = await failure(project, 'plan');
    for (const message of [...Object.keys(cases), 'a root disk cannot shrink']) expect(refusal).toContain(message);

    project.write({ resources: { vm: { ...SERVER, description: 'two\nlines', metadata: { 'a/b': 'c' } } } });
    expect(await failure(project, 'validate')).toMatch(
      /character that Nova does not take[\s\S]*key that the cloud does not take/,
    );
  });

  test('a manifest is generated for groups that allow each other and for odd text, and importing changes only marks', async () => {
    const lab = await newTenant(base);
    const [a, b] = [
      await sdk(lab, 'network.create_security_group', { name: 'a' }),
      await sdk(lab, 'network.create_security_group', { name: 'b' }),
    ];
    const allow = ({ id }, fields) =>
      sdk(lab, 'network.create_security_group_rule', { security_group_id: id, direction: 'ingress', ...fields });
    for (const [group, other] of [
      [a, b],
      [b, a],
      [a, a],
    ])
      await allow(group, { remote_group_id: other.id });
    for (const remote_ip_prefix of ['10.0.0.5/8', '10.0.0.0/8']) await allow(a, { remote_ip_prefix });
    const network = await sdk(lab, 'network.create_network', { name: ' net ', description: '  indented\n' });
    await sdk(lab, 'network.create_subnet', {
      network_id: network.id,
      cidr: '10.1.0.0/24',
      ip_version: 4,
      description: 'long '.repeat(50),
    });
    await sdk(lab, 'network.create_router');
    const volume = await sdk(lab, 'create_volume', 1, { wait: true });
    const server = await theirServer(lab, { nics: [{ uuid: network.id }, { uuid: network.id }], volumes: [volume.id] });
    const [port] = await sdk<Seen[]>(lab, 'network.ports', { device_id: server.id });
    await sdk(lab, 'network.update_port', port.id, { security_group_ids: [a.id] });
    const read = async () => {
      const lists = [
        'network.security_groups',
        'network.networks',
        'network.subnets',
        'network.ports',
        'compute.servers',
        'block_storage.volumes',
      ];
      const all = [];
      for (const method of lists) all.push(await sdk(lab, method));
      const withoutMarks = (key, value) =>
        /^(vmctl|updated_at|revision_number)$/.test(key)
          ? undefined
          : typeof value === 'string'
            ? value.replace(/ ?vmctl:1:\S+/, '')
            : value;
      return JSON.parse(JSON.stringify(all, withoutMarks));
    };
    const before = await read();

    const project = projectWith(lab, {});
    expect((await project.run('import', '--generate', 'openstack')).stderr).toContain(
      'a manifest cannot hold its name',
    );
    // Key pairs belong to the user, whom other tests share.
    const changes = (await project.plan()).filter(({ kind }) => kind !== 'openstack.keypair');
    expect(changes.map(({ action, kind, fields }) => [action, kind, fields]).sort()).toEqual(
      ['network', 'security_group', 'security_group', 'server', 'subnet', 'volume'].map((type) => [
        'import',
        `openstack.${type}`,
        [],
      ]),
    );
    await converge(project);
    expect(await read()).toEqual(before);
  });
}
