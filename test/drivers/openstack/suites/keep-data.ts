/** `keep_data`, and copies of a server's disk. The lab's disks are small files, which its mock drivers copy. */
import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { readDisk, readImage, writeDisk } from '../../../../fixtures/labs/openstack/disks.ts';
import { asAdmin, eventually, inventory, type Seen, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../../fixtures/labs/openstack/tenants.ts';
import { Case } from '../../../support/conformance.ts';
import { changeOfCourse } from '../../../support/conformance-course.ts';
import { newProject } from '../../../support/lab.ts';
import { converge, failure, NETWORK, only, PUBLIC_KEY, projectWith, SERVER, VOLUME, withSettings } from '../support.ts';

const lifecycle = { keep_data: true };
const ON_VOLUME = { ...SERVER, image: null, boot_volume: { image: 'blank', size: '1GiB' } };
const BAKED = { kind: 'openstack.image', name: 'baked', from_machine: '${{ builder }}' };

const server = (lab, name = 'vm') => only(lab, 'compute.servers', name);
const volume = (lab, name) => only(lab, 'block_storage.volumes', name);
const refusal = (project, resources) => failure(project.write({ resources }), 'plan');
const strictDrift = async (project) =>
  JSON.parse((await project.run('plan', '--drift', '--strict', '--json')).stdout).changes;

/** The conformance suite's crashes in one change, each followed by the old manifest and by the same one. */
function crashes(lab, sample) {
  const platform = { inventory: () => inventory(lab, 'server', 'image', 'volume'), crashSample: 1 };
  const full = { providers: () => ({ openstack: { settle_time: '1s' } }), edits: [], ...sample };
  describe(sample.title, () => changeOfCourse(() => new Case(lab, platform, full).open(), lab, full));
  return () => new Case(lab, platform, full).open();
}

export function goldenImage(shared: RunningLab) {
  test('an image is copied from a running server, boots another, and outlives the first', async () => {
    const lab = await newTenant(shared);
    const builder = { ...SERVER, name: 'builder' };
    const project = projectWith(lab, { builder });
    await project.apply();
    writeDisk(lab, (await server(lab, 'builder')).id, 'provisioned');
    const vm = { ...SERVER, image: '${{ baked }}' };
    await project.write({ resources: { builder, baked: BAKED, vm } }).apply('--deny', 'restart');
    expect(readDisk(lab, (await server(lab)).id)).toBe('provisioned');
    const { id } = await only(lab, 'image.images', 'baked');
    await project.write({ resources: { baked: { ...BAKED, from_machine: null }, vm } }).apply();
    expect(await only(lab, 'image.images', 'baked')).toMatchObject({ id, status: 'active' });
    expect(await inventory(lab, 'server')).toEqual(['server vm']);
  });
}

export function copies(shared: RunningLab) {
  describe('copies of a server', () => {
    test('one manifest copies its disks to images and volumes, and a new builder is copied anew', async () => {
      const lab = await newTenant(shared);
      const before = await inventory(lab);
      const base = { kind: 'openstack.image', name: 'base', source: 'base.img', properties: { os_distro: 'ours' } };
      const stack = {
        base,
        data: VOLUME,
        builder: {
          ...ON_VOLUME,
          name: 'builder',
          boot_volume: { image: '${{ base }}', size: '1GiB' },
          volumes: ['data'],
        },
        local: { ...SERVER, name: 'local', image: '${{ base }}' },
      };
      const project = newProject(lab.env).write(Buffer.alloc(1024, 'b'), 'base.img');
      await project.write({ resources: stack }).apply();
      writeDisk(lab, (await volume(lab, 'builder-root')).id, 'its root');
      writeDisk(lab, (await volume(lab, 'data')).id, 'its data');
      const resources = {
        ...stack,
        baked: { ...BAKED, tags: ['golden'], properties: { role: 'web' } },
        plain: { ...BAKED, name: 'plain', from_machine: '${{ local }}', visibility: 'private' },
        root: { ...VOLUME, name: 'root', from_machine: '${{ builder }}' },
        clone: { ...VOLUME, name: 'clone', size: '2GiB', from_machine: '${{ builder }}', from_disk: 'data' },
        vm: { ...SERVER, image: '${{ baked }}' },
        db: { ...ON_VOLUME, name: 'db', boot_volume: { volume: '${{ root }}' } },
      };
      await converge(project.write({ resources }));
      const disks = async () =>
        [await server(lab), await volume(lab, 'root'), await volume(lab, 'clone')].map(({ id }) => readDisk(lab, id));
      expect(await disks()).toEqual(['its root', 'its root', 'its data']);
      expect(await only(lab, 'image.images', 'baked')).toMatchObject({ tags: ['golden'], os_distro: 'ours' });
      expect(await inventory(lab, 'volume', 'snapshot')).toEqual(
        ['builder-root', 'clone', 'data', 'root'].map((name) => `volume ${name}`),
      );
      expect(await strictDrift(project)).toEqual([]);
      expect(await project.ok('snapshot', 'list')).not.toContain('plain');
      await project.apply('--replace', 'builder');
      expect(await disks()).toEqual(['b'.repeat(1024), 'b'.repeat(1024), 'its data']);
      await project.destroy();
      expect(await inventory(lab)).toEqual(before);
    });

    test('what cannot be copied is refused at plan', async () => {
      const lab = await newTenant(shared);
      const builder = { ...SERVER, name: 'builder', volumes: ['data'] };
      const data = { ...VOLUME, size: '2GiB' };
      const project = projectWith(lab, { data, builder });
      await project.apply();
      const copy = { ...VOLUME, name: 'copy', from_machine: 'builder' };
      expect(await refusal(project, { data, builder, copy })).toContain('Cinder clones only a volume');
      expect(await refusal(project, { data, builder, copy: { ...copy, from_disk: 'dta' } })).toContain('root, data');
      const second = newProject(lab.env);
      expect(await refusal(second, { copy })).toContain('Cinder clones only a volume');
      expect(await refusal(second, { copy: { ...copy, from_disk: 'dta' } })).toContain('root, data');
      expect(await refusal(second, { copy: { ...copy, from_disk: 'data' } })).toContain('has 2GiB');
      expect(await refusal(second, { baked: { ...BAKED, from_machine: null } })).toContain('an image needs a source');
      await project.write({ resources: { data, builder } }).destroy();
    });

    for (const [title, builder] of Object.entries({ 'a local disk': SERVER, 'a boot volume': ON_VOLUME })) {
      const verify = async (lab, id) =>
        expect(await only(lab, 'image.images', 'baked')).toMatchObject({ id, status: 'active', tags: ['golden'] });
      const fields = { ...BAKED, tags: ['golden'] };
      const sample = { title: `an image of ${title}`, kind: BAKED.kind, needs: { builder }, fields, verify };
      const open = crashes(shared, { ...sample, irreplaceable: ['builder'] });
      test(`a crash in the copy of ${title} is followed by the same manifest`, async () => {
        const run = await open();
        const arrange = async () => {
          run.declare(undefined);
          await run.apply();
          run.declare({});
        };
        expect(await run.crashEverywhere(arrange, verify)).toBeGreaterThan(0);
        await run.destroy();
      });
    }
  });
}

export function keepingData(shared: RunningLab) {
  describe('keep_data', () => {
    let admin: RunningLab;
    const setSpare = async (status) => {
      const services = await sdk<Seen[]>(admin, 'compute.services');
      const path = `/os-services/${services.find(({ host }) => host === 'spare')?.id}`;
      await sdk(admin, 'compute.put', path, { json: { status }, microversion: '2.79' });
    };
    // The lab's scheduler enforces only the zones that have an aggregate.
    const aggregates = new Map<string, Seen>();
    beforeAll(async () => {
      admin = asAdmin(shared);
      for (const [host, availability_zone] of Object.entries({ lab: 'nova', spare: 'other' })) {
        const aggregate = await sdk(admin, 'compute.create_aggregate', { name: randomUUID(), availability_zone });
        await sdk(admin, 'compute.add_host_to_aggregate', aggregate.id, host);
        aggregates.set(host, aggregate);
      }
      await setSpare('enabled');
    });
    afterAll(async () => {
      await setSpare('disabled');
      for (const [host, { id }] of aggregates) {
        await sdk(admin, 'compute.remove_host_from_aggregate', id, host);
        await sdk(admin, 'compute.delete_aggregate', id);
      }
    });
    const HERE = { ...SERVER, availability_zone: 'nova', lifecycle };

    test('two servers swap their names, and what needs a new server is refused with the reason', async () => {
      const lab = await newTenant(shared);
      const key = { kind: 'openstack.keypair', name: randomUUID(), public_key: PUBLIC_KEY };
      const root = { ...VOLUME, name: 'root', image: 'blank', lifecycle };
      const [a, b] = [{ ...HERE }, { ...HERE, image: null, boot_volume: { volume: '${{ root }}' } }];
      const project = projectWith(lab, { key, root, a: { ...a, name: 'one' }, b: { ...b, name: 'two' } });
      await project.apply();
      const ids = [(await server(lab, 'one')).id, (await server(lab, 'two')).id];
      const swapped = { key, root, a: { ...a, name: 'two' }, b: { ...b, name: 'one' } };
      await project.write({ resources: swapped }).apply('--deny', 'live');
      expect([(await server(lab, 'two')).id, (await server(lab, 'one')).id]).toEqual(ids);
      for (const [name, edit, words] of [
        ['a', { cloud_init: { user: 'bo' } }, /only on a new server[\s\S]*--replace, which loses its root disk/],
        ['b', { keypair: '${{ key }}' }, /only on a new server[\s\S]*--replace: its boot volume stays/],
        ['a', { config_drive: true }, /only when it creates a server/],
        ['a', { availability_zone: 'nova:lab' }, /cannot name another host/],
        ['root', { availability_zone: 'far' }, /only with its type/],
      ])
        expect(await refusal(project, { ...swapped, [name]: { ...swapped[name], ...edit } })).toMatch(words);
      await project.write({ resources: swapped }).destroy();
    });

    test('a volume is retyped to another back end with its data', async () => {
      const lab = await newTenant(shared);
      const extra_specs = { 'RESKEY:availability_zones': 'far' };
      const type = await sdk(admin, 'block_storage.create_type', { name: randomUUID(), extra_specs });
      const project = projectWith(lab, { data: { ...VOLUME, lifecycle } });
      await project.apply();
      const { id } = await volume(lab, 'data');
      writeDisk(lab, id, 'its data');
      project.write({ resources: { data: { ...VOLUME, lifecycle, type: type.name } } });
      const snapshot = await sdk(lab, 'block_storage.create_snapshot', { name: 'theirs', volume_id: id });
      await eventually(
        'it is made',
        async () => (await only(lab, 'block_storage.snapshots', 'theirs')).status === 'available',
      );
      expect(await failure(project, 'apply', '--auto-approve')).toMatch(/moves no volume[\s\S]*could not retype/);
      await sdk(lab, 'block_storage.delete_snapshot', snapshot.id);
      await eventually('it is gone', async () => (await inventory(lab, 'snapshot')).length === 0);
      await converge(project);
      expect(await volume(lab, 'data')).toMatchObject({ id, volume_type: type.name, availability_zone: 'far' });
      expect(readDisk(lab, id)).toBe('its data');
      await project.destroy();
    });

    test('a server moves to another zone with its id, disks and address, running or stopped', async () => {
      const lab = await newTenant(shared);
      const vm = { ...HERE, interfaces: [{ network: '${{ net }}' }], volumes: ['data'] };
      const db = { ...ON_VOLUME, name: 'db', availability_zone: 'nova', running: false, lifecycle };
      const inZone = (availability_zone) => ({
        undo: { keep: '1d' },
        resources: { ...NETWORK, data: VOLUME, vm: { ...vm, availability_zone }, db: { ...db, availability_zone } },
      });
      const project = newProject(lab.env).write(inZone('nova'));
      await project.apply();
      const { id, addresses, attached_volumes } = await server(lab);
      const before = await inventory(lab, 'image', 'volume');
      writeDisk(lab, id, 'its data');
      expect(await project.write(inZone('other')).plan()).toMatchObject([
        { address: 'db', action: 'update', caveats: [expect.stringContaining('boots it')] },
        { address: 'vm', action: 'update', impact: 'restart' },
      ]);
      await converge(project);
      expect(await server(lab)).toMatchObject({
        id,
        addresses,
        attached_volumes,
        status: 'ACTIVE',
        availability_zone: 'other',
      });
      expect(await server(lab, 'db')).toMatchObject({ status: 'SHUTOFF', availability_zone: 'other' });
      expect([readDisk(lab, id), await inventory(lab, 'image', 'volume')]).toEqual(['its data', before]);
      await project.ok('undo', '--auto-approve');
      expect(await server(lab)).toMatchObject({ id, status: 'ACTIVE', availability_zone: 'nova' });

      await withSettings(lab, 'nova', { 'cinder.cross_az_attach': false });
      expect(await failure(project.write(inZone('other')), 'apply', '--auto-approve')).toMatch(
        /attach no volume across zones[\s\S]*does not match the volume/,
      );
      expect(await server(lab)).toMatchObject({ id, status: 'ACTIVE', availability_zone: 'nova' });
      expect(await server(lab, 'db')).toMatchObject({ status: 'SHUTOFF', availability_zone: 'nova' });
      await converge(project.write({ ...inZone('nova'), undo: null }));
      await project.destroy();
    });

    test('a server that cannot leave its host comes back, and an ephemeral disk refuses the move', async () => {
      const lab = await newTenant(shared);
      const flavor = await sdk(admin, 'compute.create_flavor', {
        name: randomUUID(),
        vcpus: 1,
        ram: 256,
        disk: 1,
        ephemeral: 1,
      });
      const db = { ...HERE, name: 'db', flavor: flavor.name };
      const providers = { openstack: { settle_time: '1s' } };
      const project = projectWith(lab, { vm: HERE, db }, providers.openstack);
      await project.apply();
      expect(await refusal(project, { vm: HERE, db: { ...db, availability_zone: 'other' } })).toContain(
        'ephemeral disk',
      );
      await withSettings(lab, 'nova', { shelved_offload_time: -1 });
      project.write({ providers, resources: { vm: { ...HERE, availability_zone: 'other' }, db } });
      expect(await failure(project, 'apply', '--auto-approve')).toContain('has not released it from its host');
      expect(await server(lab)).toMatchObject({ status: 'ACTIVE', availability_zone: 'nova' });
      await converge(project.write({ providers, resources: { vm: { ...HERE, availability_zone: null }, db } }));
      await project.destroy();
      await sdk(admin, 'compute.delete_flavor', flavor.id);
    });

    const isIn = (availability_zone) => async (lab, id) =>
      expect(await server(lab)).toMatchObject({ id, status: 'ACTIVE', availability_zone });
    const moved = { title: 'the same zone', fields: { availability_zone: 'other' }, verify: isIn('other') };
    crashes(shared, {
      ...{ title: 'a server that moves', kind: SERVER.kind, fields: HERE, verify: isIn('nova') },
      edits: [{ ...moved, title: 'another zone', action: 'update', impact: 'restart', third: moved }],
      marker: {
        write: async (lab, id, text) => writeDisk(lab, id, text),
        async holds(lab, id, text) {
          const found = (await sdk<Seen[]>(lab, 'compute.servers')).find((one) => one.id === id);
          if (found?.status !== 'SHELVED_OFFLOADED') return !!found && readDisk(lab, id) === text;
          return readImage(lab, (await only(lab, 'image.images', 'vm-shelved')).id) === text;
        },
      },
    });
  });
}
