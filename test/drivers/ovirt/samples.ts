/** Conformance samples. All but their markers use only the engine's API, so they work on a real engine too. */

import { expect } from 'vitest';
import { disksWith, writeToDisk } from '../../../fixtures/labs/ovirt/guest.ts';
import { iso, noise, sampleImage, xz } from '../../../fixtures/labs/ovirt/image.ts';
import { docs, text } from '../../../fixtures/labs/ovirt/simulator/xml.ts';
import { byName, call, get, holds, idOf, list, power, remove, until } from '../../../fixtures/labs/ovirt/witness.ts';
import type { Sample } from '../../support/conformance.ts';

const cluster = process.env.VMCTL_OVIRT_CLUSTER ?? 'Default';
const storage_domain = process.env.VMCTL_OVIRT_STORAGE_DOMAIN ?? 'data';
const name = 'vmctl-test';
const [MiB, GiB] = [2 ** 20, 2 ** 30];
const [first, second, raw] = [sampleImage('first'), sampleImage('second'), noise('raw', MiB)];

const groups = async (lab) => `/clusters/${idOf(await byName(lab, '/clusters', cluster))}/affinitygroups`;
const pathOf = async (lab, collection) => (typeof collection === 'string' ? collection : collection(lab));
const shows = (collection, wanted) => async (lab, id) =>
  expect(await get(lab, `${await pathOf(lab, collection)}/${id}`)).toMatchObject(wanted);
const edit = (title, fields, impact, verify, action = 'update') => ({ title, fields, action, impact, verify });
const vanishes = (collection) => async (lab, id) => remove(lab, `${await pathOf(lab, collection)}/${id}`);
const drifts = (collection, body) => async (lab, id) =>
  call(lab, 'PUT', `${await pathOf(lab, collection)}/${id}`, body);

const foreign = (collection, bodyFor) => async (lab) => {
  const parent = await pathOf(lab, collection);
  const path = `${parent}/${idOf(await call(lab, 'POST', parent, await bodyFor(lab)))}`;
  const before = await (/disks|templates/.test(parent) ? until(lab, path, 'ok') : get(lab, path));
  return async () => {
    expect(await get(lab, path)).toEqual(before);
    await remove(lab, path);
  };
};

const blankVm = (vmName) => ({ vm: { name: vmName, cluster: { name: cluster }, template: { name: 'Blank' } } });
const setUp = (project) =>
  project.write(xz(first), 'first.xz').write(second, 'second.qcow2').write(raw, 'image.raw').write(iso('cd'), 'cd.iso');
const diskHolds = (bytes) => async (lab, id) => expect(await holds(lab, id, bytes)).toBe(true);
const templateHolds = (bytes) => async (lab, id) => {
  const attachments = await list(lab, `/templates/${id}/diskattachments`);
  expect(attachments).toMatchObject([{ bootable: 'true' }]);
  await diskHolds(bytes)(lab, idOf(attachments[0]));
};
const vmPart = (part, wanted) => async (lab, id) => expect(await list(lab, `/vms/${id}/${part}`)).toMatchObject(wanted);
const runsWith = (wanted) => async (lab, id) =>
  expect(await until(lab, `/vms/${id}`, 'up')).toMatchObject({ ...wanted, next_run_configuration_exists: 'false' });
const sized = (bytes) => ({ active: 'true', disk: { provisioned_size: String(bytes) } });
const network = { kind: 'ovirt.network', name, clusters: [cluster] };

const irreversible = /cannot shrink/;

/** A marker in `count` disks. It lies past the end of the sample images, which `verify` compares. */
const markerIn = (count, disksOf) =>
  process.env.VMCTL_OVIRT_LIVE
    ? undefined
    : {
        async write(lab, id, marker) {
          for (const disk of await disksOf(lab, id)) writeToDisk(lab, disk, marker, 4 * MiB);
        },
        holds: async (lab, _, marker) => disksWith(lab, marker).length === count,
      };
export const disksOfVm = async (lab, id) => {
  const attachments = await list(lab, `/vms/${id}/diskattachments?follow=disk`);
  return attachments.filter((one) => String(text(one, 'disk.alias')).startsWith(`${name}-`)).map(idOf);
};

export const samples: Sample[] = [
  {
    kind: 'ovirt.tag',
    fields: { name, description: 'a <&> "b"' },
    verify: shows('/tags', { name, description: expect.stringMatching(/^a <&> "b" vmctl:/) }),
    edits: [edit('name', { name: `${name}-2` }, 'none', shows('/tags', { name: `${name}-2` }))],
    drift: drifts('/tags', { tag: { description: 'other' } }),
    vanish: vanishes('/tags'),
    namesake: foreign('/tags', () => ({ tag: { name } })),
  },
  {
    kind: 'ovirt.network',
    fields: { name, clusters: [cluster], vlan: 3901 },
    async verify(lab, id) {
      const attached = await list(lab, `/clusters/${idOf(await byName(lab, '/clusters', cluster))}/networks`);
      expect(attached.find((one) => idOf(one) === id)).toMatchObject({ name, vlan: { '@id': '3901' } });
    },
    edits: [
      edit('vlan and mtu', { vlan: null, mtu: 1400 }, 'live', async (lab, id) => {
        const doc = await get(lab, `/networks/${id}`);
        expect([doc.vlan, doc.mtu]).toEqual([undefined, '1400']);
      }),
      edit('name', { name: `${name}-2`, vlan: 3902 }, 'live', shows('/networks', { name: `${name}-2` }), 'replace'),
    ],
    drift: drifts('/networks', { network: { vlan: { '@id': 3903 } } }),
    vanish: vanishes('/networks'),
    namesake: foreign('/networks', async (lab) => ({
      network: { name, data_center: { '@id': text(await byName(lab, '/clusters', cluster), 'data_center.@id') } },
    })),
  },
  {
    kind: 'ovirt.vnic_profile',
    needs: { network },
    fields: { name: 'open', network: '${{ network }}', network_filter: 'none' },
    async verify(lab, id) {
      const doc = await get(lab, `/vnicprofiles/${id}`);
      expect([doc.name, doc.network_filter, doc.port_mirroring]).toEqual(['open', undefined, 'false']);
    },
    edits: [
      edit('filter', { network_filter: 'clean-traffic' }, 'live', async (lab, id) => {
        const filter = idOf(await byName(lab, '/networkfilters', 'clean-traffic'));
        await shows('/vnicprofiles', { network_filter: { '@id': filter } })(lab, id);
      }),
    ],
    drift: drifts('/vnicprofiles', { vnic_profile: { port_mirroring: true } }),
    vanish: vanishes('/vnicprofiles'),
    namesake: foreign('/vnicprofiles', async (lab) => ({
      vnic_profile: { name: 'open', network: { '@id': idOf(await byName(lab, '/networks', name)) } },
    })),
  },
  {
    kind: 'ovirt.affinity_group',
    fields: { name, cluster, vms_rule: { positive: false, enforcing: true } },
    verify: shows(groups, { vms_rule: { enabled: 'true', positive: 'false', enforcing: 'true' } }),
    edits: [edit('rule', { vms_rule: null, priority: 3 }, 'live', shows(groups, { vms_rule: { enabled: 'false' } }))],
    drift: drifts(groups, { affinity_group: { vms_rule: { enforcing: false } } }),
    vanish: vanishes(groups),
    namesake: foreign(groups, () => ({ affinity_group: { name } })),
  },
  {
    kind: 'ovirt.disk',
    setUp,
    fields: { name, storage_domain, source: 'image.raw' },
    verify: diskHolds(raw),
    edits: [
      edit('size and name', { size: '8MiB', name: `${name}-2` }, 'live', async (lab, id) => {
        await shows('/disks', { provisioned_size: String(8 * MiB), alias: `${name}-2`, status: 'ok' })(lab, id);
      }),
      edit(
        'blank',
        { source: null, size: '1GiB' },
        'data-loss',
        shows('/disks', { format: 'cow', status: 'ok' }),
        'replace',
      ),
    ],
    vanish: vanishes('/disks'),
    marker: markerIn(1, async (_, id) => [id]),
    sampledChanges: ['create'],
    namesake: foreign('/disks', () => ({
      disk: {
        alias: name,
        format: 'cow',
        provisioned_size: MiB,
        storage_domains: { storage_domain: { name: storage_domain } },
      },
    })),
  },
  {
    kind: 'ovirt.template',
    setUp,
    fields: { name, cluster, storage_domain, source: 'first.xz', description: 'one' },
    verify: templateHolds(first),
    edits: [
      edit('description', { description: 'two' }, 'none', shows('/templates', { description: 'two' })),
      edit('source', { source: 'second.qcow2' }, 'data-loss', templateHolds(second), 'replace'),
    ],
    drift: drifts('/templates', { template: { description: 'other' } }),
    vanish: vanishes('/templates'),
    async namesake(lab) {
      const vm = idOf(await call(lab, 'POST', '/vms', blankVm(`${name}-source`)));
      const checkAndRemove = await foreign('/templates', () => ({ template: { name, vm: { '@id': vm } } }))(lab);
      await until(lab, `/vms/${vm}`, 'down');
      await remove(lab, `/vms/${vm}`);
      return checkAndRemove;
    },
  },
  {
    kind: 'ovirt.vm',
    setUp,
    needs: {
      golden: { kind: 'ovirt.template', name, cluster, storage_domain, source: 'first.xz' },
      cd: { kind: 'ovirt.disk', name: 'vmctl-test.iso', storage_domain, source: 'cd.iso' },
      label: { kind: 'ovirt.tag', name },
      apart: { kind: 'ovirt.affinity_group', name, cluster, vms_rule: { positive: false } },
    },
    fields: {
      ...{ name, cluster, template: '${{ golden }}', memory: '512MiB', vcpus: 1, root_size: '2GiB' },
      ...{ interfaces: [{ profile: 'ovirtmgmt' }], tags: ['${{ label }}'], shutdown_timeout: '20s' },
    },
    async verify(lab, id) {
      await runsWith({ name, memory: String(512 * MiB) })(lab, id);
      await vmPart('diskattachments?follow=disk', [sized(2 * GiB)])(lab, id);
      await vmPart('nics', [{ name: 'ovirtmgmt' }])(lab, id);
      await vmPart('tags', [{ name }])(lab, id);
    },
    edits: [
      edit(
        'cores',
        { vcpus: null, topology: { cores: 2 } },
        'restart',
        runsWith({ cpu: { topology: { cores: '2' } } }),
      ),
      {
        irreversible,
        ...edit(
          'devices and memberships',
          {
            ...{ disks: [{ name: 'more', size: '1GiB' }], root_size: '3GiB', cdrom: '${{ cd }}', interfaces: [] },
            ...{ tags: [], affinity_groups: ['${{ apart }}'], high_availability: { priority: 50 } },
          },
          'live',
          async (lab, id) => {
            await runsWith({ high_availability: { enabled: 'true', priority: '50' } })(lab, id);
            const attachments = await list(lab, `/vms/${id}/diskattachments?follow=disk`);
            expect(attachments.map((one) => Number(text(one, 'disk.provisioned_size'))).sort()).toEqual([GiB, 3 * GiB]);
            await vmPart('cdroms?current=true', [
              { file: { '@id': idOf(await byName(lab, '/disks', 'vmctl-test.iso')) } },
            ])(lab, id);
            for (const part of ['nics', 'tags']) await vmPart(part, [])(lab, id);
            expect(docs(await byName(lab, await groups(lab), name), 'vms.vm').map(idOf)).toEqual([id]);
          },
        ),
      },
      edit(
        'clone',
        { clone: true },
        'data-loss',
        runsWith({ template: { '@id': expect.stringMatching(/^0{8}/) } }),
        'replace',
      ),
    ],
    drift: (lab, id) => power(lab, `/vms/${id}`, 'stop'),
    vanish: vanishes('/vms'),
    namesake: foreign('/vms', () => blankVm(name)),
    marker: markerIn(1, disksOfVm),
    sampledChanges: ['create', 'delete'],
  },
];

/** For a user who is no administrator, and so has no networks, tags or groups of their own. */
export function samplesOfUser(username: string): Sample[] {
  const sampleOf = (kind) => samples.find((one) => one.kind === kind);
  const { needs, fields, edits, ...vm } = sampleOf('ovirt.vm');
  const devices = { disks: [{ name: 'more', size: '1GiB' }], cdrom: '${{ cd }}', interfaces: [] };
  const plainVm = {
    ...vm,
    needs: { golden: needs.golden, cd: needs.cd },
    fields: { ...fields, tags: null },
    verify: runsWith({ name, memory: String(512 * MiB) }),
    edits: [
      ...edits.filter(({ title }) => title !== 'devices and memberships'),
      edit('devices', devices, 'live', vmPart('diskattachments?follow=disk', [sized(2 * GiB), sized(GiB)])),
    ],
  };
  return [sampleOf('ovirt.disk'), sampleOf('ovirt.template'), plainVm].map((sample) => ({
    ...sample,
    providers: () => ({ ovirt: { username } }),
  }));
}

const root = { source: 'image.raw' };
const data = { name: 'data', size: '1GiB' };
const shared = { disk: '${{ shared }}' };
const [OWN_ROOT, OWN_DATA] = [`${name}-root virtio_scsi`, `${name}-data virtio_scsi`];

const SAMPLE_DEVICES = {
  disks: [OWN_ROOT, OWN_DATA, `${name}.shared virtio_scsi`],
  networks: [name],
  cdrom: undefined as string | undefined,
  memory: 512 * MiB,
};

/** Asserts that the VM runs with the sample's devices, but for these. */
const hasDevices = (changed: Partial<typeof SAMPLE_DEVICES>) => async (lab, id) => {
  const { disks, networks, cdrom, memory } = { ...SAMPLE_DEVICES, ...changed };
  const nameAt = async (collection, linked) => linked && (await get(lab, `/${collection}/${linked}`)).name;
  const part = (path) => list(lab, `/vms/${id}/${path}`);
  await runsWith({ memory: String(memory) })(lab, id);
  const attached = (await part('diskattachments?follow=disk')).filter(({ active }) => active === 'true');
  expect(attached.map((one) => `${text(one, 'disk.alias')} ${one.interface}`).sort()).toEqual(disks.toSorted());
  const profiles = (await part('nics')).map((nic) => nameAt('vnicprofiles', text(nic, 'vnic_profile.@id')));
  expect((await Promise.all(profiles)).sort()).toEqual(networks.toSorted());
  expect(await nameAt('disks', text((await part('cdroms?current=true'))[0], 'file.@id'))).toBe(cdrom);
};

/** It takes a minute, so only the runs that interrupt every change include it. */
export const vmWithOwnDisks: Sample = {
  kind: 'ovirt.vm',
  title: 'ovirt.vm with its own disks',
  setUp,
  needs: {
    network,
    shared: { kind: 'ovirt.disk', name: `${name}.shared`, storage_domain, size: '1GiB' },
    spare: { kind: 'ovirt.disk', name: `${name}.spare`, storage_domain, size: '1GiB' },
    cd: { kind: 'ovirt.disk', name: `${name}.iso`, storage_domain, source: 'cd.iso' },
  },
  fields: {
    ...{ name, cluster, storage_domain, memory: '512MiB', shutdown_timeout: '20s' },
    ...{ disks: [root, data, shared], interfaces: [{ network: '${{ network }}' }] },
  },
  verify: hasDevices({}),
  edits: [
    edit(
      'a SATA disk and a CD',
      { disks: [root, data, { disk: '${{ spare }}', interface: 'sata' }], cdrom: '${{ cd }}' },
      'restart',
      hasDevices({ disks: [OWN_ROOT, OWN_DATA, `${name}.spare sata`], cdrom: `${name}.iso` }),
    ),
    edit(
      'hot-plugs',
      { memory: '1GiB', disks: [root, data, shared, { disk: '${{ spare }}' }], interfaces: [{ profile: 'ovirtmgmt' }] },
      'live',
      hasDevices({
        memory: GiB,
        disks: [...SAMPLE_DEVICES.disks, `${name}.spare virtio_scsi`],
        networks: ['ovirtmgmt'],
      }),
    ),
    edit(
      'another bus and guaranteed memory',
      { memory: '1GiB', memory_policy: { guaranteed: '1GiB' }, disks: [root, { ...data, interface: 'virtio' }] },
      'restart',
      hasDevices({ memory: GiB, disks: [OWN_ROOT, `${name}-data virtio`] }),
    ),
    edit('first-boot data', { dns: ['192.0.2.53'] }, 'data-loss', hasDevices({}), 'replace'),
  ],
  drift: (lab, id) => power(lab, `/vms/${id}`, 'stop'),
  vanish: vanishes('/vms'),
  marker: markerIn(2, disksOfVm),
};
