import { readFileSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { iso } from '../../../fixtures/labs/ovirt/image.ts';
import { USER } from '../../../fixtures/labs/ovirt/simulator/users.ts';
import { NIL } from '../../../fixtures/labs/ovirt/simulator/world.ts';
import { text } from '../../../fixtures/labs/ovirt/simulator/xml.ts';
import {
  byName,
  call,
  get,
  idOf,
  inventory,
  journal,
  list,
  remove,
  turn,
  until,
} from '../../../fixtures/labs/ovirt/witness.ts';
import { newProject } from '../../support/lab.ts';
import { BARE, byHandOn, MACS, NETWORK } from './by-hand.ts';
import { describeOnSimulator, disk, failure, golden, machine, vmPath } from './support.ts';
import { undo, undoOn } from './undo-support.ts';

const data = { ...disk, size: '1GiB', description: 'records' };
const STACK = {
  golden,
  data,
  net: NETWORK,
  cd: { ...disk, name: 'tools.iso', source: 'cd.iso' },
  label: { kind: 'ovirt.tag', name: 'label' },
  apart: { kind: 'ovirt.affinity_group', name: 'apart', cluster: 'Default' },
  web: {
    ...{ ...machine, cloud_init: { hostname: 'web' }, high_availability: { priority: 50 }, cdrom: '${{ cd }}' },
    disks: [{ name: 'own', size: '1GiB' }, { disk: '${{ data }}' }],
    interfaces: [
      { name: 'fixed', network: '${{ net }}', mac: MACS[0] },
      { name: 'pooled', profile: 'ovirtmgmt' },
    ],
    ...{ tags: ['${{ label }}'], affinity_groups: ['${{ apart }}'] },
  },
};

await describeOnSimulator('undo on oVirt', (lab, open) => {
  const { snapshot, suspend, linkTo, drift, handMade, theirDisk, attach } = byHandOn(lab);
  const { openWithUndo, approve, disksOf, writeToAll, holders } = undoOn(lab, open);
  const REPLACE = ['--replace', 'web'];

  async function nicsOf(vm) {
    const nameOf = async (id) => id && (await get(lab, `/vnicprofiles/${id}`)).name;
    const nics = (await list(lab, `${vm}/nics`)).map(async (nic) => ({
      ...{ name: nic.name, plugged: nic.plugged, mac: text(nic, 'mac.address') },
      profile: await nameOf(text(nic, 'vnic_profile.@id')),
    }));
    return Promise.all(nics);
  }
  const cdOf = async (vm) => text((await list(lab, `${vm}/cdroms`))[0], 'file.@id');
  const loseState = (project) => rmSync(project.path('.vmctl'), { recursive: true });

  async function applied(resources) {
    const project = (await openWithUndo(resources)).write(iso('cd'), 'cd.iso');
    await project.apply();
    const vm = await vmPath(lab);
    await writeToAll(vm, 'precious');
    return { project, vm, nics: await nicsOf(vm), disks: await disksOf(vm) };
  }

  test('a whole stack is destroyed, comes back, and is made anew beside what is kept', async () => {
    const empty = await inventory(lab);
    const { project, vm, nics, disks } = await applied(STACK);
    const made = await inventory(lab);
    expect(await approve(project, 'destroy')).toContain('cannot rename or label an ISO');
    expect((await inventory(lab)).filter((line) => !empty.includes(line))).toEqual([
      'disks golden',
      'disks vmctl-trash-data-TOKEN',
      'disks vmctl-trash-web-own-TOKEN',
      'disks web-root-TOKEN',
      'templates vmctl-trash-golden-TOKEN',
      'vms vmctl-trash-web-TOKEN',
    ]);
    expect(await get(lab, vm)).toMatchObject({
      ...{ status: 'down', high_availability: { enabled: 'false' } },
      comment: expect.stringMatching(/^Kept by vmctl until \S+, was web vmctl:1:/),
    });
    expect(await nicsOf(vm)).toMatchObject([
      { mac: expect.stringMatching(/^02:/), profile: undefined },
      { mac: nics[1].mac, profile: undefined },
    ]);
    const stranger = newProject(lab.env).write({ resources: {} });
    expect(await stranger.ok('import', '--generate', 'ovirt', '--out', '-')).not.toMatch(/trash|web|golden/);

    await approve(project, 'undo');
    expect(await inventory(lab)).toEqual(made);
    expect([await nicsOf(vm), await disksOf(vm), holders('precious')]).toEqual([nics, disks, disks]);
    expect(await until(lab, vm, 'up')).toMatchObject({
      high_availability: { enabled: 'true', priority: '50' },
      comment: expect.stringMatching(/^vmctl:1:/),
    });
    expect(await cdOf(vm)).toBe(idOf(await byName(lab, '/disks', 'tools.iso')));
    expect([await project.plan(), await drift(project)]).toEqual([[], []]);
    const { boots, powerCuts } = await journal(lab);
    expect(powerCuts).toEqual([]);
    expect(boots).toMatchObject([{ mechanism: 'cloud-init' }, { mechanism: null, tags: ['label'], groups: ['apart'] }]);

    await project.destroy();
    await project.apply();
    expect(await vmPath(lab)).not.toBe(vm);
    expect((await nicsOf(await vmPath(lab)))[0]).toEqual(nics[0]);
    expect(holders('precious')).toEqual(disks);
    await approve(project, 'trash', 'empty');
    expect([await inventory(lab), holders('precious'), await project.plan()]).toEqual([made, [], []]);
  });

  test('a destroyed stack comes back after its state is lost', async () => {
    const { project, vm, nics, disks } = await applied(STACK);
    const made = await inventory(lab);
    await project.destroy();
    loseState(project);
    await approve(project, 'state', 'recover');
    await project.apply('--restore');
    expect([await nicsOf(vm), await disksOf(vm), holders('precious')]).toEqual([nics, disks, disks]);
    expect([await inventory(lab), await project.plan(), await drift(project)]).toEqual([made, [], []]);
  });

  test('what people added to a VM is let go of, and comes back', async () => {
    const { project, vm } = await applied({ golden, cd: STACK.cd, web: { ...machine, depends_on: ['cd'] } });
    const [theirs, tag] = [await theirDisk(), await handMade('/tags', { tag: { name: 'backup' } })];
    const groups = `/clusters/${idOf(await byName(lab, '/clusters', 'Default'))}/affinitygroups`;
    const group = await handMade(groups, { affinity_group: { name: 'theirs' } });
    await snapshot(vm);
    await attach(vm, await linkTo('/disks', 'theirs'));
    await call(lab, 'POST', `${vm}/tags`, { tag: { name: 'backup' } });
    await call(lab, 'POST', `${group}/vms`, { vm: { name: 'web' } });
    await handMade(`${vm}/nics`, { nic: { name: 'extra', vnic_profile: await linkTo('/vnicprofiles', 'ovirtmgmt') } });
    await call(lab, 'PUT', `${vm}/cdroms/${NIL}`, { cdrom: { file: await linkTo('/disks', 'tools.iso') } });
    await call(lab, 'PUT', vm, { vm: { high_availability: { enabled: true } } });
    const look = async () => [
      ...[await nicsOf(vm), await disksOf(vm), await cdOf(vm), await drift(project)],
      (await get(lab, vm)).high_availability,
    ];
    const before = await look();

    await project.apply(...REPLACE);
    expect([await cdOf(vm), await list(lab, `${vm}/tags`), await list(lab, `${group}/vms`)]).toEqual([
      undefined,
      [],
      [],
    ]);
    expect(await disksOf(vm)).toHaveLength(1);
    await approve(project, 'undo');
    expect(await look()).toEqual(before);

    await project.apply(...REPLACE);
    for (const path of [theirs, tag, group]) await remove(lab, path);
    const said = await approve(project, 'undo');
    for (const words of ['tag backup is gone', 'group theirs is gone', 'could not be attached'])
      expect(said).toContain(words);
    expect(await project.plan()).toEqual([]);
  });

  test('a template and its VM get their interfaces back on a network that was made again', async () => {
    const source = { ...BARE, name: 'source', running: false, interfaces: [{ network: '${{ net }}' }] };
    const copy = { kind: 'ovirt.template', name: 'golden', vm: '${{ source }}' };
    const resources = { net: NETWORK, source, golden: copy, web: { ...machine, boot: ['network'] } };
    const { project, vm, nics } = await applied(resources);
    expect(nics).toMatchObject([{ profile: 'app' }]);
    await project.destroy();
    expect(await inventory(lab)).not.toContain('networks app');
    await approve(project, 'undo');
    expect(await nicsOf(vm)).toEqual(nics);
    expect(await nicsOf(`/templates/${idOf(await byName(lab, '/templates', 'golden'))}`)).toMatchObject([
      { profile: 'app' },
    ]);

    await project.write({ undo, resources: { ...resources, web: undefined } }).apply();
    loseState(project);
    await approve(project, 'state', 'recover');
    await project.write({ undo, resources }).apply('--restore');
    expect(await nicsOf(vm)).toEqual(nics);

    await project.destroy();
    project.write({ undo, resources: { ...resources, source: { ...source, dns: ['192.0.2.53'] } } });
    expect(await project.actions()).toEqual(expect.arrayContaining(['create source', 'create golden']));
  });

  test('a replacement may fix the MAC that the kept VM has from the pool', async () => {
    const web = { ...machine, interfaces: [{ name: 'first', profile: 'ovirtmgmt' }] };
    const { project, vm, nics } = await applied({ golden, web });
    const pinned = { ...web, clone: true, interfaces: [{ ...web.interfaces[0], mac: nics[0].mac }] };
    await project.write({ undo, resources: { golden, web: pinned } }).apply();
    expect(await nicsOf(await vmPath(lab))).toEqual(nics);
    await approve(project, 'undo');
    expect([await vmPath(lab), await nicsOf(vm)]).toEqual([vm, nics]);
  });

  test('a restore is refused at plan while another stack has its MAC or its name', async () => {
    const web = { ...BARE, interfaces: [{ profile: 'ovirtmgmt', mac: MACS[1] }] };
    const { project, vm } = await applied({ web });
    await project.destroy();
    const second = newProject(lab.env).write({ resources: { web } });
    await second.apply();
    const refusal = await failure(project, 'undo', '--auto-approve');
    for (const words of ['has this MAC address', 'already exists']) expect(refusal).toContain(words);
    await second.destroy();
    await approve(project, 'undo');
    expect(await vmPath(lab)).toBe(vm);
  });

  test('a kept VM that another stack imports loses its label, and outlives the trash', async () => {
    const { project, vm } = await applied({ web: BARE });
    await project.destroy();
    const second = newProject(lab.env).write({ resources: { web: { ...BARE, import: vm.split('/').at(-1) } } });
    await second.apply();
    await approve(project, 'trash', 'empty');
    expect(await get(lab, vm)).toMatchObject({ name: 'web', comment: expect.stringMatching(/^vmctl:1:/) });
    await second.destroy();
  });

  test('a volume that a snapshot ties to its VM is kept with it, and serves no other', async () => {
    const web = { ...machine, disks: [{ disk: '${{ data }}' }] };
    const { project, vm, disks } = await applied({ golden, data, web });
    await snapshot(vm);
    expect(await failure(project, 'apply', '--auto-approve', ...REPLACE)).toContain('cannot be detached');
    await project.destroy();
    project.write({ undo, resources: { golden, data, web: { ...web, clone: true } } });
    expect(await failure(project, 'plan', '--restore')).toContain('Delete its snapshots and detach it');
    project.write({ undo, resources: { golden, data } });
    expect(await failure(project, 'plan', '--restore')).toContain('a snapshot ties it to the kept VM');
    await project.write({ undo, resources: { golden, data, web } }).apply('--restore');
    expect([await disksOf(vm), holders('precious')]).toEqual([disks, disks]);
    expect(await project.ok('snapshot', 'list')).toContain('before upgrade');
  });

  test('a kept VM does not take along a tied volume that has left the trash', async () => {
    const { project, vm, disks } = await applied({
      golden,
      data,
      web: { ...machine, disks: [{ disk: '${{ data }}' }] },
    });
    await snapshot(vm);
    await project.destroy();
    await project.ok('state', 'rm', 'data');
    expect(await failure(project, 'trash', 'empty', '--auto-approve')).toContain('cannot be detached');
    expect(await disksOf(vm)).toEqual(disks);
    await remove(lab, vm);
  });

  test('a stateless VM is labelled only after the engine has put its settings back', async () => {
    const { project, vm } = await applied({ golden, web: machine });
    await call(lab, 'PUT', vm, { vm: { stateless: true } });
    await project.ok('restart', 'web');
    await turn(lab, { taskMs: 300 });
    expect(await approve(project, 'destroy')).toContain('it runs stateless');
    expect(await list(lab, `${vm}/snapshots`)).toHaveLength(1);
    expect((await get(lab, vm)).name).toMatch(/^vmctl-trash-web-/);
  });

  test('settings that wait for the next run come back with the VM, and saved memory is dropped', async () => {
    const web = { ...machine, restart_policy: 'next_run', topology: { cores: 1 } };
    const { project, vm } = await applied({ golden, web });
    await project.write({ undo, resources: { golden, web: { ...web, topology: { cores: 2 } } } }).apply();
    await suspend(vm);
    await turn(lab, { nextRunMs: 300 });
    expect(await approve(project, 'destroy')).toContain('its saved memory is dropped');
    await approve(project, 'undo');
    expect(await until(lab, vm, 'up')).toMatchObject({ name: 'web', cpu: { topology: { cores: '2' } } });
    expect(await project.plan()).toEqual([]);
  });

  test('protection and a preview refuse a keep at plan', async () => {
    const { project, vm } = await applied({ golden, web: machine });
    const id = (await snapshot(vm)).split('/').at(-1);
    await project.ok('stop', 'web');
    await call(lab, 'POST', `${vm}/previewsnapshot`, { action: { snapshot: { '@id': id }, restore_memory: false } });
    await until(lab, vm, 'down');
    await call(lab, 'PUT', vm, { vm: { delete_protected: true } });
    const refusal = await failure(project, 'destroy', '--auto-approve');
    for (const words of ['protected against deletion', 'is previewing']) expect(refusal).toContain(words);
    await call(lab, 'POST', `${vm}/undosnapshot`, { action: {} });
    await until(lab, vm, 'down');
  });

  test('a kept VM that was renamed, connected and started by hand holds its network, and still comes back', async () => {
    const web = { ...machine, interfaces: [{ network: '${{ net }}', mac: MACS[2] }] };
    const { project, vm, nics } = await applied({ golden, net: NETWORK, web });
    await project.write({ undo, resources: { golden, net: NETWORK } }).apply();
    const [nic] = await list(lab, `${vm}/nics`);
    await call(lab, 'PUT', `${vm}/nics/${idOf(nic)}`, { nic: { vnic_profile: await linkTo('/vnicprofiles', 'app') } });
    await call(lab, 'PUT', vm, { vm: { name: 'rescue' } });
    await call(lab, 'POST', `${vm}/start`, { action: {} });
    expect(await failure(project, 'destroy', '--auto-approve')).toContain('used by the kept VM rescue');
    await approve(project, 'undo');
    expect([await vmPath(lab), await nicsOf(vm)]).toEqual([vm, nics]);
  });

  test('a disk whose name and description leave no room for the label gets both back', async () => {
    const long = { ...data, name: 'é'.repeat(200), description: 'x'.repeat(200) };
    const project = await openWithUndo({ data: long });
    await project.apply();
    const before = await byName(lab, '/disks', long.name);
    await project.destroy();
    expect((await get(lab, `/disks/${idOf(before)}`)).description).toMatch(/^Kept by vmctl until/);
    await approve(project, 'undo');
    expect(await byName(lab, '/disks', long.name)).toEqual(before);
  });

  test('a user who is no administrator can undo', async () => {
    const project = await openWithUndo({ golden, web: machine });
    project.env = { ...project.env, OVIRT_USERNAME: USER };
    await project.apply();
    const vm = await vmPath(lab);
    await project.destroy();
    await approve(project, 'undo');
    expect([await vmPath(lab), await project.plan()]).toEqual([vm, []]);
  });

  test('what init writes can be applied, destroyed and applied again', async () => {
    const project = await open();
    await project.ok('init', '--driver', 'ovirt', '--image', 'image.qcow2');
    expect(readFileSync(project.path('vmctl.yaml'), 'utf8')).toContain('undo:');
    await project.apply();
    await project.destroy();
    await project.apply();
    expect(await project.plan()).toEqual([]);
    expect(await list(lab, '/vms')).toMatchObject([{ name: expect.stringMatching(/^vmctl-trash-/) }, { status: 'up' }]);
  });
});
