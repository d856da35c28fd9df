import { expect, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { asAdmin, eventually, type Seen, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../../fixtures/labs/openstack/tenants.ts';
import { converge, failure, only, projectWith, proxied, SERVER, VOLUME } from '../support.ts';

async function serverIn(lab: RunningLab) {
  const { id } = await only(lab, 'compute.servers', 'vm');
  const show = () => sdk(lab, 'compute.get_server', id);
  const request = (json: object) => sdk(asAdmin(lab), 'compute.post', `/servers/${id}/action`, { json });
  return {
    show,
    request,
    async bringTo(status: string, json: object) {
      await request(json);
      await eventually(`it is ${status}`, () => show().then((now) => now.status === status && !now.task_state));
    },
    /** What Nova has logged since the create, oldest first. From microversion 2.21 the log outlives the server. */
    async history() {
      const path = `/servers/${id}/os-instance-actions`;
      const log = await sdk<{ instanceActions: { action: string }[] }>(lab, 'compute.get', path, {
        microversion: '2.21',
      });
      return log.instanceActions
        .map(({ action }) => action)
        .toReversed()
        .slice(1);
    },
  };
}

async function expectOnlyVolumeLeft(lab: RunningLab) {
  // Nova lists a server as DELETED for a moment before it drops it.
  expect((await sdk<Seen[]>(lab, 'compute.servers')).filter(({ status }) => status !== 'DELETED')).toEqual([]);
  expect(await sdk(lab, 'block_storage.volumes')).toMatchObject([{ name: 'data', status: 'available' }]);
}

export function serverPower(base: RunningLab) {
  test('power: a server is created stopped, then started and stopped', async () => {
    const lab = await newTenant(base);
    const project = projectWith(lab, { vm: { ...SERVER, running: false } });
    await converge(project);
    const server = await serverIn(lab);
    expect(await server.show()).toMatchObject({ status: 'SHUTOFF' });
    await converge(project.write({ resources: { vm: SERVER } }));
    expect(await server.show()).toMatchObject({ status: 'ACTIVE' });
    await converge(project.write({ resources: { vm: { ...SERVER, running: false } } }));
    expect(await server.show()).toMatchObject({ status: 'SHUTOFF' });
    expect(await server.history()).toEqual(['stop', 'start', 'stop']);
  });

  test.each([
    ['PAUSED', 'pause', 'unpause'],
    ['SUSPENDED', 'suspend', 'resume'],
    ['SHELVED_OFFLOADED', 'shelve', 'unshelve'],
  ])('power: a %s server is left alone under running: false, and runs again under true', async (status, halt, undo) => {
    const lab = await newTenant(base);
    const project = projectWith(lab, { vm: SERVER });
    await project.apply();
    const server = await serverIn(lab);
    await server.bringTo(status, { [halt]: null });

    await converge(project.write({ resources: { vm: { ...SERVER, running: false, description: 'edited' } } }));
    expect(await server.show()).toMatchObject({ status, description: 'edited' });
    expect(await server.history()).toEqual([halt]);

    await converge(project.write({ resources: { vm: SERVER } }));
    expect(await server.show()).toMatchObject({ status: 'ACTIVE' });
    expect(await server.history()).toEqual([halt, undo]);
  });

  test.each([
    { status: 'ACTIVE', volumes: [], history: ['delete'] },
    { status: 'ACTIVE', volumes: ['data'], history: ['stop', 'delete'] },
    { status: 'PAUSED', volumes: ['data'], halt: 'pause', history: ['pause', 'unpause', 'stop', 'delete'] },
    { status: 'SUSPENDED', volumes: ['data'], halt: 'suspend', history: ['suspend', 'delete'] },
    { status: 'RESCUE', volumes: ['data'], halt: 'rescue', history: ['rescue', 'delete'] },
  ])('power: deleting a server that is $status with volumes $volumes', async ({ status, volumes, halt, history }) => {
    const lab = await newTenant(base);
    const project = projectWith(lab, { data: VOLUME, vm: { ...SERVER, volumes } });
    await project.apply();
    const server = await serverIn(lab);
    if (halt) await server.bringTo(status, { [halt]: null });

    await project.write({ providers: { openstack: { settle_time: '5s' } }, resources: { data: VOLUME } }).apply();
    expect(await server.history()).toEqual(history);
    await expectOnlyVolumeLeft(lab);
  });

  test("power: stopping a locked server fails with Nova's reason, and claims no power cut", async () => {
    const lab = await newTenant(base);
    const project = projectWith(lab, { vm: SERVER });
    await project.apply();
    const server = await serverIn(lab);
    await server.request({ lock: null });

    const resources = { vm: { ...SERVER, running: false } };
    project.write({ providers: { openstack: { settle_time: '1s' } }, resources });
    const stderr = await failure(project, 'apply', '--auto-approve');
    expect(stderr).toMatch(/409: Instance \S+ is locked/);
    expect(stderr).not.toMatch(/power was cut/);
    expect(await server.show()).toMatchObject({ status: 'ACTIVE' });
  });

  test('power: a stop that ends in ERROR fails an update, but not a delete', async () => {
    const lab = await newTenant(base);
    const nova = await proxied(lab, 'compute');
    const vm = { ...SERVER, volumes: ['data'] };
    const project = projectWith(nova.lab, { data: VOLUME, vm });
    await project.apply();
    const server = await serverIn(lab);
    let stops = 0;
    nova.intercept = async ({ line }) => {
      if (!/^POST .*\/action$/.test(line)) return undefined;
      stops++;
      await server.request({ 'os-resetState': { state: 'error' } });
      return { status: 202 };
    };

    project.write({ resources: { data: VOLUME, vm: { ...vm, running: false } } });
    expect(await failure(project, 'apply', '--auto-approve')).toMatch(/Nova put it in ERROR/);

    await server.request({ 'os-resetState': { state: 'active' } });
    await project.write({ resources: { data: VOLUME } }).apply();
    expect(stops).toBe(2);
    await expectOnlyVolumeLeft(lab);
  });
}
