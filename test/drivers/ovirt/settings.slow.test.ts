import { expect, test } from 'vitest';
import { iso } from '../../../fixtures/labs/ovirt/image.ts';
import { USER } from '../../../fixtures/labs/ovirt/simulator/users.ts';
import {
  byName,
  call,
  get,
  idOf,
  inventory,
  journal,
  list,
  power,
  remove,
  reset,
  turn,
  until,
} from '../../../fixtures/labs/ovirt/witness.ts';
import { newProject } from '../../support/lab.ts';
import { BARE, byHandOn, NETWORK } from './by-hand.ts';
import { describeOnSimulator, disk, failure, GiB, golden, machine, QUICK, vmPath } from './support.ts';

const own = { name: 'own', size: '1GiB', storage_domain: 'data', bootable: false };

await describeOnSimulator('the settings of oVirt VMs', (lab, open) => {
  const { handMade, pause, snapshot, suspend, theirVm, writes } = byHandOn(lab);
  const converge = async (project, resources, ...flags) => {
    await project.write({ resources }).apply(...flags);
    expect(await project.plan()).toEqual([]);
  };
  const running = async () => until(lab, `${await vmPath(lab)}?all_content=true`, 'up');

  test.each(['4.3', '4.5'])(
    'on %s, settings that wait outlive a new CD and a new mark, and are no drift',
    async (version) => {
      await turn(lab, { version });
      const cd = { ...disk, name: 'cd', source: 'cd.iso' };
      const first = { ...BARE, restart_policy: 'next_run', memory: '2GiB' };
      const project = (await open({ cd, web: first })).write(iso('cd'), 'cd.iso');
      await project.apply();
      const web = { ...first, memory: '1GiB', serial_console: true, graphics: 'vnc' };
      await converge(project, { cd, web: { ...web, cdrom: '${{ cd }}' } });
      await converge(project, { cd, web: { ...web, cdrom: '${{ cd }}' } }, '--replace', 'cd');
      await converge(project, { cd, web });
      await project.ok('state', 'mv', 'web', 'moved');
      await converge(project, { cd, moved: web });
      expect((await journal(lab)).boots).toHaveLength(1);

      await converge(project, { cd, moved: { ...web, restart_policy: 'restart' } });
      expect(await running()).toMatchObject({
        memory: String(GiB),
        console: { enabled: 'true' },
        display: { type: 'vnc' },
      });
    },
  );

  test('a waiting setting of somebody else outlives a CD change that fails halfway', async () => {
    const cd = { ...disk, name: 'cd', source: 'cd.iso' };
    const project = (await open({ cd, web: BARE })).write(iso('cd'), 'cd.iso');
    await project.apply();
    const path = await vmPath(lab);
    await call(lab, 'PUT', `${path}?next_run=true`, { vm: { memory: 3 * GiB } });
    await turn(lab, { faults: [{ call: 'PUT /vms/*/cdroms/*', status: 0, times: 1 }] });
    const resources = { cd, web: { ...BARE, cdrom: '${{ cd }}' } };
    await failure(project.write({ resources }));
    await converge(project, resources);
    expect(await get(lab, `${path}?next_run=true`)).toMatchObject({ memory: String(3 * GiB) });
  });

  test('a TPM and the console change as the plan says, and os_type needs no restart', async () => {
    const windows = { ...golden, os_type: 'windows_11', firmware: 'uefi' };
    const project = await open({ golden: windows, web: { ...machine, graphics: 'none' } });
    await project.apply();
    expect(await running()).toMatchObject({ tpm_enabled: 'true' });
    const edit = async (fields, impact) => {
      const resources = { golden: windows, web: { ...machine, os_type: 'rhel_9x64', ...fields } };
      expect(await project.write({ resources }).plan()).toMatchObject([{ action: 'update', impact }]);
      await converge(project, resources);
      const { tpm_enabled, display } = await running();
      return [tpm_enabled, display?.type, (await journal(lab)).boots.length];
    };
    expect(await edit({}, 'none')).toEqual(['true', undefined, 1]);
    expect(await edit({ tpm: false }, 'data-loss')).toEqual(['false', undefined, 2]);
    expect(await edit({ tpm: true, graphics: 'vnc' }, 'restart')).toEqual(['true', 'vnc', 3]);
    expect(await edit({ graphics: 'none', restart_policy: 'next_run' }, 'restart')).toEqual(['true', undefined, 4]);
  });

  test('a TPM that somebody added goes only as data-loss, also while settings wait, and its removal never waits', async () => {
    const first = { ...BARE, os_type: 'rhel_9x64', firmware: 'uefi', tpm: false, restart_policy: 'next_run' };
    const project = await open({ web: first });
    await project.apply();
    await converge(project, { web: { ...first, tpm: true } }, '--deny', 'restart');
    await converge(project, { web: first }, '--deny', 'restart');

    const path = await vmPath(lab);
    await call(lab, 'PUT', `${path}?next_run=true`, { vm: { tpm_enabled: true } });
    await power(lab, path, 'stop');
    await power(lab, path, 'start');
    await call(lab, 'PUT', `${path}?next_run=true`, { vm: { memory: 3 * GiB } });
    const web = { ...first, description: 'edited' };
    expect(await project.write({ resources: { web } }).plan()).toMatchObject([{ impact: 'data-loss' }]);
    await converge(project, { web });
    expect(await running()).toMatchObject({ tpm_enabled: 'false', memory: String(3 * GiB) });
  });

  test('a VM changes its instance type in place, and takes it again after a drop that failed halfway', async () => {
    const small = { web: { ...BARE, instance_type: 'Small' } };
    const project = await open({ web: { ...BARE, memory: '1GiB' } });
    await project.apply();
    const path = await vmPath(lab);
    await converge(project, { web: { ...BARE, instance_type: 'Large' } }, '--deny', 'data-loss');
    expect(await running()).toMatchObject({ memory: String(8 * GiB), cpu: { topology: { sockets: '2' } } });
    await converge(project, small, '--deny', 'data-loss');

    await turn(lab, { faults: [{ call: 'PUT /vms/*', status: 0, times: 1 }] });
    await failure(project.write({ resources: { web: BARE } }));
    expect(await get(lab, path)).not.toHaveProperty('instance_type');
    await converge(project, small, '--deny', 'data-loss');
    expect(await get(lab, path)).toMatchObject({ memory: String(2 * GiB), instance_type: {} });
    expect((await journal(lab)).boots).toHaveLength(3);
  });

  test('what a paused or suspended VM cannot take is refused at plan, even with an edit that restarts it', async () => {
    const cd = { ...disk, name: 'cd', source: 'cd.iso' };
    const tpm = { os_type: 'rhel_9x64', firmware: 'uefi', tpm: true };
    const web = { ...BARE, ...tpm, interfaces: [{ network: '${{ net }}' }] };
    const project = (await open({ net: NETWORK, cd, web })).write(iso('cd'), 'cd.iso');
    await project.apply();
    const path = await vmPath(lab);
    await suspend(path);
    project.write({ resources: { net: NETWORK, cd, web: { ...web, tpm: false, cdrom: '${{ cd }}' } } });
    const stderr = await failure(project, 'plan');
    for (const field of ['tpm', 'cdrom'])
      expect(stderr).toContain(`the ${field} of the VM cannot change while it is suspended`);

    await pause(path);
    project.write({ resources: { net: NETWORK, cd, web: { ...web, type: 'server' } } });
    expect(await failure(project, 'plan', '--replace', 'net')).toContain('cannot change while it is paused');
  });

  test("protection, or another state's import of a disk in a snapshot, stops a delete that was approved before", async () => {
    const data = { ...disk, size: '1GiB' };
    const gate = { kind: 'ovirt.tag', name: 'gate', depends_on: ['web'] };
    const project = await open({ data, gate, web: { ...BARE, disks: [{ disk: '${{ data }}' }] } });
    await project.apply();
    const path = await vmPath(lab);
    const taken = await snapshot(path);
    /** The tag goes before the VM, and stays locked until `meanwhile` is done. */
    const destroyAfter = async (meanwhile) => {
      const locked = { call: 'DELETE /tags/*', status: 409, detail: '[Related operation]', times: 1000 };
      await reset(lab, { ...QUICK, faults: [locked] });
      const { finished } = project.start('destroy', '--auto-approve');
      await expect.poll(async () => String(await writes()), { timeout: 60_000 }).toContain('DELETE /tags');
      await meanwhile();
      await turn(lab, { faults: [] });
      const { stderr } = await finished;
      expect((await journal(lab)).powerCuts).toEqual([]);
      return stderr;
    };
    const protect = (delete_protected) => call(lab, 'PUT', path, { vm: { delete_protected } });
    expect(await destroyAfter(() => protect(true))).toContain('is protected against deletion');
    await protect(false);
    await project.apply();

    const second = newProject(lab.env).write({ resources: { data: { ...data, import: 'data' } } });
    expect(await destroyAfter(() => second.apply())).toContain('cannot be detached');
    await call(lab, 'DELETE', taken);
    await project.destroy();
    expect(await second.plan()).toEqual([]);
    await second.destroy();
  });

  test('a network that a template uses is not replaced, and stays in its cluster', async () => {
    const web = { ...BARE, running: false, interfaces: [{ network: '${{ net }}' }] };
    const copy = { kind: 'ovirt.template', name: 'copy', vm: '${{ web }}' };
    const project = await open({ net: NETWORK, copy, web });
    await project.apply();
    expect(await failure(project, 'plan', '--replace', 'net')).toContain('while it is used by the template copy');
    project.write({ resources: { net: { ...NETWORK, clusters: ['Spare'] }, copy, web: { ...web, interfaces: [] } } });
    expect(await failure(project, 'plan')).toContain('while the template copy uses it');
  });

  test('a VM with an instance type does not get the TPM of its template', async () => {
    const windows = { ...golden, os_type: 'windows_11', firmware: 'uefi' };
    const web = { ...machine, instance_type: 'Small' };
    const project = await open({ golden: windows, web });
    expect(await failure(project, 'plan')).toContain('windows_11 needs a TPM');
    await converge(project, { golden: windows, web: { ...web, tpm: true } });
  });

  test('a VM leaves its instance type in place, and so does an imported one that is resized', async () => {
    const project = await open({ web: { ...BARE, instance_type: 'Small', memory: '2GiB' } });
    await project.apply();
    const vm = { name: 'db', cluster: { name: 'Default' }, template: { name: 'Blank' } };
    const theirs = await handMade('/vms', { vm: { ...vm, instance_type: { name: 'Large' } } });
    const db = { ...BARE, name: 'db', running: false, memory: '1GiB', import: 'db' };
    await converge(project, { web: { ...BARE, memory: '3GiB' }, db }, '--deny', 'restart');
    expect([(await running()).memory, (await get(lab, theirs)).memory]).toEqual([String(3 * GiB), String(GiB)]);
    await converge(project, { web: { ...BARE, instance_type: 'Large' }, db });
    expect((await running()).memory).toBe(String(8 * GiB));
  });

  test('a paused VM that is slow to resume is still asked to shut down, and its devices do not change meanwhile', async () => {
    const web = { ...BARE, disks: [own] };
    const project = await open({ web });
    await project.apply();
    await pause(await vmPath(lab));
    expect(await failure(project.write({ resources: { web: BARE } }), 'plan')).toContain('while it is paused');
    const larger = { ...web, disks: [{ ...own, size: '2GiB' }], interfaces: [{ profile: 'ovirtmgmt' }] };
    const stderr = await failure(project.write({ resources: { web: larger } }), 'plan');
    expect(stderr).toContain('cannot grow while the VM web is paused');
    expect(stderr).toContain('interfaces of the VM cannot change while it is paused');
    await reset(lab, { taskMs: 2000 });
    await project.write({ resources: { web: { ...web, firmware: 'uefi', shutdown_timeout: '1s' } } }).apply();
    expect((await journal(lab)).calls.filter((line) => line.includes('/shutdown'))).toHaveLength(1);
  });

  test('an edit waits for a snapshot that is being taken, and a replacement takes the snapshot along', async () => {
    const web = { ...BARE, disks: [own] };
    const project = await open({ web });
    await project.apply();
    await turn(lab, { taskMs: 4000 });
    await handMade(`${await vmPath(lab)}/snapshots`, { snapshot: { description: 'backup' } });
    await turn(lab, QUICK);
    await converge(project, { web: { ...web, description: 'edited' } });
    await converge(project, { web }, '--replace', 'web');
    expect(await list(lab, '/disks')).toHaveLength(1);
  });

  test('a revert makes a new disk in place of one that the engine is removing with its VM', async () => {
    const resources = { web: { ...BARE, disks: [own] } };
    const project = await open(resources);
    await project.apply();
    await snapshot(await vmPath(lab));
    await turn(lab, { taskMs: 4000, faults: [{ call: 'DELETE /vms/*', status: 0, times: 1 }] });
    await failure(project.write({ resources: {} }));
    await reset(lab, QUICK);
    await converge(project, resources);
    expect(await list(lab, `${await vmPath(lab)}/diskattachments`)).toHaveLength(1);
  });

  test('a protected template, a suspended source VM and a disk with no controller are refused at plan', async () => {
    const project = await open({ golden, web: BARE });
    await project.apply();
    const [template, path] = [`/templates/${idOf(await byName(lab, '/templates', 'golden'))}`, await vmPath(lab)];
    await call(lab, 'PUT', template, { template: { delete_protected: true } });
    await power(lab, path, 'stop');
    await call(lab, 'PUT', path, { vm: { virtio_scsi: { enabled: false } } });
    await power(lab, path, 'start');
    const vm = { name: 'theirs', cluster: { name: 'Default' }, template: { name: 'Blank' } };
    const theirs = await handMade('/vms', { vm: { ...vm, os: { boot: { devices: { device: 'network' } } } } });
    await power(lab, theirs, 'start');
    await suspend(theirs);
    const copy = { kind: 'ovirt.template', name: 'copy', vm: 'theirs' };
    const stderr = await failure(project.write({ resources: { copy, web: { ...BARE, disks: [own] } } }), 'plan');
    for (const words of ['is protected against deletion', 'while it is suspended', 'has no virtio_scsi controller'])
      expect(stderr).toContain(words);
    await call(lab, 'PUT', template, { template: { delete_protected: false } });
    await remove(lab, theirs);
  });

  test('a user who is no administrator is told what needs one, and imports what they can see', async () => {
    const project = await open({ web: { ...BARE, tags: ['root'] } });
    project.env = { ...project.env, OVIRT_USERNAME: USER };
    expect(await failure(project)).toContain('Only an administrator');
    await theirVm();
    const network = await handMade('/networks', { network: { name: 'lan', data_center: { name: 'Default' } } });
    await handMade('/vnicprofiles', { vnic_profile: { name: 'port', network: { '@id': network.split('/')[2] } } });
    await project.write({ resources: {} }).ok('import', '--generate', 'ovirt');
    await project.apply();
    expect(await project.statuses()).toEqual({ theirs: 'ready' });
    await remove(lab, network);
  });

  test.each([1, 0])('that user finishes an upload whose transfer was opened with %i replies lost', async (lost) => {
    const before = await inventory(lab);
    const project = await open({ golden });
    project.env = { ...project.env, OVIRT_USERNAME: USER };
    const faults = [
      { call: lost ? 'POST /imagetransfers' : 'POST /imagetransfers/*/finalize', status: lost ? 0 : 503, times: 1 },
    ];
    await turn(lab, { faults, idleSecondMs: lost ? 15 : 1000 });
    await failure(project);
    await project.apply();
    expect((await inventory(lab)).filter((line) => !before.includes(line))).toEqual([
      'disks golden',
      'templates golden',
    ]);
  });
});
