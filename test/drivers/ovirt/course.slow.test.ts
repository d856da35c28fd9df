import { expect, test } from 'vitest';
import { disksWith, writeToDisk } from '../../../fixtures/labs/ovirt/guest.ts';
import { iso, noise } from '../../../fixtures/labs/ovirt/image.ts';
import { text } from '../../../fixtures/labs/ovirt/simulator/xml.ts';
import {
  byName,
  call,
  get,
  holds,
  idOf,
  journal,
  list,
  remove,
  reset,
  turn,
  until,
} from '../../../fixtures/labs/ovirt/witness.ts';
import { interrupt } from '../../support/interrupt.ts';
import { describeOnSimulator, disk, failure, GiB, golden, IMAGE, MiB, machine, QUICK, vmPath } from './support.ts';

const bare = { ...machine, template: null, boot: ['network'], storage_domain: 'data' };
const own = { name: 'own', size: '1GiB' };
const blank = { ...disk, size: '1GiB' };
const MARKER = 'written by the guest';

await describeOnSimulator('changing course on oVirt', (lab, open) => {
  const attached = async () => (await list(lab, `${await vmPath(lab)}/diskattachments`)).map(idOf).sort();
  const diskId = async (name) => idOf(await byName(lab, '/disks', name));
  const converge = async (project, resources, ...flags) => {
    await project.write({ resources }).apply(...flags);
    expect(await project.plan()).toEqual([]);
  };
  const keepingData = ['--deny', 'data-loss'];

  test.each([true, false])('a called-off delete gives a VM all its disks back (running: %s)', async (running) => {
    const resources = {
      golden,
      data: blank,
      web: { ...machine, running, disks: running ? [own, { disk: 'data' }] : [] },
    };
    const project = await open(resources);
    await project.apply();
    const path = await vmPath(lab);
    const storage_domains = { storage_domain: { name: 'data' } };
    const foreign = { alias: 'theirs', format: 'cow', provisioned_size: MiB, storage_domains };
    if (running) await until(lab, path, 'up');
    const disk_attachment = { interface: 'virtio', read_only: true, disk: foreign };
    const theirs = idOf(await call(lab, 'POST', `${path}/diskattachments`, { disk_attachment }));
    await until(lab, `/disks/${theirs}`, 'ok');
    const before = await attached();

    await interrupt(project.write({ resources: { golden, data: blank } }), 'before', /^web delete$/);
    expect(await attached()).toHaveLength(1);
    await converge(project, resources, ...keepingData);
    expect(await attached()).toEqual(before);
    expect(await get(lab, `${path}/diskattachments/${theirs}`)).toMatchObject({
      active: 'true',
      interface: 'virtio',
      read_only: 'true',
    });
    await until(lab, path, running ? 'up' : 'down');
    await project.destroy();
    await remove(lab, `/disks/${theirs}`);
  });

  test('a VM that is gone is made again on its inline disks', async () => {
    const resources = { web: { ...bare, disks: [{ source: 'image.qcow2' }, own] } };
    const project = await open(resources);
    await project.apply();
    const before = await attached();
    await interrupt(project.write({ resources: {} }), 'after', /^web delete$/);
    await converge(project, resources, ...keepingData);
    expect(await attached()).toEqual(before);
  });

  test.each([
    ['disks', blank],
    ['templates', golden],
  ])('the delete of one of the %s is not called off while the engine removes it', async (collection, subject) => {
    const project = await open({ subject });
    await project.apply();
    const path = `/${collection}/${idOf(await byName(lab, `/${collection}`, subject.name))}`;
    await turn(lab, { taskMs: 5000, faults: [{ call: `DELETE /${collection}/*`, status: 0, times: 1 }] });
    await failure(project.write({ resources: {} }));
    await reset(lab, QUICK);
    expect(await project.write({ resources: { subject } }).actions()).toEqual(['replace subject']);
    await converge(project, { subject });
    expect(`/${collection}/${idOf(await byName(lab, `/${collection}`, subject.name))}`).not.toBe(path);
  });

  test('a disk that another task has locked is kept if its delete never got further than waiting', async () => {
    const data = { ...blank, timeouts: { delete: '1s' } };
    const project = await open({ data });
    await project.apply();
    const id = await diskId('data');
    await turn(lab, { taskMs: 8000 });
    await call(lab, 'PUT', `/disks/${id}`, { disk: { provisioned_size: 2 * GiB } });
    await reset(lab, QUICK);
    expect(await failure(project, 'destroy', '--auto-approve')).toContain('timed out');
    expect(await project.plan()).toEqual([]);
    await until(lab, `/disks/${id}`, 'ok');
  });

  test('a disk that is locked by the update after a called-off delete is kept', async () => {
    const project = await open({ data: blank });
    await project.apply();
    const id = await diskId('data');
    await interrupt(project.write({ resources: {} }), 'before', /^data delete$/);
    await turn(lab, { taskMs: 5000, faults: [{ call: 'PUT /disks/*', status: 0, times: 1 }] });
    const resources = { data: { ...blank, size: '2GiB' } };
    await failure(project.write({ resources }));
    await reset(lab, QUICK);
    await converge(project, resources, ...keepingData);
    expect(await get(lab, `/disks/${id}`)).toMatchObject({ provisioned_size: String(2 * GiB) });
  });

  test('a create that is resumed with other settings boots once, with those', async () => {
    const project = await open({ data: blank, web: { ...bare, memory: '1GiB', disks: [{ disk: 'data' }] } });
    await interrupt(project, 'before', /^web start$/);
    const web = { ...bare, memory: '512MiB', disks: [{ disk: 'data', interface: 'sata' }] };
    await converge(project, { data: blank, web });
    expect(await until(lab, await vmPath(lab), 'up')).toMatchObject({ memory: String(512 * MiB) });
    expect(await list(lab, `${await vmPath(lab)}/diskattachments`)).toMatchObject([{ interface: 'sata' }]);
    expect((await journal(lab)).boots).toHaveLength(1);
  });

  test('an upload that is resumed with another storage domain is finished where it began, and then moved', async () => {
    const data = { ...disk, storage_domain: 'block', source: 'image.qcow2' };
    const project = await open({ data });
    await interrupt(project, 'before', /^data upload$/);
    const id = await diskId('data');
    await converge(project, { data: { ...data, storage_domain: 'data' } });
    const { storage_domains, description } = await get(lab, `/disks/${id}`);
    expect(text(storage_domains, 'storage_domain.@id')).toBe(idOf(await byName(lab, '/storagedomains', 'data')));
    expect(description).toMatch(/ of:\S+$/);
    expect(await holds(lab, id, IMAGE)).toBe(true);
  });

  test('a SATA disk that was attached while the VM was off is detached with a restart that the plan shows', async () => {
    const project = await open({ data: blank, web: { ...bare, running: false } });
    await project.apply();
    const resources = { data: blank, web: { ...bare, disks: [{ disk: 'data', interface: 'sata' }] } };
    await interrupt(project.write({ resources }), 'after', /^web start$/);
    const third = { data: blank, web: bare };
    expect(await project.write({ resources: third }).plan()).toMatchObject([{ address: 'web', impact: 'restart' }]);
    await converge(project, third);
    expect(await attached()).toEqual([]);
  });

  test('a CD that an interrupted update inserted is ejected before its ISO is deleted', async () => {
    const cd = { ...disk, name: 'cd', source: 'cd.iso', depends_on: ['label'] };
    const label = { kind: 'ovirt.tag', name: 'label' };
    const project = (await open({ label, cd, web: bare })).write(iso('cd'), 'cd.iso');
    await project.apply();
    const resources = { label, cd, web: { ...bare, cdrom: '${{ cd }}' } };
    await interrupt(project.write({ resources }), 'after', /^web insert CD$/);
    // The tag's update waits for the delete of what depended on it, so the ISO goes before the VM is updated.
    await converge(project, { label: { ...label, description: 'edited' }, web: bare });
    expect(await list(lab, '/disks')).toEqual([]);
  });

  test('a guest whose shutdown was interrupted is restarted, although the revert leaves nothing to change', async () => {
    const project = await open({ web: bare });
    await project.apply();
    await interrupt(project.write({ resources: { web: { ...bare, running: false } } }), 'before', /^web shut down$/);
    const web = { ...bare, restart_policy: 'next_run' };
    expect(await project.write({ resources: { web } }).plan()).toMatchObject([{ impact: 'restart' }]);
    await converge(project, { web });
    expect(await journal(lab)).toMatchObject({ boots: [{ vm: 'web' }, { vm: 'web' }], powerCuts: [] });
  });

  test('a topology and a guarantee that the manifest drops give way to its vcpus and memory', async () => {
    const web = { ...bare, vcpus: 1, memory: '1GiB' };
    const larger = { vcpus: 2, topology: { cores: 2 }, memory: '2GiB', memory_policy: { guaranteed: '2GiB' } };
    const project = await open({ web: { ...web, ...larger } });
    await project.apply();
    await converge(project, { web });
    expect(await until(lab, await vmPath(lab), 'up')).toMatchObject({
      cpu: { topology: { sockets: '1', cores: '1' } },
      memory_policy: { guaranteed: String(GiB) },
    });
  });

  test('no edit to a network, a profile, a template, a group or a disk restarts the VM that uses it', async () => {
    const resources = (edited) => ({
      golden: { ...golden, name: edited ? 'renamed' : 'golden' },
      net: { kind: 'ovirt.network', name: 'app', clusters: ['Default'], ...(edited && { vlan: 7, mtu: 1400 }) },
      open: {
        kind: 'ovirt.vnic_profile',
        name: 'open',
        network: 'app',
        network_filter: edited ? 'clean-traffic' : 'none',
      },
      apart: { kind: 'ovirt.affinity_group', name: 'apart', cluster: 'Default', vms_rule: { positive: edited } },
      data: { ...disk, size: edited ? '2GiB' : '1GiB', storage_domain: edited ? 'block' : 'data' },
      web: {
        ...machine,
        interfaces: [{ profile: '${{ open }}' }],
        affinity_groups: ['apart'],
        disks: [{ name: 'data', disk: 'data' }],
      },
    });
    const project = await open(resources(false));
    await project.apply();
    await converge(project, resources(true), '--deny', 'restart');
    await converge(project, resources(true), '--deny', 'restart', '--replace', 'open');
    const { calls, boots } = await journal(lab);
    expect(calls.filter((line) => /\/(shutdown|stop|reboot) /.test(line))).toEqual([]);
    expect(boots).toHaveLength(1);
  });

  test('after a restore to before an inline disk was added, that disk is taken back', async () => {
    const project = await open({ web: bare });
    await project.apply();
    const resources = { web: { ...bare, disks: [{ ...own, bootable: false }] } };
    await project.write({ resources }).apply();
    const before = await attached();
    await project.ok('state', 'restore');
    await converge(project, resources, '--deny', 'restart');
    expect(await attached()).toEqual(before);
    expect((await list(lab, '/disks')).map(idOf)).toEqual(before);
  });

  test('after a restore to before a declared disk was added, the plan is refused until that disk is imported', async () => {
    const project = await open({ web: bare });
    await project.apply();
    const web = { ...bare, disks: [{ disk: '${{ data }}', bootable: false }] };
    await project.write({ resources: { data: blank, web } }).apply();
    const id = await diskId('data');
    await project.ok('state', 'restore');
    expect(await failure(project)).toContain(`import: ${id}`);
    await converge(project, { data: { ...blank, import: id }, web }, '--deny', 'restart');
    expect(await attached()).toEqual([id]);
  });

  test.each(['4.3', '4.5'])(
    'after a restore to the middle of an upload, %s keeps what was written since',
    async (version) => {
      await turn(lab, { version });
      const resources = { data: { ...disk, source: 'image.raw' } };
      const project = (await open(resources)).write(noise('raw', MiB), 'image.raw');
      await interrupt(project, 'before', /^data upload$/);
      await project.apply();
      const id = await diskId('data');
      expect(await holds(lab, id, noise('raw', MiB))).toBe(true);
      writeToDisk(lab, id, MARKER, 4096);
      await project.ok('state', 'restore');
      expect(await project.statuses()).toEqual({ data: 'pending' });
      await converge(project, resources, ...keepingData);
      expect(disksWith(lab, MARKER)).toEqual([id]);
    },
  );
});
