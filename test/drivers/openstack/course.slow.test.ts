import { expect, test } from 'vitest';
import { asAdmin, eventually, inventory, type Seen, sdk } from '../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../fixtures/labs/openstack/tenants.ts';
import { interrupt } from '../../support/interrupt.ts';
import { describeWithLab } from '../../support/lab.ts';
import { converge, failure, NETWORK, only, PORT, projectWith, proxied, SERVER, VOLUME } from './support.ts';

const QUICK = { settle_time: '2s' };
const OTHER = { ...NETWORK.sub, name: 'other', cidr: '10.2.0.0/24' };

await describeWithLab('openstack', 'changing course on OpenStack', (base) => {
  const declare = (project, resources, openstack = QUICK) => project.write({ providers: { openstack }, resources });
  const serverIn = (lab) => only(lab, 'compute.servers', 'vm');
  const becomes = (lab, status) => eventually(`it is ${status}`, async () => (await serverIn(lab)).status === status);
  const actionsOn = async (lab, id) =>
    (await sdk(lab, 'compute.get', `/servers/${id}/os-instance-actions`)).instanceActions
      .map(({ action }) => action)
      .sort();
  const deviceAddresses = async (lab, device_id) =>
    (await sdk<Seen[]>(lab, 'network.ports', { device_id })).map(({ fixed_ips }) => fixed_ips[0].ip_address).sort();

  /** Interrupts the resize that the manifest asks for, and leaves it awaiting confirmation. */
  async function interruptResize(project, lab, flavor) {
    await interrupt(project, 'before', /^vm resize$/);
    await sdk(lab, 'compute.resize_server', (await serverIn(lab)).id, (await only(lab, 'compute.flavors', flavor)).id);
    await becomes(lab, 'VERIFY_RESIZE');
  }

  test('a resize that awaits confirmation is followed by the old flavor, also for a stopped server', async () => {
    const lab = await newTenant(base);
    const project = projectWith(lab, { vm: SERVER }, QUICK);
    await project.apply();
    const { id } = await serverIn(lab);
    await interruptResize(declare(project, { vm: { ...SERVER, flavor: 'large', running: false } }), lab, 'large');
    await declare(project, { vm: { ...SERVER, running: false } }).apply('--deny', 'data-loss');
    expect(await serverIn(lab)).toMatchObject({ id, status: 'SHUTOFF', flavor: { original_name: 'small' } });
    expect(await project.actions()).toEqual([]);
  });

  test('a resize to a larger root disk is reverted only by a plan that says data-loss', async () => {
    const lab = await newTenant(base);
    await sdk(asAdmin(lab), 'compute.create_flavor', { name: 'roomy', vcpus: 4, ram: 256, disk: 5 });
    const project = projectWith(lab, { vm: SERVER }, QUICK);
    await project.apply();
    const { id } = await serverIn(lab);
    await interruptResize(declare(project, { vm: { ...SERVER, flavor: 'roomy' } }), lab, 'roomy');
    const third = declare(project, { vm: { ...SERVER, flavor: 'large' } });
    expect(await failure(third, 'apply', '--auto-approve')).toContain('the root disk cannot shrink to that of large');
    expect(await declare(project, { vm: SERVER }).plan()).toMatchObject([{ action: 'update', impact: 'data-loss' }]);
    await converge(project);
    expect(await serverIn(lab)).toMatchObject({ id, status: 'ACTIVE', flavor: { original_name: 'small' } });
    expect(await actionsOn(lab, id)).toEqual(['create', 'resize', 'revertResize']);
  });

  test('a resize can still be reverted when a network is replaced that the server had yet to join', async () => {
    const lab = await newTenant(base);
    await sdk(asAdmin(lab), 'compute.create_flavor', { name: 'vast', vcpus: 4, ram: 256, disk: 6 });
    const project = projectWith(lab, { ...NETWORK, vm: SERVER }, QUICK);
    await project.apply();
    const { id } = await serverIn(lab);
    const joined = { ...SERVER, interfaces: [{ network: 'net' }] };
    await interruptResize(declare(project, { ...NETWORK, vm: { ...joined, flavor: 'vast' } }), lab, 'vast');
    await declare(project, { ...NETWORK, vm: joined }).apply('--replace', 'net');
    expect(await actionsOn(lab, id)).toEqual(['attach_interface', 'create', 'resize', 'revertResize']);
    expect(await project.actions()).toEqual([]);
  });

  test('an attach that completes after the revert has begun is waited for, and undone', async () => {
    const lab = await newTenant(base);
    const patient = { settle_time: '2m' };
    const project = projectWith(lab, { ...NETWORK, vm: SERVER }, patient);
    await project.apply();
    const { id } = await serverIn(lab);
    declare(project, { ...NETWORK, vm: { ...SERVER, interfaces: [{ network: 'net' }] } }, patient);
    await interrupt(project, 'before', /^vm attach interface/);
    const vm = { ...SERVER, timeouts: { update: '1m' } };
    const revert = declare(project, { ...NETWORK, vm }, patient).start('apply', '--auto-approve');
    await revert.printed(/Waiting for Nova/);
    await sdk(lab, 'compute.create_server_interface', id, { net_id: (await only(lab, 'network.networks', 'net')).id });
    expect((await revert.finished).status).toBe(0);
    expect(await inventory(lab, 'port')).toEqual([]);
  });

  test('a network and a group that an interrupted update attached are released before they are replaced', async () => {
    const lab = await newTenant(base);
    const group = { kind: 'openstack.security_group', name: 'web' };
    const vm = { ...SERVER, interfaces: [{ network: 'net' }], security_groups: ['web'] };
    const project = projectWith(lab, { ...NETWORK, group, vm: SERVER }, QUICK);
    await project.apply();
    await interrupt(declare(project, { ...NETWORK, group, vm }), 'after', /^vm security groups/);
    await project.apply('--replace', 'net', '--replace', 'group', '--deny', 'restart');
    expect(await sdk(lab, 'network.ports')).toMatchObject([
      {
        network_id: (await only(lab, 'network.networks', 'net')).id,
        security_group_ids: [(await only(lab, 'network.security_groups', 'web')).id],
      },
    ]);
    expect(await project.actions()).toEqual([]);
  });

  test('a server that is dropped and put back keeps its boot volume, however far its delete got', async () => {
    const lab = await newTenant(base);
    const nova = await proxied(lab, 'compute');
    const vm = { ...SERVER, image: null, boot_volume: { image: 'blank', size: '1GiB' }, volumes: ['data'] };
    const project = projectWith(nova.lab, { data: VOLUME, vm }, QUICK);
    await project.apply();
    const [first, root] = [await serverIn(lab), await only(lab, 'block_storage.volumes', 'vm-root')];
    const drop = (when) => interrupt(declare(project, { data: VOLUME }), when, /^vm delete$/);
    const putBack = async () => {
      await declare(project, { data: VOLUME, vm }).apply('--deny', 'data-loss');
      const { id, status } = await serverIn(lab);
      const shown = await only(lab, 'block_storage.volumes', 'vm-root');
      expect([status, shown]).toMatchObject(['ACTIVE', { id: root.id, attachments: [{ server_id: id }] }]);
      return id;
    };
    await drop('before');
    expect(await putBack()).toBe(first.id);

    // The lab deletes too quickly to be caught at it, so the proxy shows the task until the delete is sent again.
    await drop('before');
    nova.intercept = async ({ line, forward }) => {
      if (line.startsWith('DELETE')) nova.intercept = () => undefined;
      const reply = await forward();
      return { ...reply, body: String(reply.body).replace('task_state": null', 'task_state": "deleting"') };
    };
    await declare(project, { data: VOLUME, vm }).apply();
    nova.intercept = () => undefined;
    const second = await putBack();
    expect(second).not.toBe(first.id);

    await drop('after');
    expect(await putBack()).not.toBe(second);
  });

  test('the delete of a volume is called off, unless Cinder is deleting it', async () => {
    const lab = await newTenant(base);
    const cinder = await proxied(lab, 'volumev3');
    const project = projectWith(cinder.lab, { data: VOLUME }, QUICK);
    await project.apply();
    const { id } = await only(lab, 'block_storage.volumes', 'data');
    await interrupt(declare(project, {}), 'before', /^data delete$/);
    cinder.intercept = async ({ forward }) => {
      const reply = await forward();
      return { ...reply, body: String(reply.body).replace('"available"', '"deleting"') };
    };
    expect(await declare(project, { data: VOLUME }).actions()).toEqual(['replace data']);
    cinder.intercept = () => undefined;
    await converge(project);
    expect((await only(lab, 'block_storage.volumes', 'data')).id).toBe(id);
  });

  test('a called-off delete gives a router the subnets and routes of others back', async () => {
    const lab = await newTenant(base);
    const router = { kind: 'openstack.router', name: 'router' };
    const project = projectWith(lab, { ...NETWORK, router }, QUICK);
    await project.apply();
    const { id } = await only(lab, 'network.routers', 'router');
    const routes = [{ destination: '10.9.0.0/16', nexthop: '10.1.0.9' }];
    await sdk(lab, 'network.add_interface_to_router', id, {
      subnet_id: (await only(lab, 'network.subnets', 'sub')).id,
    });
    await sdk(lab, 'network.update_router', id, { routes });
    await interrupt(declare(project, NETWORK), 'before', /^router delete$/);
    expect(await deviceAddresses(lab, id)).toEqual([]);
    await converge(declare(project, { ...NETWORK, router }));
    expect(await deviceAddresses(lab, id)).toEqual(['10.1.0.1']);
    expect(await sdk(lab, 'network.get_router', id)).toMatchObject({ routes });
  });

  test('a called-off delete gives a router only those of its own subnets and routes that are still wanted', async () => {
    const lab = await newTenant(base);
    const neutron = await proxied(lab, 'network');
    const router = { kind: 'openstack.router', name: 'router' };
    const routes = [{ destination: '10.9.0.0/16', nexthop: '10.2.0.9' }];
    const rest = { ...NETWORK, other: OTHER };
    const project = projectWith(
      neutron.lab,
      { ...rest, router: { ...router, subnets: ['sub', 'other'], routes } },
      QUICK,
    );
    await project.apply();
    const { id } = await only(lab, 'network.routers', 'router');
    await interrupt(declare(project, rest), 'before', /^router delete$/);
    await converge(declare(project, { ...rest, router: { ...router, subnets: ['sub'] } }));
    expect(await deviceAddresses(lab, id)).toEqual(['10.1.0.1']);
    expect(await sdk(lab, 'network.get_router', id)).toMatchObject({ routes: [] });
    expect(neutron.lines.filter((line) => line.includes('add_router_interface'))).toHaveLength(3);
  });

  test('a subnet follows the router that the manifest names now, after an interrupted create or update', async () => {
    const lab = await newTenant(base);
    const [first, second] = [
      await sdk(lab, 'network.create_router', { name: 'first' }),
      await sdk(lab, 'network.create_router', { name: 'second' }),
    ];
    const joinedTo = (router) => ({ ...NETWORK, sub: { ...NETWORK.sub, router } });
    const project = projectWith(lab, joinedTo('first'), QUICK);
    await interrupt(project, 'after', /^sub join router$/);
    await converge(declare(project, joinedTo('second')));
    expect([await deviceAddresses(lab, first.id), await deviceAddresses(lab, second.id)]).toEqual([[], ['10.1.0.1']]);
    await interrupt(declare(project, joinedTo('first')), 'after', /^sub join router$/);
    await project.destroy();
    expect(await inventory(lab, 'subnet', 'port')).toEqual([]);
  });

  test('a port keeps its address when the manifest stops naming it', async () => {
    const lab = await newTenant(base);
    const withAddresses = (...fixed_ips) => ({ ...NETWORK, port: { ...PORT, fixed_ips } });
    const project = projectWith(lab, withAddresses({ subnet: 'sub', address: '10.1.0.5' }), QUICK);
    await project.apply();
    await converge(declare(project, withAddresses({ subnet: 'sub' }, { address: '10.1.0.6' })));
    const fixed_ips = [{ ip_address: '10.1.0.5' }, { ip_address: '10.1.0.6' }];
    expect(await sdk(lab, 'network.ports')).toMatchObject([{ fixed_ips }]);
  });

  test('a revert deletes a new subnet, although an interrupted update gave a port an address on it', async () => {
    const lab = await newTenant(base);
    const fixed_ips = [{ subnet: 'sub', address: '10.1.0.5' }];
    const before = { ...NETWORK, port: { ...PORT, fixed_ips } };
    const project = projectWith(lab, before, QUICK);
    await project.apply();
    const port = { ...PORT, fixed_ips: [...fixed_ips, { subnet: 'other' }] };
    await interrupt(declare(project, { ...NETWORK, other: OTHER, port }), 'after', /^port update$/);
    await converge(declare(project, before));
    expect(await inventory(lab, 'subnet')).toEqual(['subnet sub 10.1.0.0/24']);
    expect(await sdk(lab, 'network.ports')).toMatchObject([{ fixed_ips: [{ ip_address: '10.1.0.5' }] }]);
  });

  test('a server restarts after an interrupted stop or for a new flavor, and for no other edit to what it uses', async () => {
    const lab = asAdmin(base);
    const resources = (edited, vcpus = 1) => ({
      net: { ...NETWORK.net, mtu: edited ? 1300 : 1400 },
      sub: { ...NETWORK.sub, dns_servers: edited ? ['10.1.0.53'] : [] },
      port: { ...PORT, port_security: !edited },
      size: {
        kind: 'openstack.flavor',
        name: 'own',
        vcpus,
        memory: '256MiB',
        disk: '1GiB',
        extra_specs: { a: String(edited) },
      },
      data: { ...VOLUME, metadata: { a: String(edited) } },
      vm: { ...SERVER, flavor: '${{ size }}', interfaces: [{ port: 'port' }], volumes: ['data'] },
    });
    const project = projectWith(lab, resources(false), QUICK);
    await project.apply();
    const { id } = await serverIn(lab);
    const powerActions = async () =>
      (await actionsOn(lab, id)).filter((action) => !/create|attach|detach/.test(action));
    await declare(project, resources(true)).apply('--deny', 'restart');
    expect(await powerActions()).toEqual([]);
    expect(await declare(project, resources(true, 2)).plan()).toContainEqual(
      expect.objectContaining({ address: 'vm', impact: 'restart' }),
    );

    const stopped = { ...resources(true), vm: { ...resources(true).vm, running: false } };
    await interrupt(declare(project, stopped), 'before', /^vm stop$/);
    expect(await declare(project, resources(true)).plan()).toMatchObject([{ address: 'vm', impact: 'restart' }]);
    await converge(project);
    expect(await powerActions()).toEqual(['start', 'stop']);
  });

  test.each(['data', null])(
    'after a restore, no blank volume takes the place of a newer one (name: %s)',
    async (name) => {
      const lab = await newTenant(base);
      const project = projectWith(lab, { vm: SERVER }, QUICK);
      await project.apply();
      const resources = { data: { ...VOLUME, name }, vm: { ...SERVER, volumes: ['${{ data }}'] } };
      await declare(project, resources).apply();
      const [{ id }] = await sdk<Seen[]>(lab, 'block_storage.volumes');
      await project.ok('state', 'restore');
      expect(await failure(project, 'apply', '--auto-approve')).toContain(`import: ${id}`);
      await converge(declare(project, { ...resources, data: { ...resources.data, import: id } }));
      expect(await sdk(lab, 'block_storage.volumes')).toMatchObject([{ id, status: 'in-use' }]);
    },
  );

  test('after a restore to the middle of its create, an image is not uploaded again', async () => {
    const glance = await proxied(await newTenant(base), 'image');
    const project = projectWith(glance.lab, { os: { kind: 'openstack.image', name: 'os', source: 'os.img' } }, QUICK);
    await interrupt(project.write(Buffer.alloc(4096, 1), 'os.img'), 'before', /^os upload$/);
    await project.apply();
    await project.ok('state', 'restore');
    expect(await project.statuses()).toEqual({ os: 'pending' });
    await converge(project);
    expect(glance.lines.filter((line) => line.startsWith('PUT'))).toHaveLength(1);
  });
});
