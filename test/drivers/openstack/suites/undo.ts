import { describe, expect, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { readDisk, writeDisk } from '../../../../fixtures/labs/openstack/disks.ts';
import { asAdmin, eventually, inventory, type Seen, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../../fixtures/labs/openstack/tenants.ts';
import { newProject } from '../../../support/lab.ts';
import { converge, failure, NETWORK, only, PORT, PUBLIC_KEY, SERVER, VOLUME } from '../support.ts';

export const undoable = (resources: object) => ({ undo: { keep: '7d' }, resources });
export const YES = '--auto-approve';
const KEPT = expect.stringMatching(/^vmctl-trash-/);

/** The MAC and the addresses of each of a server's ports. */
async function portsOf(lab: RunningLab, device_id: string) {
  const ports = await sdk<Seen[]>(lab, 'network.ports', { device_id });
  return ports.map((port) => [port.mac_address, ...port.fixed_ips.map((one) => one.ip_address)].join(' ')).sort();
}

export const becomes = (lab: RunningLab, id: string, status: string) =>
  eventually(`it is ${status}`, async () => {
    const server = await sdk(lab, 'compute.get_server', id);
    return server.status === status && !server.task_state;
  });

export function undoOfServer(shared: RunningLab) {
  test('a destroyed server comes back with its disk, MAC and address, and an emptied trash leaves nothing', async () => {
    const lab = await newTenant(shared);
    const before = await inventory(lab);
    const project = newProject(lab.env).write(
      undoable({ ...NETWORK, vm: { ...SERVER, interfaces: [{ network: 'net' }] } }),
    );
    await project.apply();
    const { id } = await only(lab, 'compute.servers', 'vm');
    const ports = await portsOf(lab, id);
    writeDisk(lab, id, 'mine');
    await project.destroy();
    expect(await sdk(lab, 'compute.servers')).toMatchObject([{ id, name: KEPT, status: 'SHUTOFF' }]);
    expect(await inventory(lab, 'network', 'port')).toEqual([]);
    await project.ok('undo', YES);
    expect(await sdk(lab, 'compute.servers')).toMatchObject([{ id, name: 'vm', status: 'ACTIVE' }]);
    expect([await portsOf(lab, id), readDisk(lab, id)]).toEqual([ports, 'mine']);
    await project.destroy();
    await project.ok('trash', 'empty', YES);
    expect(await inventory(lab)).toEqual(before);
  });
}

const STACK = {
  ...NETWORK,
  router: { kind: 'openstack.router', name: 'router', external_network: 'public', subnets: ['sub'] },
  firewall: { kind: 'openstack.security_group', name: 'firewall', rules: [{ protocol: 'tcp', ports: 22 }] },
  key: { kind: 'openstack.keypair', name: 'undo-key', public_key: PUBLIC_KEY },
  group: { kind: 'openstack.server_group', name: 'group', policy: 'soft-anti-affinity' },
  base: { kind: 'openstack.image', name: 'base', source: 'base.img' },
  port: { ...PORT, security_groups: ['firewall'] },
  data: VOLUME,
  web: {
    ...{ ...SERVER, name: 'web', image: '${{ base }}', keypair: 'undo-key', server_group: 'group' },
    ...{ interfaces: [{ network: 'net' }], security_groups: ['firewall'] },
  },
  db: {
    ...{ ...SERVER, name: 'db', image: null, boot_volume: { image: '${{ base }}', size: '1GiB' } },
    ...{ interfaces: [{ port: 'port' }], volumes: ['data'] },
  },
  address: { kind: 'openstack.floating_ip', network: 'public', server: 'web' },
};

export function undoAtLength(shared: RunningLab) {
  async function applied(resources: object) {
    const lab = await newTenant(shared);
    const before = await inventory(lab);
    const project = newProject(lab.env)
      .write(Buffer.alloc(1 << 20, 1), 'base.img')
      .write(undoable(resources));
    await converge(project);
    const finish = async () => {
      await project.destroy();
      await project.ok('trash', 'empty', YES);
      expect(await inventory(lab)).toEqual(before);
    };
    return { lab, project, finish, id: (await sdk<Seen[]>(lab, 'compute.servers'))[0]?.id ?? '' };
  }
  const ON_NET = { ...SERVER, interfaces: [{ network: 'net' }] };

  describe('undo', () => {
    test('a whole stack comes back from a destroy, also after its state was lost', async () => {
      const { lab, project, finish } = await applied(STACK);
      const look = async () => {
        const all = [
          ...(await sdk<Seen[]>(lab, 'compute.servers')),
          ...(await sdk<Seen[]>(lab, 'block_storage.volumes')),
        ];
        const describe = async ({ id, name, status, metadata }) => [name, id, status, metadata, await portsOf(lab, id)];
        return [
          (await Promise.all(all.map(describe))).sort(),
          await inventory(lab),
          (await only(lab, 'image.images', 'base')).id,
        ];
      };
      const made = await look();
      await project.destroy();
      expect(
        await inventory(lab, 'network', 'router', 'port', 'security_group', 'floating_ip', 'server_group'),
      ).toEqual([]);
      const trash = JSON.parse(await project.ok('trash', 'list', '--json')).map(({ address }) => address);
      expect(trash.sort()).toEqual(['base', 'data', 'db', 'db.boot_volume', 'web']);
      const { status, stderr } = await project.run('undo', YES);
      expect([status, stderr]).toEqual([0, expect.stringContaining('it comes back outside its group')]);
      expect(await look()).toEqual(made);
      await project.ok('plan', '--drift', '--strict', '--detailed-exitcode');
      expect(await project.actions()).toEqual([]);

      await project.destroy();
      for (const address of ['base', 'data', 'db', 'web']) await project.ok('state', 'rm', address);
      await project.ok('state', 'recover', YES);
      await project.apply('--restore');
      expect(await look()).toEqual(made);
      expect(await project.actions()).toEqual([]);

      await project.destroy();
      await converge(project);
      expect(await inventory(lab, 'server')).toHaveLength(4);
      await project.ok('trash', 'empty', YES);
      expect(await project.actions()).toEqual([]);
      await finish();
    });

    test('what was added by hand comes back, and an address that was taken does not', async () => {
      const { lab, project, id, finish } = await applied({ ...NETWORK, vm: ON_NET });
      const network_id = (await only(lab, 'network.networks', 'net')).id;
      const [[mac, address]] = (await portsOf(lab, id)).map((port) => port.split(' '));
      const theirs = await sdk(lab, 'network.create_port', { network_id, name: 'theirs' });
      const volume = await sdk(lab, 'block_storage.create_volume', { name: 'theirs', size: 1 });
      const statusOfVolume = async () => (await sdk(lab, 'block_storage.get_volume', volume.id)).status;
      await sdk(lab, 'compute.create_server_interface', id, { port_id: theirs.id });
      await sdk(lab, 'compute.create_server_interface', id, { net_id: network_id });
      await eventually('it is made', async () => (await statusOfVolume()) === 'available');
      await sdk(lab, 'compute.create_volume_attachment', id, { volume_id: volume.id });
      await eventually('it is attached', async () => (await statusOfVolume()) === 'in-use');
      const added = (await portsOf(lab, id)).filter((port) => !port.startsWith(mac));

      await project.write(undoable(NETWORK)).apply();
      expect([await portsOf(lab, id), await statusOfVolume()]).toEqual([[], 'available']);
      const taker = await sdk(lab, 'network.create_port', { network_id, fixed_ips: [{ ip_address: address }] });
      const { stderr } = await project.write(undoable({ ...NETWORK, vm: ON_NET })).run('apply', '--restore', YES);
      expect(stderr).toContain(`its former address ${address} has been taken`);
      expect(stderr).toContain(`vm could not have ${address} again`);
      const back = await portsOf(lab, id);
      expect(back.filter((port) => !added.includes(port))).toEqual([expect.stringContaining(`${mac} 10.1.0.`)]);
      expect(back).toHaveLength(3);
      expect(await statusOfVolume()).toBe('in-use');
      expect(await project.actions()).toEqual([]);

      await project.write(undoable(NETWORK)).apply();
      for (const port of [theirs, taker]) await sdk(lab, 'network.delete_port', port.id);
      await sdk(lab, 'block_storage.delete_volume', volume.id);
      await finish();
    });

    test('a managed volume that Nova would delete with a kept server is detached, and a nameless port comes back', async () => {
      const address = { kind: 'openstack.floating_ip', network: 'public' };
      const rest = { ...NETWORK, router: STACK.router, address, data: VOLUME };
      const { lab, project, id, finish } = await applied({ ...rest, vm: ON_NET });
      const volume_id = (await only(lab, 'block_storage.volumes', 'data')).id;
      const statusOfVolume = async () => (await sdk(lab, 'block_storage.get_volume', volume_id)).status;
      const json = { volumeAttachment: { volumeId: volume_id, delete_on_termination: true } };
      await sdk(lab, 'compute.post', `/servers/${id}/os-volume_attachments`, { json, microversion: '2.79' });
      await eventually('it is attached', async () => (await statusOfVolume()) === 'in-use');
      const [{ id: port_id, network_id }] = await sdk<Seen[]>(lab, 'network.ports', { device_id: id });
      const [floating] = await sdk<Seen[]>(lab, 'network.ips');
      await sdk(lab, 'network.update_ip', floating.id, { port_id });
      const nameless = await sdk(lab, 'network.create_port', { network_id });
      await sdk(lab, 'compute.create_server_interface', id, { port_id: nameless.id });

      await project.write(undoable(rest)).apply();
      expect(await statusOfVolume()).toBe('available');
      await project.ok('undo', YES);
      expect(await statusOfVolume()).toBe('in-use');
      expect((await sdk(lab, 'network.get_port', nameless.id)).device_id).toBe(id);
      expect((await sdk(lab, 'network.get_ip', floating.id)).port_id).toBeTruthy();

      await project.apply();
      await project.ok('trash', 'empty', YES);
      expect(await statusOfVolume()).toBe('available');
      await sdk(lab, 'network.delete_port', nameless.id);
      await finish();
    });

    test('the ports that a restore made go with their interface and with their server, whoever deletes it', async () => {
      const twice = {
        ...SERVER,
        interfaces: [
          { name: 'a', network: 'net', address: '10.1.0.5' },
          { name: 'b', network: 'net' },
        ],
      };
      const { lab, project, id, finish } = await applied({ ...NETWORK, vm: twice });
      await project.apply('--replace', 'vm');
      await project.ok('undo', YES);
      await project.ok('trash', 'empty', YES);
      await converge(
        project.write(undoable({ ...NETWORK, vm: { ...twice, interfaces: twice.interfaces.slice(0, 1) } })),
      );
      expect(await inventory(lab, 'port')).toHaveLength(1);
      await sdk(lab, 'compute.delete_server', id);
      await eventually('it is gone', async () => (await inventory(lab, 'server')).length === 0);
      await converge(project);
      expect(await inventory(lab, 'port')).toHaveLength(1);

      await project.apply('--replace', 'vm');
      await project.ok('undo', YES);
      await project.write({ resources: NETWORK }).apply();
      expect(await inventory(lab, 'port')).toEqual([]);
      await finish();
    });

    test("a port on another project's network stays, since its MAC could not be had again", async () => {
      const admin = asAdmin(shared);
      const network = await sdk(admin, 'network.create_network', { name: 'operators', is_shared: true });
      await sdk(admin, 'network.create_subnet', { network_id: network.id, cidr: '10.9.0.0/24', ip_version: 4 });
      const vm = { ...SERVER, interfaces: [{ network: 'operators' }], security_groups: ['firewall'] };
      const { lab, project, id, finish } = await applied({ firewall: STACK.firewall, vm });
      const ports = await portsOf(lab, id);
      expect(await project.destroy()).toContain(`it holds on to ${ports[0]?.split(' ')[1]}`);
      expect(await inventory(lab, 'security_group')).toEqual([]);
      await project.ok('undo', YES);
      expect(await portsOf(lab, id)).toEqual(ports);
      const firewall = await only(lab, 'network.security_groups', 'firewall');
      expect(await sdk(lab, 'network.ports')).toMatchObject([{ security_group_ids: [firewall.id] }]);
      await finish();
      await sdk(admin, 'network.delete_network', network.id);
    });

    test.each([
      ['pause_server', 'PAUSED'],
      ['suspend_server', 'SUSPENDED'],
      ['shelve_server', 'SHELVED_OFFLOADED'],
      ['rescue_server', 'RESCUE'],
      ['reset_server_state', 'ERROR'],
    ])('after %s a server is kept, and comes back', async (method, status) => {
      const { lab, project, id, finish } = await applied({ ...NETWORK, vm: ON_NET });
      writeDisk(lab, id, 'mine');
      await (status === 'ERROR'
        ? sdk(asAdmin(lab), `compute.${method}`, id, 'error')
        : sdk(lab, `compute.${method}`, id));
      await becomes(lab, id, status);
      await project.destroy();
      expect(await sdk(lab, 'compute.servers')).toMatchObject([{ name: KEPT, status: 'SHUTOFF' }]);
      await project.ok('undo', YES);
      expect([(await sdk(lab, 'compute.get_server', id)).status, readDisk(lab, id)]).toEqual(['ACTIVE', 'mine']);
      await finish();
    });

    test('a server on a declared volume is made again on that volume, and the plan says so', async () => {
      const root = { ...VOLUME, image: 'blank' };
      const { lab, project, finish } = await applied({
        root,
        vm: { ...SERVER, image: null, boot_volume: { volume: 'data' } },
      });
      const volume = await only(lab, 'block_storage.volumes', 'data');
      expect(await project.destroy()).toContain('Nova cannot detach the volume that it boots from');
      await project.ok('undo', YES);
      expect(await sdk(lab, 'compute.servers')).toMatchObject([{ attached_volumes: [{ id: volume.id }] }]);
      await finish();
    });

    test('a flavor that is made again stops no restore', async () => {
      const admin = asAdmin(shared);
      const size = { kind: 'openstack.flavor', name: 'undo-size', vcpus: 1, memory: '128MiB', disk: '1GiB' };
      const project = newProject(admin.env).write(undoable({ size, vm: { ...SERVER, flavor: '${{ size }}' } }));
      await project.apply();
      const { id } = await only(admin, 'compute.servers', 'vm');
      await project.destroy();
      await project.apply('--restore');
      expect(await only(admin, 'compute.servers', 'vm')).toMatchObject({ id, status: 'ACTIVE' });
      expect(await project.actions()).toEqual([]);
      await project.destroy();
      await project.ok('trash', 'empty', YES);
    });

    test('plan counts what is kept against the quota', async () => {
      const { lab, project, finish } = await applied({ data: VOLUME });
      const quota_set = { volumes: 1 };
      await sdk(asAdmin(lab), 'block_storage.put', `/os-quota-sets/${lab.projectId}`, { json: { quota_set } });
      const warnings = async (...args: string[]) => (await project.run('plan', ...args)).stderr;
      expect(await warnings('--replace', 'data')).toContain('at least 2 needed, 1 of them for the trash');
      project.write({ resources: { data: VOLUME } });
      expect(await warnings('--replace', 'data')).not.toContain('quota');
      await project.write(undoable({ data: VOLUME })).destroy();
      expect(await warnings()).toMatch(/"volumes" quota.*The trash on that host holds data/s);
      expect(await warnings('--restore')).not.toContain('quota');
      await finish();
    });

    test('plan warns that a kept server holds its place in an anti-affinity group', async () => {
      const group = { ...STACK.group, policy: 'anti-affinity' };
      const { lab, project, id, finish } = await applied({ group, vm: { ...SERVER, server_group: 'group' } });
      expect((await project.run('plan', '--destroy')).stderr).not.toContain('anti-affinity');
      // The lab has one host.
      expect(await failure(project, 'apply', '--replace', 'vm', YES)).toMatch(/takes no other member.*No valid host/s);
      await project.ok('undo', YES);
      expect(await sdk(lab, 'compute.servers')).toMatchObject([{ id, status: 'ACTIVE' }]);
      await finish();
    });

    test('another stack neither finds nor imports what is kept', async () => {
      const base = { ...STACK.base, tags: ['ours'] };
      const { lab, project, id, finish } = await applied({
        base,
        data: VOLUME,
        vm: { ...SERVER, image: '${{ base }}' },
      });
      await project.destroy();
      const other = newProject(lab.env).write({
        resources: { os: { kind: 'openstack.image', lookup: { tags: ['ours'] } } },
      });
      expect(await failure(other, 'plan')).toMatch(/no openstack.image|matches/);
      other.write({ resources: { vm: { ...SERVER, import: id } } });
      expect(await failure(other, 'plan')).toContain('is in the trash of a vmctl state');
      await finish();
    });

    test('what init writes applies, is destroyed, applies again and is undone', async () => {
      const lab = await newTenant(shared);
      const project = newProject(lab.env);
      project.env = { ...project.env, HOME: project.path('..') };
      await project.ok('init', '--driver', 'openstack', '--image', 'blank');
      await converge(project);
      const [{ id }] = await sdk<Seen[]>(lab, 'compute.servers');
      await project.destroy();
      await converge(project);
      await project.ok('undo', YES);
      await project.ok('undo', YES);
      expect((await sdk(lab, 'compute.get_server', id)).status).toBe('ACTIVE');
      expect(await project.actions()).toEqual([]);
      await project.destroy();
      await project.ok('trash', 'empty', YES);
      expect(await inventory(lab, 'server', 'network', 'port')).toEqual([]);
    });
  });
}
