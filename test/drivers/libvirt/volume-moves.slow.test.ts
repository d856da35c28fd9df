/** Volumes that move to another pool or name on one host. */
import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { COUNTER, countsIn, countsOnDisk } from '../../../fixtures/guests/counter.ts';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { applyIn } from '../../../fixtures/in-process.ts';
import { inLab, readLog } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { DRIVERS } from '../../../src/drivers/index.ts';
import { openStore } from '../../../src/state/open.ts';
import { Case, chooseCrashPoints } from '../../support/conformance-case.ts';
import { describeWithLab } from '../../support/lab.ts';
import { disksIn, machine, volume } from './disks.ts';
import { PATIENCE } from './undo.ts';
import { expectByte, filesIn, KEEP, movesProject, pathIn, pool, writeAsGuest, writeByte } from './volume-moves.ts';

const POOLS = { one: pool('one'), two: pool('two') };
const [ONE, TWO] = ['${{ one }}', '${{ two }}'];

await describeWithLab('libvirt', 'volumes that move on one host', (lab) => {
  const { fileOf, info } = disksIn(lab);
  const start = async (resources, top = {}) => {
    const project = movesProject([lab], top);
    const edit = (edited) => project.declare({ ...POOLS, ...edited });
    await edit(resources).apply();
    return Object.assign(project, { edit });
  };
  const base = volume('base', { pool: ONE });
  const overlaid = (place, fields = {}) => ({
    base,
    vm: machine({ disks: [{ base: '${{ base }}', pool: place }], ...KEEP, ...fields }),
  });

  test('the disk of a stopped domain keeps its base and its snapshots, which can still be reverted to', async () => {
    const project = await start(overlaid(ONE));
    await writeByte(lab, await fileOf('vda'), 1);
    await virsh(lab, 'snapshot-create-as vm first; snapshot-create-as vm second');
    await writeByte(lab, await fileOf('vda'), 2);

    await project.edit(overlaid(TWO)).settle();

    const root = await fileOf('vda');
    expect(await filesIn(lab)).toEqual(['one/base', 'two/vm-root-TOKEN.qcow2']);
    expect((await info(root))['backing-filename']).toBe(pathIn('one', 'base'));
    await expectByte(lab, root, 2);
    expect(await virsh(lab, 'snapshot-current vm --name')).toBe('second');
    await virsh(lab, 'snapshot-revert vm first; start vm');
    expect(await fileOf('vda')).toBe(root);
    await expectByte(lab, root, 1);
  });

  test('the disk of a running domain stays an overlay, and is refused while it has a snapshot', async () => {
    const project = await start(overlaid(ONE, { running: true }));
    await writeAsGuest(lab, 3);
    await virsh(lab, 'snapshot-create-as vm mine');
    project.edit(overlaid(TWO, { running: true }));
    expect(await project.refusal('plan')).toMatch(/would lose its snapshot "mine", since its domain is running/);

    await virsh(lab, 'snapshot-delete vm mine');
    await project.settle('--deny', 'restart');
    expect((await info(await fileOf('vda')))['backing-filename']).toBe(pathIn('one', 'base'));
    await virsh(lab, 'destroy vm; start vm');
    expect(await fileOf('vda')).toContain('/two/');
    await expectByte(lab, await fileOf('vda'), 3);
  });

  test.each([false, true])('the files of an external snapshot are flattened, with running: %s', async (running) => {
    const stack = (place) => ({
      vm: machine({ running, disks: [{ size: '16MiB', format: 'raw', pool: place }], ...KEEP }),
    });
    const project = await start(stack(ONE));
    await (running ? writeAsGuest(lab, 4) : writeByte(lab, await fileOf('vda'), 4, 1, 'raw'));
    await virsh(lab, 'snapshot-create-as vm outer --disk-only');
    await (running ? writeAsGuest(lab, 5, 2) : writeByte(lab, await fileOf('vda'), 5, 2));
    project.edit(stack(TWO));
    expect(await project.refusal('plan')).toMatch(/would lose its snapshot "outer"/);

    await virsh(lab, 'snapshot-delete vm outer --metadata');
    expect(await project.settle()).toMatch(/flattened/);
    expect(await filesIn(lab)).toEqual(['two/vm-root-TOKEN.raw']);
    await virsh(lab, 'destroy vm; start vm');
    await expectByte(lab, await fileOf('vda'), 4, 1, 'raw');
    await expectByte(lab, await fileOf('vda'), 5, 2, 'raw');
  });

  test('a base with a new name takes its overlays along, unless one runs or belongs to somebody else', async () => {
    const stack = (name, running = false) => ({
      base: volume(name, { pool: ONE, ...KEEP }),
      top: volume('top', { base: '${{ base }}' }),
      vm: machine({ running, disks: [{ base: '${{ base }}' }] }),
    });
    const project = await start(stack('old', true));
    project.edit(stack('new', true));
    expect(await project.refusal('plan')).toMatch(/the domain "vm" is running on an overlay of it/);
    await project.edit(stack('old')).apply();
    await writeByte(lab, pathIn('one', 'old'), 6);
    await virsh(lab, 'vol-create-as one theirs 16M --format qcow2 --backing-vol old --backing-vol-format qcow2');
    expect(await project.edit(stack('new')).refusal('plan')).toMatch(/used by overlay \S+theirs/);

    await virsh(lab, 'vol-delete theirs one');
    await project.settle();
    expect(await filesIn(lab)).toEqual(['one/new', 'one/top', 'one/vm-root-TOKEN.qcow2']);
    await virsh(lab, 'start vm');
    await expectByte(lab, pathIn('one', 'top'), 6);
    await expectByte(lab, await fileOf('vda'), 6);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('an image without the flag is made anew in another pool, and the running overlay goes onto it', async () => {
    const stack = (place) => ({
      base: { kind: 'libvirt.volume', name: 'base', source: 'base.raw', pool: place },
      vm: machine({ running: true, disks: [{ base: '${{ base }}' }], ...KEEP }),
    });
    const project = movesProject([lab]);
    await project.write(Buffer.alloc(4 << 20, 9), 'base.raw');
    await project.declare({ ...POOLS, ...stack(ONE) }).apply();
    await writeAsGuest(lab, 3, 2);
    const process = await virsh(lab, 'domid vm');
    await project.declare({ ...POOLS, ...stack(TWO) }).apply();

    expect(await virsh(lab, 'domid vm')).toBe(process);
    expect(await project.plan()).toEqual([]);
    expect(await filesIn(lab)).toEqual(['two/base', 'two/vm-root-TOKEN.qcow2']);
    expect((await info(await fileOf('vda')))['backing-filename']).toBe(pathIn('two', 'base'));
    await expectByte(lab, await fileOf('vda'), 9);
    await expectByte(lab, await fileOf('vda'), 3, 2);
  });

  test('running domains follow an ISO, a data volume and an Ignition file', async () => {
    const stack = (place) => ({
      iso: volume('tools.iso', { pool: place, format: 'raw', ...KEEP }),
      data: volume('data', { pool: place, ...KEEP }),
      vm: machine({
        ...{ running: true, disks: [{ volume: '${{ data }}' }], cdroms: [{ volume: '${{ iso }}' }] },
        ...{ ignition: '{"ignition":{"version":"3.0.0"}}', ...KEEP },
      }),
      other: machine({ name: 'other', running: true, cdroms: [{ volume: '${{ iso }}' }] }),
    });
    const project = await start(stack(ONE));
    await writeAsGuest(lab, 7, 1, 'ua-vol-data');
    await project.edit(stack(TWO)).settle('--deny', 'restart');

    expect(await filesIn(lab)).toEqual(['two/data', 'two/tools.iso', 'two/vm-ignition-TOKEN.img']);
    expect(await virsh(lab, 'domblklist vm; domblklist other; dumpxml vm --inactive')).not.toContain('/one/');
    await virsh(lab, 'destroy vm; start vm');
    await expectByte(lab, pathIn('two', 'data'), 7);
  });

  test('a guest that counts on its disk loses no count, and does not notice', async () => {
    const stack = (place) => ({
      base: { kind: 'libvirt.volume', name: 'base', source: 'tiny.qcow2', pool: ONE },
      vm: machine({
        ...{ running: true, memory: '128MiB', disks: [{ base: '${{ base }}', pool: place }], ...KEEP },
        ...{ serial_log: '/var/log/counter.log', cloud_init: { user_data: COUNTER } },
      }),
    });
    const project = movesProject([lab]).write(readFileSync(await tinyGuest()), 'tiny.qcow2');
    const printed = () => countsIn(readLog(lab, 'counter.log'));
    for (const place of [ONE, TWO, ONE]) {
      await project.declare({ ...POOLS, ...stack(place) }).settle();
      const soFar = printed().length;
      await expect.poll(() => printed().length, PATIENCE).toBeGreaterThan(soFar + 2);
    }
    const counts = printed();
    const onDisk = await countsOnDisk((...args) => inLab(lab, 'qemu-img', ...args), await fileOf('vda'));
    expect(counts).toEqual(counts.map((_, at) => ({ count: at + 1, boot: counts[0].boot })));
    expect(onDisk.slice(0, counts.length)).toEqual(counts);
  });

  test.each([false, true])('a pool that fills up leaves the disk where it was, with running: %s', async (running) => {
    const small = pathIn('small', '');
    await inLab(lab, 'sh', '-c', `mkdir ${small}; mount -t tmpfs -o size=12M small ${small}`);
    await virsh(lab, `pool-define-as small dir --target ${small}; pool-start small`);
    const stack = (place) => ({ vm: machine({ running, disks: [{ size: '16MiB', pool: place }], ...KEEP }) });
    const project = await start({ vm: { ...stack(ONE).vm, running: false } });
    onTestFinished(() => inLab(lab, 'umount', '--lazy', small).then(() => {}));
    const root = await fileOf('vda');
    await inLab(lab, 'qemu-io', '-c', 'write -P 8 0 8M', root);
    await project.edit(stack(ONE)).apply();
    project.edit(stack('small'));

    const fill = () => inLab(lab, 'fallocate', '-l', '8M', `${small}filler`);
    await fill();
    expect(await project.refusal('plan')).toMatch(/the pool "small" on libvirt has 4.0 MiB free/);
    await inLab(lab, 'rm', `${small}filler`);
    const { directory, env } = project;
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    onTestFinished(() => void vi.unstubAllEnvs());
    const store = await openStore({ directory, stack: 'default' });
    const { failures } = await applyIn({ directory, drivers: DRIVERS, store }, { onPlan: fill });
    expect(failures).toMatchObject([{ message: expect.stringMatching(/No space left|ended early/) }]);
    expect(await inLab(lab, 'ls', small)).toBe('filler\n');
    expect([await fileOf('vda'), await virsh(lab, 'domstate vm')]).toEqual([root, running ? 'running' : 'shut off']);
    await expectByte(lab, root, 8);
  });

  test('a volume that somebody has attached to a domain of their own stays', async () => {
    const project = await start({ data: volume('data', { pool: ONE, ...KEEP }) });
    const theirs = movesProject([lab]).declare({ vm: machine({ disks: [{ path: pathIn('one', 'data') }] }) });
    await theirs.apply();
    project.edit({ data: volume('data', { pool: TWO, ...KEEP }) });
    expect(await project.refusal('apply', '--auto-approve')).toMatch(/used by domain "vm"/);
    expect(await filesIn(lab)).toEqual(['one/data']);
  });

  test('with undo on, the source is kept, and an undo moves the newest data back', async () => {
    const stack = (place) => ({
      data: volume('data', { pool: place, ...KEEP }),
      vm: machine({ disks: [{ size: '16MiB', pool: place }, { volume: '${{ data }}' }], ...KEEP }),
    });
    const project = await start(stack(ONE), { undo: { keep: '7d' } });
    await project.edit(stack(TWO)).settle();
    expect(await filesIn(lab)).toEqual(expect.arrayContaining(['one/data', 'one/vm-root-TOKEN.qcow2']));
    await writeByte(lab, await fileOf('vda'), 1);
    await writeByte(lab, await fileOf('vdb'), 2);

    await project.ok('undo', '--auto-approve');
    await project.edit(stack(ONE)).ok('trash', 'empty', '--auto-approve');
    expect(await project.plan()).toEqual([]);
    expect(await filesIn(lab)).toEqual(['one/data', 'one/vm-root-TOKEN.qcow2']);
    await expectByte(lab, await fileOf('vda'), 1);
    await expectByte(lab, await fileOf('vdb'), 2);
  });

  test.each([
    ['an inline disk of a stopped domain', false, true],
    ['an inline disk of a running domain', true, true],
    ['a raw volume of a running domain', true, false],
  ])('%s has the newest data after a crash at any step, under either manifest', async (_, running, isInline) => {
    const { kind, ...fields } = machine({ running, ...KEEP });
    const needs = { ...POOLS, ...(!isInline && { data: volume('data', { format: 'raw', pool: ONE, ...KEEP }) }) };
    const scene = new Case(lab, { inventory, crashSample: 6 }, { kind, fields, needs, verify() {} });
    const declare = (place) =>
      isInline
        ? scene.declare({ disks: [{ size: '16MiB', pool: `\${{ ${place} }}` }] })
        : scene.declare({ disks: [{ volume: '${{ data }}' }] }, { data: { pool: `\${{ ${place} }}` } });
    const format = isInline ? 'qcow2' : 'raw';
    await scene.open();
    declare('one');
    await scene.apply();
    const process = await virsh(lab, 'domid vm');
    declare('two');
    const points = chooseCrashPoints(await scene.findCrashPoints(), 6);

    let byte = 0;
    for (const [point, place] of points.flatMap((point) => ['two', 'one'].map((place) => [point, place]))) {
      const when = `${place}, after a crash at commit ${point.at}`;
      declare('one');
      await scene.apply();
      declare('two');
      await scene.crash(point);
      byte++;
      await (running
        ? writeAsGuest(lab, byte, 1, isInline ? undefined : 'ua-vol-data')
        : writeByte(lab, await fileOf('vda'), byte));
      declare(place);
      await scene.converge();
      expect(await filesIn(lab), when).toEqual([`${place}/${isInline ? 'vm-root-TOKEN.qcow2' : 'data'}`]);
      expect(await virsh(lab, 'domblklist vm --inactive'), when).toContain(await fileOf('vda'));
      expect(await virsh(lab, 'dumpxml vm'), when).not.toContain('<mirror');
      expect(await virsh(lab, 'domid vm'), when).toBe(process);
      await expectByte(lab, await fileOf('vda'), byte, 1, format);
    }
  });

  test('a base whose rename is cut off at any step leaves every overlay on its data', async () => {
    const needs = {
      ...POOLS,
      a: volume('a', { base: '${{ subject }}', pool: TWO }),
      b: volume('b', { base: '${{ subject }}' }),
    };
    const { kind, ...fields } = volume('old', { pool: ONE, ...KEEP });
    const scene = new Case(lab, { inventory, crashSample: 6 }, { kind, fields, needs, verify() {} });
    await (await scene.open()).apply();
    await writeByte(lab, pathIn('one', 'old'), 6);
    scene.declare({ name: 'new' });
    for (const point of chooseCrashPoints(await scene.findCrashPoints(), 6))
      for (const name of ['new', 'old', 'third']) {
        scene.declare({});
        await scene.apply();
        scene.declare({ name: 'new' });
        await scene.crash(point);
        scene.declare({ name });
        await scene.converge();
        expect(await filesIn(lab), `after a crash at commit ${point.at}`).toEqual(['one/b', `one/${name}`, 'two/a']);
        for (const overlay of [pathIn('two', 'a'), pathIn('one', 'b')]) await expectByte(lab, overlay, 6);
      }
  });
});
