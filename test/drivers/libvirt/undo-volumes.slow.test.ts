/** Kept volumes that must give up their names, checked with qemu-img and the files themselves. */
import { randomBytes } from 'node:crypto';
import { readFileSync, rmSync, statSync } from 'node:fs';
import { setTimeout as pause } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { applyIn, Crash, emptyTrashIn, undoIn } from '../../../fixtures/in-process.ts';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { filesOf, inventory, outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { Case, chooseCrashPoints } from '../../support/conformance-case.ts';
import { describeWithLab } from '../../support/lab.ts';
import { disksIn, FOLDER, machine, store, volume } from './disks.ts';
import { undoProject } from './undo.ts';

/** A compressed qcow2 of some mebibytes and a bit, whose first sector is full of `byte`. */
async function writeImage(project, name, byte) {
  project.write(Buffer.concat([Buffer.alloc(1 << 20, byte), randomBytes(2 << 20)]), 'raw');
  await run('qemu-img', ['convert', '-c', '-O', 'qcow2', project.path('raw'), project.path(name)]);
  return readFileSync(project.path(name));
}

await describeWithLab('libvirt', 'kept volumes', (lab) => {
  const { fileOf, write, read } = disksIn(lab);
  const bytesOf = (name) => filesOf(lab).read(`${FOLDER}/${name}`);
  const trashed = async (pattern) => (await filesOf(lab).list()).flatMap((name) => pattern.exec(name)?.[0] ?? []);
  /** Fails unless the overlay shows this byte of its base. */
  const expectBase = (path, byte) => inLab(lab, 'qemu-io', '-r', '-c', `read -P ${byte} 0 512`, path);
  const image = (source) => ({ kind: 'libvirt.volume', name: 'base', source });
  const top = volume('top', { base: '${{ base }}' });

  test('when a base changes under its name, kept overlays stay on the old one, across a crash at any step', async () => {
    let old = Buffer.alloc(0);
    const needs = { store, base: image('1.qcow2'), top };
    const { kind, ...fields } = machine({ disks: [{ base: '${{ base }}' }, { volume: '${{ top }}' }] });
    const setUp = async (project) => {
      old = await writeImage(project, '1.qcow2', 1);
      await writeImage(project, '2.qcow2', 2);
    };
    const scene = new Case(lab, { inventory, crashSample: 8 }, { kind, fields, needs, setUp, verify() {} });
    scene.undo = { keep: '7d' };
    await (await scene.open()).apply();
    const root = await fileOf('vda');
    await Promise.all([write(root, 7), write(`${FOLDER}/top`, 8)]);
    await inLab(lab, 'qemu-img', 'snapshot', '-c', 'mine', `${FOLDER}/top`);
    const [made, definition, topBytes] = await Promise.all([inventory(lab), virsh(lab, 'dumpxml vm'), bytesOf('top')]);

    const change = () => scene.declare({}, { base: { source: '2.qcow2' } });
    const expectKept = async () => {
      await expectBase(await fileOf('vda'), 2);
      await expectBase(`${FOLDER}/top`, 2);
      await expectBase(root, 1);
      const [keptTop] = await trashed(/vmctl-trash-top.*img/);
      await expectBase(`${FOLDER}/${keptTop}`, 1);
      const [domain] = (await virsh(lab, 'list --all --name')).match(/vmctl-trash-\S+/);
      expect(await virsh(lab, 'dumpxml', domain)).toMatch(/<backingStore.*vmctl-trash-base/s);
    };
    const expectBack = async (when) => {
      scene.declare({});
      expect((await scene.plan()).changes, when).toEqual([]);
      await scene.apply({}, emptyTrashIn);
      expect(await inventory(lab), when).toEqual(made);
      expect(await virsh(lab, 'dumpxml vm'), when).toBe(definition);
      expect([(await bytesOf('base')).equals(old), (await bytesOf('top')).equals(topBytes)], when).toEqual([
        true,
        true,
      ]);
      expect(await read(root), when).toBe(7);
      await expectBase(root, 1);
    };

    change();
    const forth = await scene.findCrashPoints();
    await expectKept();
    const back = await scene.findCrashPoints({}, undoIn);
    await expectBack('with no crash');
    for (const [at, point] of chooseCrashPoints(forth, 8).entries()) {
      change();
      const journal = await scene.crash(point, {}, applyIn);
      // Either the apply is finished first, or it is taken back from where it stopped.
      if (at % 4 < 2) {
        await scene.apply();
        await expectKept();
        scene.declare({});
        await scene.apply({ restore: true });
      } else await scene.apply({}, undoIn);
      await expectBack(`after a crash of the apply at ${JSON.stringify(journal.at(-1))}`);
    }
    for (const point of chooseCrashPoints(back, 8)) {
      change();
      await scene.apply();
      const journal = await scene.crash(point, {}, undoIn);
      await scene.apply({}, undoIn);
      await expectBack(`after a crash of the undo at ${JSON.stringify(journal.at(-1))}`);
    }
  });

  test('a whole stack is destroyed, taken back, destroyed, made anew and recovered, and then leaves nothing', async () => {
    const project = undoProject(lab, {
      base: image('1.qcow2'),
      data: volume('data', { size: '10GiB', format: 'raw' }),
      net: { kind: 'libvirt.network', name: 'net', addresses: ['10.8.0.0/24'] },
      vm: machine({
        ...{ running: true, autostart: true, cloud_init: { hostname: 'vm' } },
        disks: [{ base: '${{ base }}' }, { volume: '${{ data }}' }],
        interfaces: [{ network: '${{ net }}', ip: '10.8.0.9' }],
      }),
    });
    await writeImage(project, '1.qcow2', 1);
    await project.apply();
    const data = `${FOLDER}/data`;
    await filesOf(lab).write(data, 'mine', 5 * 2 ** 30);
    const holdsMine = async () => String(await filesOf(lab).read(data, 5 * 2 ** 30, 4)) === 'mine';
    const identity = async () => [
      await virsh(lab, 'domuuid vm; domblklist vm; domstate vm; list --autostart --name'),
      (await virsh(lab, 'net-dumpxml net; dumpxml vm')).match(/<host .*>|<mac address='.*'\/>(?=\s+<source)/g),
    ];
    const [before, made] = [await identity(), await inventory(lab)];

    await project.destroy();
    expect(await virsh(lab, 'list --all --title')).toMatch(
      /vmctl-trash-vm-\w+ +shut off +Kept by vmctl until .*, was vm$/,
    );
    expect(await virsh(lab, 'net-list --all --name; list --all --autostart --name')).toBe('');
    const [sidecar] = await trashed(/vmctl-trash-data.*txt/);
    expect(String(await bytesOf(sidecar))).toMatch(/^Kept by vmctl until .*, was data\n/);
    await project.undo();
    expect(await identity()).toEqual(before);
    expect(await inventory(lab)).toEqual(made);
    expect(await project.run('plan', '--drift', '--strict', '--detailed-exitcode')).toMatchObject({ status: 0 });

    await project.destroy();
    const { stdout, stderr } = await project.run('plan');
    expect(stdout + stderr).toMatch(/the trash has data: .* takes a copy/);
    await project.apply();
    expect(await holdsMine()).toBe(false);
    const [copy] = await trashed(/vmctl-trash-data.*img/);
    expect(statSync(outside(lab, `${FOLDER}/${copy}`)).blocks).toBeLessThan(4096);

    await project.destroy();
    const listed = async () =>
      JSON.parse(await project.ok('trash', 'list', '--json'))
        .map(({ address, id }) => `${address} ${id}`)
        .sort();
    const kept = await listed();
    rmSync(project.path('.vmctl'), { recursive: true });
    await project.ok('state', 'recover', '--auto-approve');
    expect(await listed()).toEqual(kept);
    await project.apply('--restore');
    expect(await project.plan()).toEqual([]);
    expect(await virsh(lab, 'domstate vm')).toBe('running');
    await project.removeAll();
    expect(await inventory(lab)).toEqual([]);
  });

  test("a kept volume that somebody's overlay stands on keeps its name, and no manifest takes it by that name", async () => {
    const project = undoProject(lab, { data: volume('data') });
    await project.apply();
    await project.edit({}).apply();
    await virsh(lab, `vol-create-as default theirs 16M --format qcow2 --backing-vol data --backing-vol-format qcow2`);
    project.edit({ data: volume('data', { format: 'raw' }) });
    expect(await project.refusal('plan')).toMatch(/data cannot move to another name: it is used by overlay .*theirs/);
    await virsh(lab, 'vol-delete theirs default');
    project.edit({ vm: machine({ disks: [{ volume: 'data' }] }) });
    expect(await project.refusal('plan')).toMatch(/data is in the trash.*apply --restore/s);

    project.write({ resources: { data: volume('data') } });
    expect(await project.refusal('plan', '--stack', 'second')).toMatch(/named "data" already exists/);
    await project.edit({}).removeAll();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a volume with an external snapshot, and a disk that its machine has dropped, come back with their data', async () => {
    const disks = [{ size: '16MiB' }, { volume: '${{ data }}' }, { name: 'spare', size: '16MiB' }];
    const project = undoProject(lab, { data: volume('data'), vm: machine({ disks }) });
    await project.apply();
    await virsh(lab, 'snapshot-create-as vm s1 --disk-only --diskspec vda,snapshot=no --diskspec vdc,snapshot=no');
    const [layer, spare] = [await fileOf('vdb'), await fileOf('vdc')];
    await Promise.all([write(layer, 5), write(spare, 6)]);
    await project.edit({ data: volume('data', { format: 'raw' }), vm: machine({ disks: disks.slice(0, 2) }) }).apply();
    expect(await trashed(/vmctl-trash-vm-spare.*txt/)).toHaveLength(1);
    expect(await inLab(lab, 'qemu-img', 'info', layer)).toMatch(/backing file: .*vmctl-trash-data/);
    await project.undo();
    expect([await fileOf('vdb'), await fileOf('vdc')]).toEqual([layer, spare]);
    expect([await read(layer), await read(spare)]).toEqual([5, 6]);
    expect(await inLab(lab, 'qemu-img', 'info', layer)).toMatch(/backing file: \S+\/data$/m);
    await project.removeAll();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a kept volume is not imported, and once somebody writes to it, it neither expires nor gives up its name', async () => {
    const project = undoProject(lab, { data: volume('data'), idle: volume('idle') });
    await project.apply();
    await project.write({ undo: { keep: '1s' }, resources: { store } }).apply();
    project.write({ resources: { data: volume('data', { import: `${FOLDER}/data` }) } });
    expect(await project.refusal('plan', '--stack', 'second')).toContain('is in the trash of a vmctl state, as data');
    await pause(1000);
    await write(`${FOLDER}/data`, 7);
    const { stderr } = await project.edit({}).run('apply', '--auto-approve');
    expect(stderr).toMatch(/has expired in the trash, but it has gained data written since it was kept/);
    expect([await read(`${FOLDER}/data`), await trashed(/idle/)]).toEqual([7, []]);
    expect(await project.edit({ data: volume('data') }).refusal('plan')).toContain('written to since it was kept');
    project.edit({});
    await project.removeAll();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a volume that somebody has attached to a machine of the same state is not kept', async () => {
    const project = undoProject(lab, { data: volume('data'), vm: machine() });
    await project.apply();
    await virsh(lab, `attach-disk vm ${FOLDER}/data vdz --config --subdriver qcow2`);
    const refusal = await project.edit({ vm: machine() }).refusal('apply', '--auto-approve');
    expect(refusal).toContain('cannot be moved to the trash: it is used by domain "vm"');
    await project.edit({ data: volume('data'), vm: machine() }).apply('--deny', 'data-loss');
    await project.removeAll();
    expect(await inventory(lab)).toEqual([]);
  });

  test("a restore that is killed before its copy does not take somebody's new volume for that copy", async () => {
    const { kind, ...fields } = volume('data');
    const scene = new Case(lab, { inventory }, { kind, fields, needs: { store }, verify() {} });
    scene.undo = { keep: '7d' };
    await (await scene.open()).apply();
    await write(`${FOLDER}/data`, 7);
    await scene.apply({ replace: ['subject'] });
    let [copies, crashed] = [0, false];
    // The first copy is that of the newer volume, which gives up the name.
    const onCommit = ({ journal }, commit) => {
      crashed ||= journal?.step === 'copy' && journal.event === 'started' && ++copies === 2;
      if (crashed) throw new Crash();
      return commit();
    };
    await expect(undoIn(scene.setting, { onCommit })).rejects.toThrow('simulated crash');
    await virsh(lab, 'vol-create-as default data 16M --format qcow2');
    await write(`${FOLDER}/data`, 9);
    await undoIn(scene.setting).catch(() => undefined);
    expect(await read(`${FOLDER}/data`)).toBe(9);
    await virsh(lab, 'vol-delete data default');
    await scene.apply({}, undoIn);
    expect(await read(`${FOLDER}/data`)).toBe(7);
  });

  test('a kept volume that somebody deletes leaves no sidecar', async () => {
    const project = undoProject(lab, { data: volume('data') });
    await project.apply();
    await project.edit({}).apply();
    await virsh(lab, 'vol-delete data default');
    await project.edit({ data: volume('data') }).apply();
    expect(await inventory(lab)).toEqual(['file default/data', 'folder default', 'pool default']);
    expect(await project.plan()).toEqual([]);
  });
});
