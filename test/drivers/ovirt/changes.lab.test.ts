import { readFileSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import {
  byName,
  call,
  get,
  idOf,
  journal,
  list,
  power,
  remove,
  turn,
  until,
} from '../../../fixtures/labs/ovirt/witness.ts';
import { describeOnSimulator, disk, diskSizes, failure, GiB, golden, machine, vmPath } from './support.ts';

await describeOnSimulator('changing and adopting oVirt objects', (lab, open) => {
  test('a network and a disk are replaced under a running VM, which keeps its MAC and does not restart', async () => {
    const project = await open({
      golden,
      net: { kind: 'ovirt.network', name: 'app', clusters: ['Default'] },
      data: { ...disk, size: '3GiB' },
      web: { ...machine, interfaces: [{ network: '${{ net }}' }], disks: [{ disk: '${{ data }}' }] },
    });
    await project.apply();
    const nics = async () => list(lab, `${await vmPath(lab)}/nics`);
    const [before] = await nics();
    await project.apply('--replace', 'net', '--replace', 'data');
    const vnic_profile = { '@id': idOf(await byName(lab, '/vnicprofiles', 'app')) };
    expect(vnic_profile['@id']).not.toBe(idOf(before.vnic_profile));
    expect(await nics()).toMatchObject([{ mac: before.mac, vnic_profile }]);
    expect(await diskSizes(lab)).toEqual([GiB, 3 * GiB]);
    expect((await journal(lab)).boots).toHaveLength(1);
    expect(await project.plan()).toEqual([]);
  });

  test('a template is made from a stopped VM, and is kept while a foreign thin VM rests on it', async () => {
    const model = { ...machine, name: 'model', template: null, running: false, storage_domain: 'data' };
    const project = await open({
      model: { ...model, disks: [{ source: 'image.qcow2' }], interfaces: [{ name: 'nic1', profile: 'ovirtmgmt' }] },
      golden: { kind: 'ovirt.template', name: 'golden', vm: '${{ model }}' },
      web: { ...machine, interfaces: [{ profile: 'ovirtmgmt' }], placement: { hosts: ['host2'], affinity: 'pinned' } },
    });
    await project.apply();
    expect(await list(lab, `${await vmPath(lab)}/nics`)).toHaveLength(1);
    const host = { '@id': idOf(await byName(lab, '/hosts', 'host2')) };
    expect(await byName(lab, '/vms', 'web')).toMatchObject({
      placement_policy: { affinity: 'pinned', hosts: { host } },
    });
    const theirs = await call(lab, 'POST', '/vms', {
      vm: { name: 'theirs', cluster: { name: 'Default' }, template: { name: 'golden' } },
    });
    expect(await failure(project, 'destroy', '--auto-approve')).toContain('its disks are the base of theirs');
    expect(await project.plan()).toEqual([]);
    await remove(lab, `/vms/${idOf(theirs)}`);
  });

  test('with force_off false, a guest that ignores the request keeps its power, and the apply fails', async () => {
    const web = { ...machine, template: null, boot: ['network'], shutdown_timeout: '2s', force_off: false };
    const project = await open({ web });
    await project.apply();
    await turn(lab, { guestIgnoresShutdown: true });
    project.write({ resources: { web: { ...web, running: false } } });
    expect(await failure(project)).toContain('web did not shut down within 2s');
    expect((await journal(lab)).powerCuts).toEqual([]);
  });

  test('a VM made by hand is imported without a restart, and keeps its comment and its NIC', async () => {
    const project = await open({ golden });
    await project.apply();
    const vm = { name: 'web', comment: 'ask ops', cluster: { name: 'Default' }, template: { name: 'golden' } };
    const initialization = { custom_script: 'password: zq7', root_password: 'zq7' };
    const path = `/vms/${idOf(await call(lab, 'POST', '/vms', { vm: { ...vm, initialization } }))}`;
    await until(lab, `/disks/${idOf((await list(lab, `${path}/diskattachments`))[0])}`, 'ok');
    const vnic_profile = { '@id': idOf(await byName(lab, '/vnicprofiles', 'ovirtmgmt')) };
    await call(lab, 'POST', `${path}/nics`, { nic: { name: 'nic1', vnic_profile } });
    await power(lab, path, 'start');

    const { stdout, stderr } = await project.run('import', '--generate', 'ovirt', '--out', '-');
    expect(stdout).toMatch(/kind: ovirt\.vm[\s\S]*name: web[\s\S]*user_data: .*vars.web_user_data/);
    expect(stderr).toContain('password and SSH keys of web are left out');
    expect(stdout + stderr).not.toContain('zq7');
    expect(readFileSync(project.path('imported.secrets.yaml'), 'utf8')).toContain('password: zq7');
    const web = { ...machine, memory: '1GiB', interfaces: [{ profile: 'ovirtmgmt' }], import: 'web' };
    expect(await project.write({ resources: { golden, web } }).plan()).toMatchObject([
      { action: 'import', fields: [] },
    ]);
    await project.apply();
    expect((await get(lab, path)).comment).toMatch(/^ask ops vmctl:/);
    expect(await list(lab, `${path}/nics`)).toMatchObject([{ name: 'nic1' }]);
    expect((await journal(lab)).boots).toHaveLength(1);
  });

  test('a lost state is recovered from the marks, and can then destroy everything', async () => {
    const project = await open({
      golden,
      data: { ...disk, source: 'image.qcow2' },
      label: { kind: 'ovirt.tag', name: 'web' },
      web: { ...machine, root_size: '2GiB', disks: [{ name: 'own', size: '1GiB' }], tags: ['${{ label }}'] },
    });
    await project.apply();
    const before = await project.list();
    rmSync(project.path('.vmctl'), { recursive: true });
    await project.ok('state', 'recover', '--auto-approve');
    expect(await project.list()).toEqual(before);
    expect(await project.plan()).toEqual([]);
  });
});
