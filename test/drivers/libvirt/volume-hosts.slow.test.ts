/** Volumes that move between two hosts. */
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createConnection, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { providersOf } from '../../../fixtures/labs/libvirt/pair.ts';
import { filesOf, inventory, outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { Case, chooseCrashPoints } from '../../support/conformance-case.ts';
import { moveConformance } from '../../support/conformance-move.ts';
import { describeWithLabs } from '../../support/lab.ts';
import { disksIn, machine, volume } from './disks.ts';
import { volumeMarker } from './markers.ts';
import {
  allocationOf,
  emptyLab,
  expectByte,
  filesIn,
  KEEP,
  movesProject,
  pathIn,
  pool,
  writeAsGuest,
  writeByte,
} from './volume-moves.ts';

const MiB = 1 << 20;

/** A socket that leads to the lab's, and that spoils `text` wherever a client sends it. */
async function spoilingSocket(lab, path, text) {
  const server = createServer((client) => {
    const daemon = createConnection(lab.env.LAB_SOCKET);
    client.on('data', (chunk) => {
      if (chunk.includes(text)) chunk[chunk.indexOf(text)] ^= 1;
      daemon.write(chunk);
    });
    daemon
      .pipe(client)
      .on('error', () => {})
      .on('close', () => daemon.destroy());
  });
  await once(server.listen(path), 'listening');
  onTestFinished(() => void server.close());
  return `qemu+unix:///system?socket=${path}`;
}

await describeWithLabs(['libvirt', 'libvirt'], 'volumes that move to another host', (a, b) => {
  /** Each host has a pool of its own name. The resources are on `host`. */
  const stackOn = (host, resources) => ({
    a: pool('a', { provider: 'a' }),
    b: pool('b', { provider: 'b' }),
    ...Object.fromEntries(
      Object.entries(resources).map(([name, fields]) => [name, { provider: host, pool: `\${{ ${host} }}`, ...fields }]),
    ),
  });
  const start = async (resources, files = {}) => {
    const project = movesProject([a, b], { providers: providersOf(a, b) });
    const on = (host, edited = resources, more = {}) => project.declare(stackOn(host, edited), more);
    for (const [name, bytes] of Object.entries(files)) project.write(bytes, name);
    await on('a').apply();
    return Object.assign(project, { on });
  };
  const backingOf = async (lab, path) => (await disksIn(lab).info(path))['backing-filename'];

  test('a raw volume stays sparse, a qcow2 keeps its snapshots, and both come back', async () => {
    const project = await start({
      raw: volume('raw', { format: 'raw', size: '2GiB', ...KEEP }),
      cow: volume('cow', KEEP),
    });
    for (const offset of [0, 4097, MiB - 3, 900 * MiB + 1])
      await filesOf(a).write(pathIn('a', 'raw'), 'some text', offset);
    await inLab(a, 'cp', '--sparse=always', pathIn('a', 'raw'), '/var/lib/libvirt/raw');
    await writeByte(a, pathIn('a', 'cow'), 1);
    await inLab(a, 'qemu-img', 'snapshot', '-c', 'mine', pathIn('a', 'cow'));
    await writeByte(a, pathIn('a', 'cow'), 2);

    await project.on('b').settle();
    expect([await filesIn(a), await filesIn(b)]).toEqual([[], ['b/cow', 'b/raw']]);
    expect(allocationOf(b, pathIn('b', 'raw'))).toBeLessThan(MiB);
    await expectByte(b, pathIn('b', 'cow'), 2);

    await project.on('a').settle();
    await inLab(a, 'cmp', pathIn('a', 'raw'), '/var/lib/libvirt/raw');
    await inLab(a, 'qemu-img', 'snapshot', '-a', 'mine', pathIn('a', 'cow'));
    await expectByte(a, pathIn('a', 'cow'), 1);
    await project.destroy();
    expect([await inventory(a), await inventory(b)]).toEqual([[], []]);
  });

  const image = { kind: 'libvirt.volume', name: 'base', source: 'base.raw' };
  const top = volume('top', { base: '${{ base }}', ...KEEP });
  const IMAGE = { 'base.raw': Buffer.alloc(4 * MiB, 9) };

  test.each([
    ['an image that is uploaded anew', image],
    ['a qcow2 that moves too', volume('base', KEEP)],
  ])('an overlay on %s stays one', async (_, base) => {
    const project = await start({ base, top }, IMAGE);
    if (!base.source) await writeByte(a, pathIn('a', 'base'), 9);
    await writeByte(a, pathIn('a', 'top'), 3, 2);
    await project.on('b').apply();

    expect(await project.plan()).toEqual([]);
    expect([await filesIn(a), await filesIn(b)]).toEqual([[], ['b/base', 'b/top']]);
    expect(await backingOf(b, pathIn('b', 'top'))).toBe(pathIn('b', 'base'));
    await expectByte(b, pathIn('b', 'top'), 9);
    await expectByte(b, pathIn('b', 'top'), 3, 2);
  });

  test('an overlay is flattened if one byte of the bases differs, and the move stops if that would lose a snapshot', async () => {
    const project = await start({ base: image, top }, IMAGE);
    await writeByte(a, pathIn('a', 'top'), 3, 2);
    await filesOf(a).write(pathIn('a', 'base'), '!', 4 * MiB - 1);
    await inLab(a, 'qemu-img', 'snapshot', '-c', 'mine', pathIn('a', 'top'));
    expect(await project.on('b').refusal('apply', '--auto-approve')).toMatch(/would lose its snapshot "mine"/);
    expect([await filesIn(a), await filesIn(b)]).toEqual([['a/base', 'a/top'], ['b/base']]);

    await inLab(a, 'qemu-img', 'snapshot', '-d', 'mine', pathIn('a', 'top'));
    await project.apply();
    expect(await project.plan()).toEqual([]);
    expect([await filesIn(a), await filesIn(b)]).toEqual([[], ['b/base', 'b/top']]);
    expect(await backingOf(b, pathIn('b', 'top'))).toBeUndefined();
    await inLab(b, 'qemu-io', '-r', '-c', `read -P 0x21 ${4 * MiB - 1} 1`, pathIn('b', 'top'));
    await expectByte(b, pathIn('b', 'top'), 3, 2);
  });

  test.each([
    ['sample', 4 * MiB, 3 * MiB],
    ['sample', 80 * MiB, 80 * MiB - 100],
    ['all', 80 * MiB, 33 * MiB],
  ])('with verify_copies: %s, a copy of %i bytes that is spoilt at %i is deleted', async (verify_copies, size, at) => {
    const project = await start({ raw: volume('raw', { format: 'raw', size: `${size / MiB}MiB`, ...KEEP }) });
    const data = randomBytes(size);
    data.write('spoil this', at + 50);
    writeFileSync(outside(a, pathIn('a', 'raw')), data);
    const uri = await spoilingSocket(b, project.path('socket'), 'spoil this');
    project.on('b', undefined, { providers: { ...providersOf(a, b), b: { driver: 'libvirt', uri, verify_copies } } });

    expect(await project.refusal('apply', '--auto-approve')).toMatch(/the copy of \S+ differs from it/);
    expect(await filesIn(b)).toEqual([]);
    expect(readFileSync(outside(a, pathIn('a', 'raw'))).equals(data)).toBe(true);
  });

  test('a data volume moves while the running machine that has it is built anew', async () => {
    const vm = machine({ running: true, pool: undefined, disks: [{ volume: '${{ data }}' }] });
    const project = await start({ data: volume('data', KEEP), vm });
    await writeAsGuest(a, 5, 1, 'ua-vol-data');
    await project.on('b').apply();

    expect(await project.plan()).toEqual([]);
    expect([await filesIn(a), await filesIn(b)]).toEqual([[], ['b/data']]);
    expect(await virsh(b, 'domstate vm')).toBe('running');
    await expectByte(b, pathIn('b', 'data'), 5);
  });

  test('the files of an external snapshot arrive as one', async () => {
    const stack = (host) => ({
      vm: machine({ pool: undefined, disks: [{ size: '16MiB', pool: `\${{ ${host} }}` }], ...KEEP }),
    });
    const project = await start(stack('a'));
    await writeByte(a, await disksIn(a).fileOf('vda'), 4);
    await virsh(a, 'snapshot-create-as vm outer --disk-only --no-metadata');
    await writeByte(a, await disksIn(a).fileOf('vda'), 5, 2);
    await project.on('b', stack('b')).settle();

    expect([await filesIn(a), await filesIn(b)]).toEqual([[], ['b/vm-root-TOKEN.qcow2']]);
    await virsh(b, 'start vm');
    await expectByte(b, await disksIn(b).fileOf('vda'), 4);
    await expectByte(b, await disksIn(b).fileOf('vda'), 5, 2);
  });

  test('a volume with the same name on the target is left alone', async () => {
    const project = await start({ data: volume('data', KEEP) });
    await virsh(b, 'vol-create-as b data 0');
    expect(await project.on('b').refusal('apply', '--auto-approve')).toMatch(/data/);
    expect([await filesIn(a), await filesIn(b)]).toEqual([['a/data'], ['b/data']]);
  });

  const sides = { before: ['a', a], after: ['b', b] };
  moveConformance({
    ...{ title: 'a named volume', crashSample: 6, impact: 'none', env: () => a.env },
    manifest: (side, lifecycle) => ({
      providers: providersOf(a, b),
      resources: stackOn(sides[side][0], { subject: volume('data', { lifecycle }) }),
    }),
    inventory: async () => [...(await inventory(a)).map((line) => `a ${line}`), ...(await inventory(b))],
    write: (side, text) => volumeMarker.write(sides[side][1], pathIn(sides[side][0], 'data'), text),
    verify: async (side, text) =>
      expect(await volumeMarker.holds(sides[side][1], pathIn(sides[side][0], 'data'), text)).toBe(true),
  });

  test('a volume that is flattened has the newest data after a crash at any step, under either manifest', async () => {
    onTestFinished(() => Promise.all([a, b].map(emptyLab)).then(() => {}));
    await virsh(a, `pool-define-as images dir --target ${pathIn('images', '')}; pool-build images; pool-start images`);
    await virsh(a, 'vol-create-as images base 16M --format qcow2');
    await writeByte(a, pathIn('images', 'base'), 9, 2);
    const { kind, ...rest } = volume('data', { base: 'base', ...KEEP });
    const sample = { kind, fields: rest, needs: stackOn('a', {}), providers: () => providersOf(a, b), verify() {} };
    const scene = await new Case(a, { inventory, crashSample: 6 }, sample).open();
    const on = (host) => scene.declare({ provider: host, pool: `\${{ ${host} }}` });
    const reset = async () => {
      await scene.apply({ destroy: true, target: ['subject'] });
      on('a');
      await scene.apply();
      on('b');
    };
    on('a');
    await scene.apply();
    on('b');
    let byte = 0;
    for (const point of chooseCrashPoints(await scene.findCrashPoints(), 6))
      for (const [host, lab] of [
        ['b', b],
        ['a', a],
      ]) {
        await reset();
        await writeByte(a, pathIn('a', 'data'), ++byte);
        await scene.crash(point);
        on(host);
        await scene.converge();
        const files = [...(await filesIn(a)), ...(await filesIn(b))].sort();
        expect(files, `after a crash at commit ${point.at}`).toEqual([`${host}/data`, 'images/base']);
        await expectByte(lab, pathIn(host, 'data'), byte);
        await expectByte(lab, pathIn(host, 'data'), 9, 2);
      }
  });
});
