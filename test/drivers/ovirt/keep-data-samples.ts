/** Conformance samples for `keep_data` and for copies of a VM. They read the simulator's journal and files. */

import { expect } from 'vitest';
import { disksWith, writeToDisk } from '../../../fixtures/labs/ovirt/guest.ts';
import { text } from '../../../fixtures/labs/ovirt/simulator/xml.ts';
import { byName, get, holds, idOf, journal, list, remove, until } from '../../../fixtures/labs/ovirt/witness.ts';
import type { Sample } from '../../support/conformance.ts';
import { golden, IMAGE, MiB, machine } from './support.ts';

const setUp = (project) => project.write(IMAGE, 'image.qcow2');
const nameOf = async (lab, collection, link) =>
  (await list(lab, collection)).find((one) => idOf(one) === idOf(link))?.name;
const snapshotsOf = async (lab, path) => (await list(lab, `${path}/snapshots`)).map((one) => one.description);

export async function domainsOf(lab, path) {
  const disks = (await list(lab, `${path}/diskattachments?follow=disk`)).map(({ disk }) => disk);
  const links = disks.flatMap((disk) => disk.storage_domains.storage_domain);
  return Promise.all(links.map((link) => nameOf(lab, '/storagedomains', link)));
}

export const hostOf = async (lab, path) => nameOf(lab, '/hosts', (await until(lab, path, 'up')).host);

export const lastSeed = async (lab) => (await journal(lab)).boots.findLast((boot) => boot.mechanism)?.initialization;

const KEPT = { name: 'web', domain: 'data', host: 'host1', user: 'ann', dns: '192.0.2.53' };

const vmIs = (differences) => async (lab, id) => {
  const [path, { name, domain, host, user, dns }] = [`/vms/${id}`, { ...KEPT, ...differences }];
  expect(await hostOf(lab, path)).toBe(host);
  const vm = await get(lab, path);
  expect([vm.name, text(vm, 'placement_policy.affinity')]).toEqual([name, 'pinned']);
  expect(await domainsOf(lab, path)).toEqual([domain, domain]);
  expect(await snapshotsOf(lab, path)).toEqual(['Active VM']);
  const { user_name, dns_servers = '' } = await lastSeed(lab);
  expect([user_name, dns_servers]).toEqual([user, dns]);
};

const edit = (title, fields, impact, shown) => ({ title, fields, impact, action: 'update', verify: vmIs(shown) });

export const vmKeepingData: Sample = {
  kind: 'ovirt.vm',
  title: 'ovirt.vm with keep_data',
  setUp,
  needs: { golden },
  // A new template would be another base.
  irreplaceable: ['golden'],
  fields: {
    ...{ ...machine, storage_domain: 'data', disks: [{ name: 'own', size: '1GiB' }] },
    ...{ cloud_init: { user: 'ann' }, dns: [KEPT.dns], interfaces: [{ profile: 'ovirtmgmt' }] },
    ...{ placement: { hosts: ['host1'], affinity: 'pinned' }, lifecycle: { keep_data: true } },
  },
  verify: vmIs({}),
  edits: [
    edit('another host', { placement: { hosts: ['host2'], affinity: 'pinned' } }, 'live', { host: 'host2' }),
    edit('another storage domain', { storage_domain: 'block' }, 'live', { domain: 'block' }),
    edit('new first-boot data', { cloud_init: { user: 'bo' }, dns: null }, 'restart', { user: 'bo', dns: '' }),
    edit('a new name', { name: 'db' }, 'none', { name: 'db' }),
  ],
  vanish: (lab, id) => remove(lab, `/vms/${id}`),
  marker: {
    async write(lab, id, marker) {
      for (const disk of await list(lab, `/vms/${id}/diskattachments`)) writeToDisk(lab, idOf(disk), marker, 4 * MiB);
    },
    holds: async (lab, _, marker) => disksWith(lab, marker).length === 2,
  },
};

export const BUILDER = {
  ...{ ...machine, name: 'builder', template: null, storage_domain: 'data' },
  disks: [{ source: 'image.qcow2' }, { name: 'more', size: '2GiB' }],
};

async function expectBuilderUntouched(lab) {
  const path = `/vms/${idOf(await byName(lab, '/vms', 'builder'))}`;
  await until(lab, path, 'up');
  expect(await snapshotsOf(lab, path)).toEqual(['Active VM']);
  expect((await list(lab, '/vms')).map(({ name }) => name)).toEqual(['builder']);
}

export const templateOfRunningVm: Sample = {
  kind: 'ovirt.template',
  title: 'ovirt.template from a running VM',
  setUp,
  needs: { builder: BUILDER },
  fields: { name: 'baked', vm: '${{ builder }}' },
  async verify(lab, id) {
    const disks = await list(lab, `/templates/${id}/diskattachments`);
    expect(disks).toHaveLength(2);
    expect(await holds(lab, idOf(disks.find(({ bootable }) => bootable === 'true')), IMAGE)).toBe(true);
    await expectBuilderUntouched(lab);
  },
  edits: [],
  vanish: (lab, id) => remove(lab, `/templates/${id}`),
};

export const diskOfRunningVm: Sample = {
  kind: 'ovirt.disk',
  title: 'ovirt.disk from a running VM',
  setUp,
  needs: { builder: BUILDER },
  fields: { name: 'baked', storage_domain: 'block', from_machine: '${{ builder }}' },
  async verify(lab, id) {
    const disk = await get(lab, `/disks/${id}`);
    expect(disk.name).toBe('baked');
    expect(await nameOf(lab, '/storagedomains', disk.storage_domains.storage_domain)).toBe('block');
    expect(await holds(lab, id, IMAGE)).toBe(true);
    await expectBuilderUntouched(lab);
  },
  edits: [],
  vanish: (lab, id) => remove(lab, `/disks/${id}`),
};
