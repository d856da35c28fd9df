/** Undo and snapshots with a guest that runs. Its agent is a mock. */
import { readFileSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { standInAgent } from '../../../fixtures/guests/agent.ts';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { readLog } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { PATIENCE, undoProject } from './undo.ts';

/** Each boot adds a random line to a file on the root disk, and prints the file. */
const DIARY = `mkdir /disk; mount /dev/vda /disk
cat /proc/sys/kernel/random/uuid >>/disk/boots
boots=$(cat /disk/boots); umount /disk; sync
echo guest: boots: $boots.
`;

await describeWithLab('libvirt', 'undo and snapshots of a running guest', (lab) => {
  const stack = (source, log, fields = {}) => ({
    base: { kind: 'libvirt.volume', name: 'base.qcow2', source },
    net: { kind: 'libvirt.network', name: 'net', addresses: ['10.7.0.0/24'] },
    vm: {
      kind: 'libvirt.domain',
      name: 'vm',
      memory: '128MiB',
      disks: [{ base: '${{ base }}' }],
      interfaces: [{ network: '${{ net }}', ip: '10.7.0.9' }],
      serial_log: `/var/log/${log}`,
      cloud_init: { user_data: standInAgent('real').replace('\n', () => `\n${DIARY}`) },
      wait_for: ['ip', 'agent'],
      ...fields,
    },
  });
  /** The lines of the file, as each boot has printed them. */
  const boots = (log) =>
    [...readLog(lab, log).matchAll(/guest: boots: ([\da-f -]+)\./g)].map(([, ids]) => ids.split(' '));
  const start = async (log) => {
    const project = undoProject(lab, stack('tiny.qcow2', log));
    await project.write(readFileSync(await tinyGuest()), 'tiny.qcow2').apply();
    return project;
  };

  test('a machine that a dead image replaces comes back by itself, and its guest still has its file', async () => {
    const project = await start('undo.log');
    const identity = () => virsh(lab, 'domuuid vm; domblklist vm; net-dumpxml net');
    const before = await identity();
    const [[written]] = boots('undo.log');

    const gate = { lifecycle: { on_unready: 'undo' }, timeouts: { ready: '60s' }, shutdown_timeout: '5s' };
    await project.edit(stack('tiny.qcow2', 'undo.log', gate)).apply();
    project.write(Buffer.alloc(32 << 20), 'dead.img').edit(stack('dead.img', 'undo.log', gate));
    expect(await project.plan()).toContainEqual(
      expect.objectContaining({ address: 'vm', action: 'replace', undoable: true }),
    );
    expect(await project.refusal('apply', '--auto-approve')).toMatch(/vm.*ready/s);

    expect(await virsh(lab, 'domstate vm')).toBe('running');
    expect(await identity()).toBe(before);
    await expect.poll(() => boots('undo.log'), PATIENCE).toEqual([[written], [written, expect.any(String)]]);
    expect(await project.edit(stack('tiny.qcow2', 'undo.log', gate)).plan()).toEqual([]);
    await project.removeAll();
    expect(await inventory(lab)).toEqual([]);
  });

  test('what init writes applies, is destroyed, and applies again', async () => {
    const project = undoProject(lab, {});
    rmSync(project.path('vmctl.yaml'));
    project.env = { ...project.env, HOME: project.path('..') };
    await project.ok('init', '--image', await tinyGuest());
    await project.apply();
    const first = await virsh(lab, 'domuuid project');
    await project.destroy();
    await project.apply();
    expect(await virsh(lab, 'domuuid project')).not.toBe(first);
    expect(await virsh(lab, 'domname', first)).toMatch(/^vmctl-trash-project-/);
    expect(await project.plan()).toEqual([]);
    await project.removeAll();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a snapshot is taken between a freeze and a thaw, and a revert boots the guest from its disk of that time', async () => {
    const project = await start('snapshot.log');
    const { stderr } = await project.run('snapshot', 'create', 'first');
    expect(stderr).not.toMatch(/No guest agent|error/i);
    expect(readLog(lab, 'snapshot.log').match(/fsfreeze-\w+/g)).toEqual(['fsfreeze-freeze', 'fsfreeze-thaw']);
    expect(await virsh(lab, 'snapshot-list vm; domstate vm')).toMatch(/first .* running\s+running/);

    await project.edit(stack('tiny.qcow2', 'snapshot.log', { memory: '160MiB' })).apply();
    await project.ok('snapshot', 'revert', 'first', '--auto-approve');
    await expect.poll(() => boots('snapshot.log').length, PATIENCE).toBe(3);
    const [[first], [, second], third] = boots('snapshot.log');
    expect(third).toEqual([first, expect.not.stringContaining(second)]);
    expect(await project.plan()).toMatchObject([{ address: 'vm', action: 'update', fields: [{ path: 'memory' }] }]);
    await project.ok('snapshot', 'delete', 'first', '--auto-approve');
    expect(await virsh(lab, 'snapshot-list vm --name')).toBe('');
    await project.removeAll();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a guest that a killed snapshot has left frozen is thawed by the next apply', async () => {
    const project = await start('frozen.log');
    const calls = () => readLog(lab, 'frozen.log').match(/fsfreeze-\w+/g);
    // Outside the lab, where a kill reaches it. This command asks only the daemon.
    const outside = newProject(project.env);
    const { child, finished } = outside.start('snapshot', 'create', 'first', '-C', project.directory);
    await expect.poll(calls, { ...PATIENCE, interval: 5 }).toEqual(['fsfreeze-freeze']);
    child.kill('SIGKILL');
    await finished;
    expect(await project.plan()).toMatchObject([
      { action: 'resume', reason: expect.stringMatching(/frozen|interrupted at/) },
    ]);
    await project.apply();
    expect(calls()).toEqual(['fsfreeze-freeze', 'fsfreeze-thaw']);
    expect(await project.plan()).toEqual([]);
  });
});
