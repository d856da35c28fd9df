import { expect, test } from 'vitest';
import { text } from '../../../fixtures/labs/ovirt/simulator/xml.ts';
import { byName, call, get, idOf, journal, list, remove, until } from '../../../fixtures/labs/ovirt/witness.ts';
import { BARE, byHandOn, MACS, NETWORK } from './by-hand.ts';
import { describeOnSimulator, disk, failure, golden, machine, vmPath } from './support.ts';

await describeOnSimulator('oVirt plans that apply can keep', (lab, open) => {
  const { linkTo, drift, theirVm, theirDisk, attach } = byHandOn(lab);

  test('a renamed VM or network, and a moved disk, are followed whether or not the manifest agrees', async () => {
    const web = {
      ...machine,
      clone: true,
      storage_domain: 'data',
      cloud_init: { user: 'ops' },
      disks: [{ name: 'own', size: '1GiB' }],
    };
    const project = await open({ golden, net: NETWORK, web });
    await project.apply();
    const [before, path] = [await project.list(), await vmPath(lab)];
    const network = `/networks/${idOf(await byName(lab, '/networks', 'app'))}`;
    const byHand = async () => {
      await call(lab, 'PUT', path, { vm: { name: 'renamed' } });
      await call(lab, 'PUT', network, { network: { name: 'renamed' } });
    };
    await byHand();
    await project.apply('--deny', 'restart');
    expect([(await get(lab, path)).name, (await get(lab, network)).name]).toEqual(['web', 'app']);

    await byHand();
    for (const one of await list(lab, `${path}/diskattachments`)) {
      await call(lab, 'POST', `/disks/${idOf(one)}/move`, { action: { storage_domain: { name: 'block' } } });
      await until(lab, `/disks/${idOf(one)}`, 'ok');
    }
    const agreed = {
      golden,
      net: { ...NETWORK, name: 'renamed' },
      web: { ...web, name: 'renamed', storage_domain: 'block' },
    };
    await project.write({ resources: agreed }).apply('--deny', 'restart');
    expect(await project.plan()).toEqual([]);
    expect(await project.list()).toEqual(before);
    project.write({ resources: { ...agreed, web: { ...agreed.web, storage_domain: 'data' } } });
    expect(await project.actions()).toContain('replace web');
  });

  test('names, MAC addresses and disks are swapped in one apply, with no restart', async () => {
    const stack = (a: number, b: number) => {
      const pair = (stem: string, fields) => ({
        [`${stem}_a`]: { ...fields(a), name: `${stem}${a}` },
        [`${stem}_b`]: { ...fields(b), name: `${stem}${b}` },
      });
      const nic = (name: string, mac: string) => ({ name, profile: 'ovirtmgmt', mac });
      const own = (n: number) => MACS[2]?.replace('aa', `b${n}`);
      return {
        data: { ...disk, count: 2, name: 'data${{ index }}', size: '1GiB' },
        ...pair('golden', () => golden),
        ...pair('label', () => ({ kind: 'ovirt.tag' })),
        ...pair('port', () => ({ kind: 'ovirt.vnic_profile', network: 'ovirtmgmt' })),
        ...pair('apart', () => ({ kind: 'ovirt.affinity_group', cluster: 'Default' })),
        ...pair('web', (n) => ({
          ...BARE,
          interfaces: [nic('eth', MACS[n])],
          disks: [{ disk: `\${{ data[${n}] }}`, bootable: false }],
        })),
        lone: { ...BARE, name: 'lone', interfaces: [nic('one', own(a)), nic('two', own(b))] },
      };
    };
    const project = await open(stack(0, 1));
    await project.apply();
    const [before, first] = [await project.list(), await vmPath(lab, 'web0')];
    await project.write({ resources: stack(1, 0) }).apply('--deny', 'restart', '--parallelism', '1');
    expect(await project.plan()).toEqual([]);
    expect(await project.list()).toEqual(before);
    expect(await get(lab, `${first}?follow=nics,disk_attachments.disk`)).toMatchObject({
      name: 'web1',
      nics: { nic: { mac: { address: MACS[1] }, plugged: 'true' } },
      disk_attachments: { disk_attachment: { disk: { name: 'data1' } } },
    });
    const macs = (await list(lab, `${await vmPath(lab, 'lone')}/nics`)).map((one) => text(one, 'mac.address'));
    expect(macs).toEqual(['56:6f:b1:00:00:03', '56:6f:b0:00:00:03']);
    expect((await journal(lab)).boots).toHaveLength(3);
  });

  test('what would keep a replacement from starting is refused at plan', async () => {
    const project = await open({ golden, web: machine });
    await project.apply();
    const [vm] = [await theirVm(), await theirDisk()];
    await attach(vm, await linkTo('/disks', 'theirs'));
    await call(lab, 'POST', `${vm}/nics`, { nic: { name: 'nic1', mac: { address: MACS[0] } } });
    const cases = {
      'the VM theirs has this MAC address': { interfaces: [{ profile: 'ovirtmgmt', mac: MACS[0] }] },
      'theirs is attached to the VM theirs': { disks: [{ disk: 'theirs' }] },
      'theirs is not an ISO': { cdrom: 'theirs' },
      'root_size is less than the 1GiB': { root_size: '512MiB' },
      'a thin disk must be on a domain': { storage_domain: 'block' },
      'only one disk can be bootable': { disks: [{ name: 'own', size: '1GiB', bootable: true }] },
      'it cannot start without a disk': { template: null },
    };
    const vms = Object.values(cases).map((fields, at) => [`vm${at}`, { ...machine, name: `vm${at}`, ...fields }]);
    const refusal = await failure(project.write({ resources: { golden, ...Object.fromEntries(vms) } }), 'plan');
    for (const message of Object.keys(cases)) expect(refusal).toContain(message);
    project.write({
      resources: { golden, web: { ...machine, cloud_init: { user_data: '#cloud-config\n# \x1b[0m\n' } } },
    });
    expect(await failure(project, 'plan')).toContain('cloud_init holds a control character');
    project.write({ resources: {} });
    await remove(lab, vm);
  });

  test('a network or profile is not replaced under an interface that was added to our VM by hand', async () => {
    const port = { kind: 'ovirt.vnic_profile', name: 'port', network: 'ovirtmgmt' };
    const web = { ...BARE, interfaces: [{ profile: 'app' }, { profile: 'port' }] };
    const project = await open({ net: NETWORK, port, web });
    await project.apply();
    const nics = `${await vmPath(lab)}/nics`;
    await until(lab, await vmPath(lab), 'up');
    const added = { net: { name: 'hand1', profile: 'app' }, port: { name: 'hand2', profile: 'port' } };
    for (const [address, { name, profile }] of Object.entries(added)) {
      await call(lab, 'POST', nics, { nic: { name, vnic_profile: await linkTo('/vnicprofiles', profile) } });
      expect(await failure(project, 'plan', '--replace', address)).toContain(`${name}, which was added to the VM web`);
    }

    const interfaces = [...web.interfaces, ...Object.values(added)];
    await project.write({ resources: { net: NETWORK, port, web: { ...web, interfaces } } }).apply();
    await project.apply('--replace', 'net', '--replace', 'port');
    const profiles = [await linkTo('/vnicprofiles', 'app'), await linkTo('/vnicprofiles', 'port')];
    expect(await list(lab, nics)).toMatchObject([...profiles, ...profiles].map((vnic_profile) => ({ vnic_profile })));
  });

  test('our own VM is not foreign when somebody overwrites its comment', async () => {
    const web = { ...BARE, disks: [{ name: 'own', size: '1GiB', storage_domain: 'data' }] };
    const project = await open({ label: { kind: 'ovirt.tag', name: 'label' }, web: { ...web, tags: ['label'] } });
    await project.apply();
    await call(lab, 'PUT', await vmPath(lab), { vm: { comment: 'ask the web team' } });
    expect(await drift(project)).toEqual([]);
    await project.write({ resources: { web } }).apply('--deny', 'data-loss');
  });

  test('a disk that a foreign VM takes after the plan is not deleted', async () => {
    const project = await open({ data: { ...disk, size: '1GiB' } });
    await project.apply();
    await project.write({ resources: {} }).ok('plan', '--out', 'saved.plan');
    const vm = await theirVm();
    await attach(vm, await linkTo('/disks', 'data'));
    expect(await failure(project, 'apply', 'saved.plan')).toContain('the VM theirs');
    expect(await list(lab, `${vm}/diskattachments`)).toHaveLength(1);
    await call(lab, 'DELETE', `${vm}?detach_only=true`);
  });

  test('a template is deleted, and the later version that somebody added stays', async () => {
    const project = await open({ golden });
    await project.apply();
    const vm = await theirVm();
    const version = { base_template: await linkTo('/templates', 'golden') };
    const made = await call(lab, 'POST', '/templates', {
      template: { name: 'golden', vm: { name: 'theirs' }, version },
    });
    await until(lab, vm, 'down');
    await project.destroy();
    expect(idOf(await byName(lab, '/templates', 'golden'))).toBe(idOf(made));
    for (const path of [`/templates/${idOf(made)}`, vm]) await remove(lab, path);
  });

  test('line endings, repeats in sets and hugepages as a custom property all settle', async () => {
    const description = ' two\r\nlines \n';
    const project = await open({
      net: { ...NETWORK, description, clusters: ['Default', 'Default'] },
      label: { kind: 'ovirt.tag', name: 'label', description },
      apart: {
        kind: 'ovirt.affinity_group',
        name: 'apart',
        cluster: 'Default',
        hosts_rule: { hosts: ['host1', 'host1'] },
      },
      web: {
        ...BARE,
        description,
        tags: ['label', 'label'],
        affinity_groups: ['apart', 'apart'],
        custom_properties: { hugepages: '2048' },
      },
    });
    await project.apply();
    expect(await project.plan()).toEqual([]);
    expect(await byName(lab, '/vms', 'web')).toMatchObject({
      description,
      custom_properties: { custom_property: { value: '2048' } },
    });
  });

  test('a generated manifest is accepted, and importing it changes nothing but the marks', async () => {
    const project = await open();
    const description = 'long '.repeat(45);
    const vm = await theirVm();
    await call(lab, 'PUT', vm, { vm: { description } });
    await theirDisk({ description: ' spaced ' });
    await attach(vm, await linkTo('/disks', 'theirs'));
    const odd = await theirDisk({ alias: 'with space' });
    await call(lab, 'POST', `${vm}/nics`, {
      nic: { name: 'nic1', vnic_profile: await linkTo('/vnicprofiles', 'ovirtmgmt') },
    });
    await call(lab, 'POST', '/tags', { tag: { name: 'theirs', description: 'costs €5' } });
    const read = async () =>
      JSON.stringify([
        await get(lab, `${vm}?all_content=true&follow=nics,disk_attachments.disk`),
        await byName(lab, '/tags', 'theirs'),
      ]);
    const before = await read();

    expect((await project.run('import', '--generate', 'ovirt')).stderr).toContain('cannot hold its name, "with space"');
    expect((await project.plan()).map(({ action, fields }) => [action, fields])).toEqual(Array(3).fill(['import', []]));
    await project.apply();
    expect((await read()).replace(/ ?vmctl:1:[^"]*/g, '')).toBe(before);
    await remove(lab, odd);
  });
});
