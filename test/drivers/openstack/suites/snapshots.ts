import { describe, expect, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { readDisk, writeDisk } from '../../../../fixtures/labs/openstack/disks.ts';
import { eventually, inventory, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../../fixtures/labs/openstack/tenants.ts';
import { newProject } from '../../../support/lab.ts';
import { converge, failure, only, projectWith, proxied, SERVER, VOLUME } from '../support.ts';
import { becomes, undoable, YES } from './undo.ts';

const ON_VOLUME = { ...SERVER, name: 'db', image: null, boot_volume: { image: 'blank', size: '1GiB' } };
const BASE = { kind: 'openstack.image', name: 'base', source: 'base.img', properties: { os_distro: 'ours' } };

export function snapshots(shared: RunningLab) {
  describe('snapshots', () => {
    test('outlast an update, a destroy and its undo, and go when the trash is emptied', async () => {
      const lab = await newTenant(shared);
      const before = await inventory(lab);
      const stack = {
        base: BASE,
        data: VOLUME,
        vm: { ...SERVER, image: '${{ base }}', volumes: ['data'] },
        db: ON_VOLUME,
      };
      const project = newProject(lab.env)
        .write(Buffer.alloc(1 << 20, 1), 'base.img')
        .write(undoable(stack));
      await project.apply();
      const disks = [
        (await only(lab, 'compute.servers', 'vm')).id,
        (await only(lab, 'block_storage.volumes', 'db-root')).id,
      ];
      for (const name of ['one', 'two']) {
        for (const id of disks) writeDisk(lab, id, name);
        const { status, stderr } = await project.run('snapshot', 'create', name);
        expect([status, stderr]).toEqual([0, expect.stringContaining('the snapshot leaves out the volume data')]);
      }
      const os = { kind: 'openstack.image', lookup: { properties: BASE.properties } };
      await newProject(lab.env).write({ resources: { os } }).ok('plan');

      const grown = { ...ON_VOLUME, boot_volume: { image: 'blank', size: '2GiB' } };
      await converge(project.write(undoable({ ...stack, vm: { ...stack.vm, flavor: 'large' }, db: grown })));
      for (const name of ['one', 'two']) {
        await project.ok('snapshot', 'revert', name, YES);
        expect(disks.map((id) => readDisk(lab, id))).toEqual([name, name]);
        expect(await project.actions()).toEqual([]);
        await project.destroy();
        await project.ok('undo', YES);
        expect(await project.actions()).toEqual([]);
      }
      await project.destroy();
      const emptied = await project.ok('trash', 'empty', YES);
      for (const listed of ['snapshot "one"', 'snapshot "db@two"']) expect(emptied).toContain(listed);
      expect(await inventory(lab)).toEqual(before);
    });

    test('an image that somebody made of a server is listed and outlives it, and a rebuild by hand still shows', async () => {
      const lab = await newTenant(shared);
      const project = projectWith(lab, { vm: SERVER });
      await project.apply();
      const { id } = await only(lab, 'compute.servers', 'vm');
      await project.ok('snapshot', 'create', 'ours');
      await project.ok('snapshot', 'revert', 'ours', YES);
      const act = async (json: object) => {
        await sdk(lab, 'compute.post', `/servers/${id}/action`, { json, microversion: '2.79' });
        await becomes(lab, id, 'ACTIVE');
      };
      await act({ createImage: { name: 'golden' } });
      const listed = JSON.parse(await project.ok('snapshot', 'list', '--json'));
      expect(listed.map(({ name }) => name)).toEqual(['ours', 'golden']);
      await act({ rebuild: { imageRef: (await only(lab, 'image.images', 'golden')).id } });
      expect(await project.actions()).toEqual(['replace vm']);
      await project.ok('snapshot', 'revert', 'ours', YES);
      expect(await project.actions()).toEqual([]);
      await project.destroy();
      expect(await inventory(lab, 'image')).toEqual(['image blank', 'image golden']);
    });

    test('a snapshot that another server is made from outlives its own', async () => {
      const lab = await newTenant(shared);
      const project = projectWith(lab, { vm: SERVER });
      await project.apply();
      for (const name of ['good', 'bad']) await project.ok('snapshot', 'create', name);
      const resources = { vm: { ...SERVER, image: 'vm@good' } };
      expect(await failure(project.write({ resources }), 'plan')).toContain('this plan deletes with its server');
      await converge(project.write(undoable(resources)));
      await project.ok('trash', 'empty', YES);
      expect(await inventory(lab, 'image')).toEqual(['image blank', 'image vm@good']);
      await project.write({ resources }).destroy();
    });

    test('a boot volume that outlives its server keeps its snapshots', async () => {
      const lab = await newTenant(shared);
      await projectWith(lab, { data: { ...VOLUME, image: 'blank' } }).apply();
      const project = projectWith(lab, { vm: { ...SERVER, image: null, boot_volume: { volume: 'data' } } });
      await project.apply();
      await project.ok('snapshot', 'create', 'one');
      await project.destroy();
      expect(await inventory(lab, 'snapshot')).toHaveLength(1);
    });

    test('a cloud older than Zed refuses the revert of a boot volume before the server is stopped', async () => {
      const lab = await newTenant(shared);
      const proxy = await proxied(lab, 'compute');
      const yoga = { status: 200, body: JSON.stringify({ version: { version: '2.90', min_version: '2.1' } }) };
      proxy.intercept = ({ line }) => (line === 'GET /v2.1/' ? yoga : undefined);
      const project = projectWith(proxy.lab, { db: ON_VOLUME });
      await project.apply();
      expect((await project.run('snapshot', 'create', 'one')).stderr).toContain(
        'this cloud cannot revert a boot volume',
      );
      expect(await failure(project, 'snapshot', 'revert', 'one', YES)).toContain('openstack volume create --snapshot');
      expect((await only(lab, 'compute.servers', 'db')).status).toBe('ACTIVE');
      await project.destroy();
      expect(await inventory(lab, 'volume', 'snapshot')).toEqual([]);
    });

    test('the next apply deletes the copies of a revert that was killed', async () => {
      const lab = await newTenant(shared);
      const project = projectWith(lab, { db: ON_VOLUME });
      await project.apply();
      await project.ok('snapshot', 'create', 'one');
      const before = await inventory(lab);
      const revert = project.start('snapshot', 'revert', 'one', YES);
      await eventually('it has made a copy', async () => (await inventory(lab, 'volume')).length > 1);
      revert.child.kill('SIGKILL');
      await revert.finished;
      await converge(project);
      expect(await inventory(lab)).toEqual(before);
      await project.destroy();
    });
  });
}
