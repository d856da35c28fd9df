/** What clouds do that are set up otherwise than the lab is by default. */
import { expect, onTestFinished, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { asAdmin, eventually, type Seen, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { configure } from '../../../../fixtures/labs/openstack/settings.ts';
import { cloudEntry, newTenant, withCloudEntry } from '../../../../fixtures/labs/openstack/tenants.ts';
import {
  converge,
  destroyAll,
  failure,
  NETWORK,
  only,
  PORT,
  PUBLIC_KEY,
  projectWith,
  proxied,
  SERVER,
  VOLUME,
  withSettings,
} from '../support.ts';

const ON_VOLUME = { ...SERVER, image: null, boot_volume: { image: 'blank', size: '1GiB' } };

export function loginsAndKeys(base: RunningLab) {
  test('OS_TOKEN stands in for an OIDC login, whether OS_CLOUD or the manifest names the cloud', async () => {
    const OS_TOKEN = await sdk<string>(base, 'session.get_token');
    const lab = withCloudEntry(base, { ...cloudEntry(base), auth_type: 'v3oidcpassword' });
    expect(await failure(projectWith(lab, NETWORK), 'plan')).toContain('auth_type v3oidcpassword is not supported');
    for (const settings of [undefined, { cloud: 'lab' }]) {
      const project = projectWith({ ...lab, env: { ...lab.env, OS_TOKEN } }, NETWORK, settings);
      expect(await project.actions()).toEqual(['create net', 'create sub']);
    }
  });

  test('a key pair can be named like an e-mail address, and a Nova that cannot take that refuses at plan', async () => {
    const key = { kind: 'openstack.keypair', name: 'ann@example.org', public_key: PUBLIC_KEY };
    const project = projectWith(base, { key });
    await converge(project);
    await only(base, 'compute.keypairs', key.name);
    await project.destroy();

    const proxy = await proxied(base, 'compute');
    const yoga = { status: 200, body: JSON.stringify({ version: { version: '2.90', min_version: '2.1' } }) };
    proxy.intercept = ({ line }) => (line === 'GET /v2.1/' ? yoga : undefined);
    expect(await failure(projectWith(proxy.lab, { key }), 'plan')).toContain('only from the Zed release on');
  });
}

export function otherClouds(base: RunningLab) {
  test("a boot volume is made in its server's zone, unless it names another", async () => {
    const lab = await newTenant(base);
    await withSettings(lab, 'nova', { 'cinder.cross_az_attach': false });
    await withSettings(lab, 'cinder', { default_availability_zone: 'far' });
    const project = projectWith(lab, { vm: { ...ON_VOLUME, availability_zone: 'nova' } });
    await converge(project);
    expect((await only(lab, 'block_storage.volumes', 'vm-root')).availability_zone).toBe('nova');

    await configure(lab, 'nova', { 'cinder.cross_az_attach': null });
    const boot_volume = { ...ON_VOLUME.boot_volume, availability_zone: 'far' };
    await converge(project.write({ resources: { vm: { ...ON_VOLUME, availability_zone: 'nova', boot_volume } } }));
    expect((await only(lab, 'block_storage.volumes', 'vm-root')).availability_zone).toBe('far');
    // A volume that is in another zone already, as after an upgrade, stays there.
    project.write({ resources: { vm: { ...ON_VOLUME, availability_zone: 'nova' } } });
    expect(await project.actions()).toEqual([]);
    await destroyAll(project, lab);
  });

  test('with soft delete, a server is replaced and destroyed, and one deleted by hand returns on its volumes', async () => {
    const lab = await newTenant(base);
    await withSettings(lab, 'nova', { reclaim_instance_interval: 86_400 });
    const vm = { ...ON_VOLUME, interfaces: [{ port: 'port' }], volumes: ['data'], timeouts: { delete: '90s' } };
    const project = projectWith(lab, { ...NETWORK, port: PORT, data: VOLUME, vm });
    await project.apply();
    await project.apply('--replace', 'vm');

    const [{ id }, root] = [
      await only(lab, 'compute.servers', 'vm'),
      await only(lab, 'block_storage.volumes', 'vm-root'),
    ];
    await sdk(lab, 'compute.delete_server', id);
    await eventually('it is deleted', async () => (await sdk(lab, 'compute.get_server', id)).status === 'SOFT_DELETED');
    expect((await project.run('plan')).stderr).toContain(`openstack server restore ${id}`);
    await converge(project);
    const successor = await only(lab, 'compute.servers', 'vm');
    expect([successor.status, successor.id === id]).toEqual(['ACTIVE', false]);
    expect((successor.attached_volumes as Seen[]).map((volume) => volume.id)).toContain(root.id);
    await destroyAll(project, lab);
    await expect(sdk(lab, 'compute.get_server', successor.id)).rejects.toThrow('NotFound');
  });

  test('vcpus and memory pick a flavor whose disk holds the image', async () => {
    const lab = await newTenant(base);
    for (const [name, ram, disk] of [
      ['diskless', 64, 0],
      ['cramped', 128, 1],
      ['fitting', 192, 3],
    ]) {
      const { id } = await sdk(asAdmin(lab), 'compute.create_flavor', { name, vcpus: 7, ram, disk });
      onTestFinished(() => sdk(asAdmin(lab), 'compute.delete_flavor', id));
    }
    const os = { kind: 'openstack.image', name: 'os', source: 'os.raw', min_disk: '2GiB' };
    const sized = { ...SERVER, flavor: null, vcpus: 7 };
    const resources = {
      os,
      plain: { ...sized, name: 'plain' },
      big: { ...sized, name: 'big', image: '${{ os }}' },
      onVolume: { ...ON_VOLUME, name: 'onVolume', flavor: null, vcpus: 7 },
    };
    const project = projectWith(lab, resources).write(Buffer.alloc(4096, 1), 'os.raw');
    await converge(project);
    const servers = await sdk<Seen[]>(lab, 'compute.servers');
    expect(Object.fromEntries(servers.map(({ name, flavor }) => [name, (flavor as Seen).original_name]))).toEqual({
      plain: 'cramped',
      big: 'fitting',
      onVolume: 'diskless',
    });
    await destroyAll(project, lab);
    const named = await project.write({ resources: { vm: { ...SERVER, flavor: 'diskless' } } }).run('plan');
    expect(named.stderr).toContain('only administrators');
  });
}
