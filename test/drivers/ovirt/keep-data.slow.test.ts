import { beforeAll, expect, test } from 'vitest';
import { disksWith, writeToDisk } from '../../../fixtures/labs/ovirt/guest.ts';
import { text } from '../../../fixtures/labs/ovirt/simulator/xml.ts';
import {
  byName,
  call,
  get,
  idOf,
  inventory,
  journal,
  list,
  power,
  reset,
  turn,
  until,
} from '../../../fixtures/labs/ovirt/witness.ts';
import { conformance } from '../../support/conformance.ts';
import { interrupt } from '../../support/interrupt.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { BARE, byHandOn } from './by-hand.ts';
import {
  BUILDER,
  diskOfRunningVm,
  domainsOf,
  hostOf,
  lastSeed,
  templateOfRunningVm,
  vmKeepingData,
} from './keep-data-samples.ts';
import { describeOnSimulator, disk, failure, GiB, golden, IMAGE, MiB, machine, vmPath } from './support.ts';

const lifecycle = { keep_data: true };
const kept = { ...machine, lifecycle };
const bare = { ...BARE, lifecycle, interfaces: [{ profile: 'ovirtmgmt' }] };
const on = (host, affinity = 'pinned') => ({ placement: { hosts: [host], affinity } });

await describeOnSimulator('keep_data on oVirt, in use', (lab, open) => {
  const { suspend, snapshot } = byHandOn(lab);
  const converge = async (project, resources, ...flags) => {
    const printed = await project.write({ resources }).apply(...flags);
    expect(await project.plan()).toEqual([]);
    return printed;
  };
  const refusal = (project, resources) => failure(project.write({ resources }), 'plan');
  const mechanisms = async () => (await journal(lab)).boots.map(({ mechanism }) => mechanism);
  const rootOf = async (name) => idOf((await list(lab, `${await vmPath(lab, name)}/diskattachments`))[0]);

  test('without the flag, nothing migrates, moves or is reseeded, and the plan names the flag', async () => {
    const project = await open({ golden, web: machine });
    await project.apply();
    expect(await refusal(project, { golden, web: { ...machine, storage_domain: 'block' } })).toContain('keep_data');
    for (const edit of [{ dns: ['192.0.2.53'] }, { cloud_init: { user: 'bo' } }])
      expect(await project.write({ resources: { golden, web: { ...machine, ...edit } } }).ok('plan')).toMatch(
        /replace[\s\S]*keep_data/,
      );
    expect(await refusal(project, { golden, web: { ...machine, ...on('host2') } })).toContain(
      'cannot be pinned elsewhere',
    );
    await converge(project, { golden, web: { ...machine, ...on('host2', 'migratable') } });
    expect(await hostOf(lab, await vmPath(lab))).toBe('host1');
    await converge(project, { golden, web: { ...machine, ...on('host3'), running: false } });
    await converge(project, { golden, web: { ...machine, ...on('host3') } });
    expect(await hostOf(lab, await vmPath(lab))).toBe('host3');
    expect((await journal(lab)).migrations).toEqual([]);
  });

  test('two VMs swap their names, hosts and storage domains while they run', async () => {
    const [one, two] = [
      { name: 'one', storage_domain: 'data', ...on('host1') },
      { name: 'two', storage_domain: 'block', ...on('host2') },
    ];
    const vm = { ...kept, clone: true, disks: [{ name: 'own', size: '1GiB' }] };
    const project = await open({ golden, a: { ...vm, ...one }, b: { ...vm, ...two } });
    await project.apply();
    const [a, b] = [await vmPath(lab, 'one'), await vmPath(lab, 'two')];
    await converge(project, { golden, a: { ...vm, ...two }, b: { ...vm, ...one } }, '--deny', 'restart');
    expect([await vmPath(lab, 'two'), await hostOf(lab, a), await domainsOf(lab, a)]).toEqual([
      a,
      'host2',
      ['block', 'block'],
    ]);
    expect([await vmPath(lab, 'one'), await hostOf(lab, b), await domainsOf(lab, b)]).toEqual([
      b,
      'host1',
      ['data', 'data'],
    ]);
    expect((await journal(lab)).boots).toHaveLength(2);
  });

  test('a host that cannot take the VM is refused at plan, with the reason', async () => {
    const web = { ...bare, vcpus: 4, cpu_mode: 'host_passthrough' };
    const project = await open({ web, db: { ...bare, name: 'db' } });
    await project.apply();
    const moved = { web: { ...web, ...on('host2') }, db: { ...bare, name: 'db', ...on('host2') } };
    for (const [host2, words] of [
      [{ status: 'maintenance' }, 'host2 is in status maintenance'],
      [{ lacks: ['ovirtmgmt'] }, 'host2 lacks the network ovirtmgmt'],
      [{ cores: 2 }, 'host2 has 2 CPUs, and the VM has 4'],
      [{ freeMemory: 1.5 * GiB }, 'host2 has 512MiB of memory left, and the VM has 1GiB'],
    ]) {
      await turn(lab, { hosts: { host2 } });
      expect(await refusal(project, moved)).toContain(words);
    }
    await turn(lab, { hosts: { host2: { cpu: 'EPYC' } } });
    expect((await project.run('plan')).stderr).toContain('host2 has another model');
    await converge(project, { ...moved, web: { ...web, placement: { hosts: ['host2', 'host3'] } } });
    expect(await hostOf(lab, await vmPath(lab))).toBe('host3');
    await call(lab, 'POST', `${await vmPath(lab)}/hostdevices`, { host_device: { name: 'pci_0000_03_00_0' } });
    expect(await refusal(project, { ...moved, web: { ...web, ...on('host1') } })).toContain(
      'host device pci_0000_03_00_0',
    );
  });

  test('a migration or a move that fails leaves the VM running where it was, and pinned', async () => {
    const web = { ...kept, ...on('host1') };
    const project = await open({ golden, web });
    await project.apply();
    const path = await vmPath(lab);
    await turn(lab, { movesFail: true });
    expect(await failure(project.write({ resources: { golden, web: { ...web, ...on('host2') } } }))).toContain(
      'could not migrate to host2',
    );
    expect([await hostOf(lab, path), text(await get(lab, path), 'placement_policy.affinity')]).toEqual([
      'host1',
      'pinned',
    ]);
    expect(await failure(project.write({ resources: { golden, web: { ...web, storage_domain: 'block' } } }))).toContain(
      'did not move to block',
    );
    await converge(project, { golden, web }, '--deny', 'restart');
    expect(await domainsOf(lab, path)).toEqual(['data']);
  });

  test.each([
    ['POST /vms/*/migrate', on('host2')],
    ['POST /disks/*/move', { storage_domain: 'block' }],
  ])('the old manifest, without the flag, takes back a %s that is still going on', async (request, edit) => {
    const web = { ...machine, clone: true, storage_domain: 'data', ...on('host1') };
    const project = await open({ golden, web });
    await project.apply();
    const path = await vmPath(lab);
    await until(lab, path, 'up');
    await turn(lab, { taskMs: 5000, faults: [{ call: request, status: 0, times: 1 }] });
    await failure(project.write({ resources: { golden, web: { ...web, ...edit, lifecycle } } }));
    await turn(lab, { taskMs: 5 });
    await converge(project, { golden, web }, '--deny', 'restart');
    expect([await hostOf(lab, path), await domainsOf(lab, path)]).toEqual(['host1', ['data']]);
    const sent = new RegExp(`^${request.replace('*', '.*')} (0|200)$`);
    expect((await journal(lab)).calls.filter((line) => sent.test(line))).toHaveLength(2);
  });

  test('thin VMs share one copy of their template, keep their snapshots, and can be moved back by an undo', async () => {
    const vms = (fields = {}) => ({ ...kept, count: 3, name: 'web${{ index }}', storage_domain: 'data', ...fields });
    const project = await open();
    await project.write({ undo: { keep: '1d' }, resources: { golden, web: vms() } }).apply();
    const path = await vmPath(lab, 'web0');
    const taken = await snapshot(path);
    project.write({ undo: { keep: '1d' }, resources: { golden, web: vms({ storage_domain: 'block' }) } });
    await project.apply('--deny', 'restart');
    expect((await journal(lab)).calls.filter((line) => line.endsWith('/copy 200'))).toHaveLength(1);
    expect(await domainsOf(lab, path)).toEqual(['block']);
    await project.ok('undo', '--auto-approve');
    expect(await domainsOf(lab, path)).toEqual(['data']);
    await until(lab, taken, 'ok');
  });

  test('a template with the flag is copied to its new domain, where its VMs follow and new ones are made', async () => {
    const project = await open({ golden, web: kept });
    await project.apply();
    const storage_domain = 'block';
    const web = { ...kept, storage_domain };
    expect(await refusal(project, { golden: { ...golden, storage_domain }, web })).toMatch(
      /keep_data too[\s\S]*--replace/,
    );
    const db = { ...web, name: 'db' };
    await converge(project, { golden: { ...golden, storage_domain, lifecycle }, web, db }, '--deny', 'restart');
    for (const name of ['web', 'db']) expect(await domainsOf(lab, await vmPath(lab, name))).toEqual(['block']);
  });

  test("a move is refused at plan for another state's template, too little space, or a VM that prevents it", async () => {
    const other = newProject(lab.env).write(IMAGE, 'image.qcow2').write({ resources: { golden } });
    const project = await open();
    await other.apply();
    const shared = { ...disk, size: '1GiB', shareable: true, sparse: false };
    const web = { ...kept, template: 'golden', disks: [{ disk: '${{ shared }}' }] };
    await converge(project, { shared, web });
    const moved = { shared: { ...shared, storage_domain: 'block' }, web: { ...web, storage_domain: 'block' } };
    await turn(lab, { freeBytes: { block: MiB } });
    const stderr = await refusal(project, moved);
    for (const words of ['this state does not manage', 'has 1MiB free', 'no shareable disk'])
      expect(stderr).toContain(words);
    await suspend(await vmPath(lab));
    const reseeded = { ...moved.web, running: false, dns: ['192.0.2.53'] };
    expect(await refusal(project, { shared, web: reseeded })).toMatch(/(is suspended[\s\S]*){2}/);
    await project.destroy();
    await other.destroy();
  });

  test('only the start after a reseed delivers the data, and a dropped address goes back to DHCP', async () => {
    const web = (nic = {}, fields = {}) => ({
      web: { ...bare, interfaces: [{ profile: 'ovirtmgmt', ...nic }], ...fields },
    });
    const project = await open(web());
    await project.apply();
    await call(lab, 'PUT', await vmPath(lab), { vm: { initialization: { timezone: 'UTC' } } });
    await converge(project, web({ address: '192.0.2.5/24' }));
    const nics = async () => (await lastSeed(lab)).nic_configurations.nic_configuration;
    expect([await nics(), await lastSeed(lab)]).toMatchObject([{ ip: { address: '192.0.2.5' } }, { timezone: 'UTC' }]);
    await project.ok('restart', 'web');
    await converge(project, web());
    expect(await nics()).toMatchObject({ boot_protocol: 'dhcp' });
    expect(await mechanisms()).toEqual([null, 'cloud-init', null, 'cloud-init']);
    expect(await refusal(project, web({}, { ignition: { ignition: { version: '3.0.0' } } }))).toContain('--replace');
  });

  test('a stopped VM gets its new data at the next start by vmctl, also if somebody starts it first', async () => {
    const web = { ...bare, cloud_init: { user: 'ann' } };
    const project = await open({ web });
    await project.apply();
    await project.ok('stop', 'web');
    await converge(project, { web: { ...web, cloud_init: { user: 'bo' } } });
    await project.ok('start', 'web');
    expect(await lastSeed(lab)).toMatchObject({ user_name: 'bo' });
    const third = { ...web, cloud_init: { user: 'cy' } };
    expect(await converge(project, { web: { ...third, running: false } })).toContain('only a start by vmctl');
    await power(lab, await vmPath(lab), 'start');
    expect(await project.write({ resources: { web: third } }).plan()).toMatchObject([{ impact: 'restart' }]);
    await converge(project, { web: third });
    expect(await lastSeed(lab)).toMatchObject({ user_name: 'cy' });
    await converge(project, { web: bare });
    expect(await mechanisms()).toEqual(['cloud-init', 'cloud-init', null, 'cloud-init']);
    expect((await get(lab, await vmPath(lab))).initialization).toBeUndefined();
  });

  const baked = { kind: 'ovirt.template', name: 'baked', vm: '${{ builder }}' };
  const copy = { ...disk, name: 'copy', from_machine: '${{ builder }}', from_disk: 'more' };

  test.each(['4.3', '4.5'])(
    'on %s, copies of a builder are used, made anew with it, and outlive it',
    async (version) => {
      await turn(lab, { version, guestAgent: false });
      const project = await open({ builder: BUILDER });
      await project.apply();
      writeToDisk(lab, await rootOf('builder'), 'provisioned', 4 * MiB);
      const web = { ...machine, template: '${{ baked }}', disks: [{ disk: '${{ copy }}' }] };
      const { status, stderr } = await project
        .write({ resources: { builder: BUILDER, baked, copy, web } })
        .run('apply', '--auto-approve');
      expect([status, stderr]).toEqual([0, expect.stringContaining('No guest agent answers in builder')]);
      expect(disksWith(lab, 'provisioned')).toContain(await rootOf('web'));
      expect((await byName(lab, '/disks', 'copy')).provisioned_size).toBe(String(2 * GiB));
      expect((await journal(lab)).boots.map(({ vm }) => vm)).toEqual(['builder', 'web']);
      await project.apply('--replace', 'builder');
      expect(disksWith(lab, 'provisioned')).toEqual([]);
      const before = (await project.list()).filter(({ address }) => !address.startsWith('builder'));
      await converge(project, {
        baked: { ...baked, vm: null },
        copy: { ...copy, from_machine: null, from_disk: null },
        web,
      });
      expect(await project.list()).toEqual(before);
    },
  );

  test.each([
    ['baked temporary snapshot', { baked }],
    ['copy temporary clone', { copy }],
  ])('dropping the builder after a kill in "%s" leaves nothing but the disk that stays', async (step, copies) => {
    const data = { ...disk, size: '1GiB' };
    const builder = { ...BUILDER, disks: [...BUILDER.disks, { disk: '${{ data }}' }] };
    const project = await open({ data, builder, ...copies });
    await interrupt(project, 'after', new RegExp(`^${step}$`));
    await converge(project, { data });
    expect((await inventory(lab)).filter((line) => /^(vms|disks)/.test(line))).toEqual(['disks data']);
  });

  test('a wrong from_disk, and a VM that cannot be copied, are refused at plan', async () => {
    const project = await open({ builder: BUILDER });
    await project.apply();
    expect(await refusal(project, { builder: BUILDER, copy: { ...copy, from_disk: 'mor' } })).toContain('root, more');
    const second = newProject(lab.env);
    const theirs = { ...copy, from_machine: 'builder' };
    expect(await refusal(second, { copy: theirs })).toContain('builder-root, builder-more');
    expect(await refusal(second, { copy: { ...disk } })).toContain('a blank disk needs a size');
    await converge(second, { copy: { ...theirs, from_disk: 'builder-more', size: '3GiB' } });
    await suspend(await vmPath(lab, 'builder'));
    expect(await refusal(second, { baked: { ...baked, vm: 'builder' } })).toContain('while it is suspended');
    await second.destroy();
  });
});

await describeWithLab('ovirt', 'keep_data and copies on oVirt, at every crash point', (lab) => {
  beforeAll(() => reset(lab, { taskMs: 3, cloneLockMs: 3 }));
  for (const sample of [vmKeepingData, templateOfRunningVm, diskOfRunningVm])
    conformance(lab, { inventory, crashSample: 1 }, sample);
});
