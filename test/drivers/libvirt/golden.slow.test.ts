/** Volumes that are captured from a domain's disk. The guest's agent is a mock. */
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { standInAgent } from '../../../fixtures/guests/agent.ts';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { inLab, readLog } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { Case, chooseCrashPoints } from '../../support/conformance-case.ts';
import { describeWithLab } from '../../support/lab.ts';
import { disksIn, machine, store, volume } from './disks.ts';
import { PATIENCE, undoProject } from './undo.ts';
import { expectByte, filesIn, movesProject, pathIn, writeAsGuest, writeByte } from './volume-moves.ts';

const GOLDEN = pathIn('default', 'golden');
const golden = (fields = {}) => ({ kind: 'libvirt.volume', name: 'golden', from_machine: '${{ vm }}', ...fields });

await describeWithLab('libvirt', 'golden images', (lab) => {
  const { fileOf, info } = disksIn(lab);
  const start = async (resources) => {
    const project = movesProject([lab]);
    const edit = (edited) => project.declare({ store, ...edited });
    await edit(resources).apply();
    return Object.assign(project, { edit });
  };

  test('one manifest builds an image and boots from it, and a kill leaves no guest frozen', async () => {
    const leaves = (name) => `mkdir /disk; mount /dev/vda /disk; echo ${name} >>/disk/names
echo guest: names: $(cat /disk/names).; umount /disk; sync\n`;
    // The slow freeze leaves time for a kill.
    const agent = standInAgent('real').replace(`echo '{"return":1}'`, `sleep 3; echo '{"return":1}'`);
    const guest = (name, base) => ({
      ...{ kind: 'libvirt.domain', name, memory: '128MiB', disks: [{ base }], serial_log: `/var/log/${name}.log` },
      cloud_init: { user_data: agent.replace('\n', () => `\n${leaves(name)}`) },
      wait_for: 'agent',
    });
    const base = { kind: 'libvirt.volume', name: 'base', source: 'tiny.qcow2' };
    const resources = {
      store,
      base,
      vm: guest('builder', '${{ base }}'),
      golden: golden(),
      web: guest('web', '${{ golden }}'),
    };
    const project = undoProject(lab, {})
      .write({ resources })
      .write(readFileSync(await tinyGuest()), 'tiny.qcow2');
    const requests = () => readLog(lab, 'builder.log').match(/(?<=fsfreeze-)\w+/g) ?? [];

    // In the lab it has another process id, and a parent that does not pass a kill on.
    project.command = project.command.toSpliced(-2, 0, 'sh', '-c', 'echo $$ >pid; exec "$@"', 'sh');
    const killed = project.start('apply', '--auto-approve');
    await expect.poll(requests, PATIENCE).toEqual(['freeze']);
    await inLab(lab, 'sh', '-c', `kill -9 $(cat ${project.path('pid')})`);
    await killed.finished;
    expect(await virsh(lab, 'dumpxml builder')).toContain('<mirror');

    await project.apply();
    expect(requests()).toEqual(['freeze', 'thaw', 'freeze', 'thaw']);
    expect(await virsh(lab, 'dumpxml builder')).not.toContain('<mirror');
    expect(readLog(lab, 'web.log')).toContain('names: builder web.');
    expect(readLog(lab, 'builder.log').match(/names: builder/g)).toHaveLength(1);
    expect(await project.plan()).toEqual([]);

    // The domain is applied before its image, and its guest must not be frozen as it is asked to shut down.
    const again = { ...resources, second: golden({ name: 'second' }) };
    const killedAgain = project.write({ resources: again }).start('apply', '--auto-approve');
    await expect.poll(() => requests().length, PATIENCE).toBe(5);
    await inLab(lab, 'sh', '-c', `kill -9 $(cat ${project.path('pid')})`);
    await killedAgain.finished;
    const vm = { ...resources.vm, running: false, wait_for: undefined };
    await project.write({ resources: { ...again, vm } }).apply();
    expect(requests().slice(4)).toEqual(['freeze', 'thaw']);
    expect(await virsh(lab, 'domstate builder')).toBe('shut off');
  });

  test('it outlives its machine and that base, and is captured anew from a new machine', async () => {
    const base = volume('base');
    const vm = machine({ disks: [{ base: '${{ base }}' }] });
    const project = await start({ base, vm });
    await writeByte(lab, pathIn('default', 'base'), 1);
    await writeByte(lab, await fileOf('vda'), 2, 2);
    await project.edit({ base, vm, golden: golden({ size: '32MiB' }) }).settle();
    expect(await info(GOLDEN)).toMatchObject({ 'virtual-size': 32 << 20 });
    await expectByte(lab, GOLDEN, 2, 2);

    await project.apply('--replace', 'vm');
    await expectByte(lab, GOLDEN, 0, 2);

    await project.edit({ golden: golden({ from_machine: undefined }) }).apply();
    expect(await project.plan()).toEqual([]);
    expect(await filesIn(lab)).toEqual(['default/golden']);
    await expectByte(lab, GOLDEN, 1);
    expect(await project.refusal('plan', '--replace', 'golden')).toContain('a blank disk needs a size');
  });

  test('several images come from the disks of one running domain, which may be undeclared', async () => {
    await start({ vm: machine({ running: true, disks: [{ size: '16MiB' }, { name: 'data', size: '8MiB' }] }) });
    await writeAsGuest(lab, 1);
    await writeAsGuest(lab, 2, 1, 'ua-own-data');
    const from = (name, fields) => golden({ name, from_machine: 'vm', ...fields });
    const project = movesProject([lab]).declare({ a: from('a', { from_disk: 'dta' }) });
    expect(await project.refusal('plan')).toMatch(/the domain "vm" has no disk "dta".*Did you mean "data"/);

    project.write({
      resources: { a: from('a'), b: from('b', { format: 'raw' }), c: from('c', { from_disk: 'data' }) },
    });
    const { status, stdout, stderr } = await project.run('apply', '--auto-approve');
    expect([status, stdout + stderr]).toEqual([0, expect.stringContaining('No guest agent froze')]);
    await expectByte(lab, pathIn('default', 'a'), 1);
    await expectByte(lab, pathIn('default', 'b'), 1, 1, 'raw');
    await expectByte(lab, pathIn('default', 'c'), 2);
  });

  test.each([false, true])('a crash at any step leaves a whole image or none, with running: %s', async (running) => {
    const { kind, ...fields } = golden();
    const needs = { store, vm: machine({ running, disks: [{ size: '16MiB' }] }) };
    const scene = await new Case(lab, { inventory, crashSample: 6 }, { kind, fields, needs, verify() {} }).open();
    const drop = async () => {
      scene.declare(undefined);
      await scene.apply();
      expect(await filesIn(lab)).toEqual(['default/vm-root-TOKEN.qcow2']);
      scene.declare({});
    };
    await drop();
    await (running ? writeAsGuest(lab, 3) : writeByte(lab, await fileOf('vda'), 3));
    for (const point of chooseCrashPoints(await scene.findCrashPoints(), 6)) {
      await drop();
      await scene.crash(point);
      await drop();
      await scene.crash(point);
      await scene.converge();
      expect(await filesIn(lab)).toEqual(['default/golden', 'default/vm-root-TOKEN.qcow2']);
      await expectByte(lab, GOLDEN, 3);
    }
  });
});
