/** What a kept domain has besides its disks, and the limits of libvirt's snapshots. No guest boots. */
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { applyIn, emptyTrashIn, undoIn } from '../../../fixtures/in-process.ts';
import { inventory, outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { Case, chooseCrashPoints } from '../../support/conformance-case.ts';
import { describeWithLab } from '../../support/lab.ts';
import { disksIn, FOLDER, machine, store, volume } from './disks.ts';
import { undoProject } from './undo.ts';

await describeWithLab('libvirt', 'kept domains, and snapshots', (lab) => {
  const { fileOf, write, read } = disksIn(lab);
  const root = { size: '16MiB' };
  const nvram = (name = '') => outside(lab, `/var/lib/libvirt/qemu/nvram/${name}`);
  const snapshot = (project, ...args) =>
    project.ok('snapshot', ...args, ...(args[0] === 'create' ? [] : ['--auto-approve']));

  test.each([
    ['that libvirt chooses', { firmware: 'uefi' }],
    [
      'that the manifest names',
      { loader: '/usr/share/OVMF/OVMF_CODE_4M.fd', nvram_template: '/usr/share/OVMF/OVMF_VARS_4M.fd' },
    ],
  ])('with firmware %s, NVRAM and TPM state are never shared, and come back across a crash', async (_, firmware) => {
    const { kind, ...fields } = machine({ disks: [root], tpm: true, ...firmware });
    const scene = new Case(lab, { inventory, crashSample: 4 }, { kind, fields, needs: { store }, verify() {} });
    scene.undo = { keep: '7d' };
    await (await scene.open()).apply();
    const powerCycle = () => virsh(lab, 'start vm --paused; destroy vm');
    await powerCycle();
    const uuid = await scene.id();
    const tpm = () => readFileSync(outside(lab, `/var/lib/libvirt/swtpm/${uuid}/tpm2/tpm2-00.permall`));
    const variables = readFileSync(nvram('vm_VARS.fd')).fill('mine', 100_000, 100_004);
    writeFileSync(nvram('vm_VARS.fd'), variables);
    const [keys, definition] = [tpm(), await virsh(lab, 'dumpxml vm')];
    const expectBack = async (when) => {
      await scene.apply({}, emptyTrashIn);
      expect(await virsh(lab, 'dumpxml vm'), when).toBe(definition);
      expect(readdirSync(nvram()), when).toEqual(['vm_VARS.fd']);
      expect([readFileSync(nvram('vm_VARS.fd')).equals(variables), tpm().equals(keys)], when).toEqual([true, true]);
    };

    const replace = { replace: ['subject'] };
    const forth = await scene.findCrashPoints(replace);
    await powerCycle();
    expect(readFileSync(nvram('vm_VARS.fd')).includes('mine')).toBe(false);
    await virsh(lab, 'undefine vm --nvram');
    await scene.apply();
    await scene.apply({}, undoIn);
    await scene.apply({}, undoIn);
    await expectBack('after its successor was undefined');
    await scene.apply(replace);
    const back = await scene.findCrashPoints({}, undoIn);
    for (const point of chooseCrashPoints(forth, 4)) {
      const journal = await scene.crash(point, replace, applyIn);
      await scene.apply({}, undoIn);
      await expectBack(`after a crash of the apply at ${JSON.stringify(journal.at(-1))}`);
    }
    for (const point of chooseCrashPoints(back, 4)) {
      await scene.apply(replace);
      const journal = await scene.crash(point, {}, undoIn);
      await scene.apply({}, undoIn);
      await expectBack(`after a crash of the undo at ${JSON.stringify(journal.at(-1))}`);
    }
    await scene.apply({ destroy: true });
    await scene.apply({}, emptyTrashIn);
    expect([await inventory(lab), readdirSync(nvram())]).toEqual([[], []]);
  });

  test('snapshots and what people have added come back, also what they added in the trash', async () => {
    const project = undoProject(lab, {
      data: volume('data'),
      net: { kind: 'libvirt.network', name: 'net', mode: 'isolated', addresses: ['10.9.0.0/24'] },
      vm: machine({ disks: [root, { volume: '${{ data }}' }], interfaces: [{ network: '${{ net }}' }] }),
    });
    await project.apply();
    await write(`${FOLDER}/data`, 1);
    await snapshot(project, 'create', 'first');
    await write(`${FOLDER}/data`, 2);
    await virsh(lab, "desc vm --config --title 'mine <&>'; attach-interface vm network net --model virtio --config");
    // The update after a restore replaces the spare port that the interface has taken.
    const definition = async () =>
      (await virsh(lab, 'dumpxml vm')).replace(/<controller [^>]*root-port.*?<\/controller>\s+/gs, '');
    const before = await definition();
    await project.destroy();
    await project.apply();
    await project.undo();
    await project.undo();
    expect(await definition()).toBe(before);
    expect(await read(`${FOLDER}/data`)).toBe(2);
    await snapshot(project, 'revert', 'first');
    expect(await read(`${FOLDER}/data`)).toBe(1);

    await project.emptyTrash();
    await project.destroy();
    const kept = await virsh(lab, 'list --all --name');
    const rescue = join(lab.directory, 'rescue.img');
    writeFileSync(rescue, Buffer.alloc(1 << 20));
    await virsh(lab, `attach-disk ${kept} ${rescue} vdb --config; desc ${kept} --config --title other; start ${kept}`);
    await project.undo();
    expect([await fileOf('vdb'), await fileOf('vdc')]).toEqual([`${FOLDER}/data`, rescue]);
    expect(await project.plan()).toEqual([]);
    await project.removeAll();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a machine with saved memory, and one that somebody has undefined while it runs, are kept', async () => {
    const running = (name) => machine({ name, running: true, disks: [root] });
    const project = undoProject(lab, { saved: running('saved'), transient: running('transient') });
    await project.apply();
    const uuids = await virsh(lab, 'domuuid saved; domuuid transient');
    await virsh(lab, 'managedsave saved; undefine transient');
    expect(await project.destroy()).toContain('resumed from its saved memory');
    await project.undo();
    expect(await virsh(lab, 'domuuid saved; domuuid transient')).toBe(uuids);
    expect(await project.plan()).toEqual([]);
  });

  test('after a revert, the plan removes a device and a patch that the manifest has dropped since', async () => {
    const old = { interfaces: [{ user: true }], xml_patch: [{ path: 'on_crash', text: 'restart' }] };
    const project = undoProject(lab, { vm: machine({ disks: [root], ...old }) });
    await project.apply();
    await snapshot(project, 'create', 'first');
    await project.edit({ vm: machine({ disks: [{ size: '32MiB' }, { name: 'later', ...root }] }) }).apply();
    const later = await fileOf('vdb');
    await write(later, 3);
    expect(await snapshot(project, 'revert', 'first')).toMatch(/disk vdb \S+\s+is newer, and is detached/);
    expect(await virsh(lab, 'dumpxml vm')).toMatch(/<on_crash>restart.*<interface/s);
    expect(await project.actions()).toEqual(expect.arrayContaining(['update vm', 'update vm.disks["root"]']));
    await project.apply();
    expect(await virsh(lab, 'dumpxml vm')).not.toMatch(/<on_crash>restart|<interface/);
    expect([await fileOf('vdb'), await read(later)]).toEqual([later, 3]);
    expect(await virsh(lab, 'domblkinfo vm vda')).toMatch(/Capacity: +33554432/);
    expect(await project.plan()).toEqual([]);
  });

  test('after a revert, the plan removes a share and an open screen that the manifest has dropped since', async () => {
    const old = { shares: [{ tag: 'etc', path: '/etc', driver: '9p' }], graphics: { listen: '0.0.0.0' } };
    const project = undoProject(lab, { vm: machine({ disks: [root], ...old }) });
    await project.apply();
    await snapshot(project, 'create', 'first');
    await project.edit({ vm: machine({ disks: [root], running: true }) }).apply();
    await snapshot(project, 'create', 'second');
    await snapshot(project, 'revert', 'second');
    expect(await project.plan()).toEqual([]);
    await project.edit({ vm: machine({ disks: [root] }) }).apply();
    await snapshot(project, 'revert', 'first');
    expect(await project.ok('plan')).toContain('put back its older graphics, shares');
    await project.apply();
    expect(await virsh(lab, 'dumpxml vm')).not.toMatch(/<filesystem|0\.0\.0\.0/);
    expect(await project.plan()).toEqual([]);
  });

  test('a kept domain is not imported, and comes back whole for a state from before it was kept', async () => {
    const vm = machine({ disks: [root], interfaces: [{ user: true }] });
    const project = undoProject(lab, { vm });
    await project.apply();
    const [uuid, nics] = [await virsh(lab, 'domuuid vm'), await virsh(lab, 'domiflist vm')];
    await project.ok('state', 'backup', 'before.db');
    await project.edit({}).apply();
    project.write({ resources: { vm: { ...vm, import: uuid } } });
    expect(await project.refusal('plan', '--stack', 'second')).toContain('it is in the trash of a vmctl state');
    await project.edit({ vm }).ok('state', 'restore', 'before.db');
    await project.apply('--deny', 'data-loss');
    expect([await virsh(lab, 'domuuid vm'), await virsh(lab, 'domiflist vm')]).toEqual([uuid, nics]);
    expect(await virsh(lab, 'dumpxml vm')).not.toContain('vmctl:kept');
    expect(await project.plan()).toEqual([]);
  });

  test('what libvirt cannot snapshot or revert is refused before anything is touched', async () => {
    const stack = (disks) => ({
      data: volume('data'),
      raw: machine({ name: 'raw', disks: [{ ...root, format: 'raw' }] }),
      uefi: machine({ name: 'uefi', firmware: 'uefi', running: true, disks: [root] }),
      vm: machine({ disks: [root, ...disks] }),
    });
    const project = undoProject(lab, stack([{ volume: '${{ data }}' }]));
    await project.apply();
    const refusal = await project.refusal('snapshot', 'create', 'first');
    expect(refusal).toMatch(/is raw, and only a qcow2 can hold a snapshot/);
    expect(refusal).toMatch(/running machine that has UEFI firmware.*vmctl stop 'uefi'/s);
    expect(await project.refusal('snapshot', 'create', '2', 'vm')).toContain('cannot be a number');
    expect(await virsh(lab, 'snapshot-list vm --name')).toBe('');
    await project.ok('stop', 'uefi');
    const { stderr } = await project.run('snapshot', 'create', 'first', 'uefi', 'vm');
    expect(stderr).toMatch(/leaves out its NVRAM/);
    expect(stderr).toMatch(/also covers its disk vdb/);

    await project.apply('--replace', 'data');
    const revert = (name) => project.refusal('snapshot', 'revert', name, 'vm', '--auto-approve');
    expect(await revert('first')).toMatch(/disk vdb .* no longer holds the snapshot/);
    await project.edit(stack([])).apply();
    expect(await revert('first')).toMatch(/covers its disk vdb .* which it no longer has/);
    await snapshot(project, 'delete', 'first');
    await virsh(lab, 'snapshot-create-as vm outer --disk-only');
    expect(await revert('outer')).toContain('is external');
    await project.removeAll();
    expect(await inventory(lab)).toEqual([]);
  });
});
