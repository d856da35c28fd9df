import { mkdirSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { script } from '../../../fixtures/labs/libvirt/lab.ts';
import { inventory, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

const net = { kind: 'libvirt.network', name: 'net', addresses: ['10.8.0.0/24'] };
// With no disk, it never asks for an address.
const stuck = {
  kind: 'libvirt.domain',
  name: 'vm',
  memory: '64MiB',
  interfaces: [{ network: 'net', mac: '52:54:00:00:00:01' }],
};
const pools = { resources: { pool: { kind: 'libvirt.pool', count: 30, name: 'p${{ index }}' } } };

await describeWithLab('libvirt', 'interruptions', (lab) => {
  test.each([
    ['SIGINT', 130],
    ['SIGTERM', 143],
  ] as const)('%s cancels a wait, and the machine is kept', async (signal, status) => {
    const project = newProject(lab.env).write({ resources: { net, vm: { ...stuck, wait_for: 'ip' } } });
    const apply = project.start('apply', '--auto-approve');
    await apply.printed(/vm: creating \(waiting/);
    apply.child.kill(signal);
    expect((await apply.finished).status).toBe(status);
    expect(await project.statuses()).toEqual({ net: 'ready', vm: 'unready' });
    const [last] = JSON.parse(await project.ok('history', '--json'));
    expect(last).toMatchObject({ command: 'apply', result: 'interrupted' });
    expect(last.steps).toContainEqual(expect.objectContaining({ address: 'vm', step: 'start', event: 'done' }));
    const uuid = await virsh(lab, 'domuuid', 'vm');
    await project.write({ resources: { net, vm: stuck } }).apply();
    expect(await virsh(lab, 'domuuid', 'vm')).toBe(uuid);
    await project.destroy();
  });

  test('a second signal exits at once, while the daemon does not answer', async () => {
    const project = newProject(lab.env).write(pools);
    const signalDaemon = (name: string) =>
      script('exec', lab.directory, 'pkill', `-${name}`, '--pidfile', '/run/libvirtd.pid');
    const apply = project.start('apply', '--auto-approve', '--parallelism', '1');
    await apply.printed(/creating/);
    apply.child.kill('SIGSTOP');
    await signalDaemon('STOP');
    apply.child.kill('SIGCONT');
    await new Promise((resolve) => setTimeout(resolve, 500));
    apply.child.kill('SIGINT');
    await apply.printed(/Stopping/);
    apply.child.kill('SIGINT');
    const { status } = await apply.finished;
    await signalDaemon('CONT');
    expect(status).toBe(130);
    await project.apply();
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('closed outputs and a lost terminal do not stop an apply', async () => {
    const project = newProject(lab.env).write(pools);
    const apply = project.start('apply', '--auto-approve', '--json', '--parallelism', '1');
    await apply.printed(/"started"/);
    apply.child.stdout?.destroy();
    apply.child.stderr?.destroy();
    apply.child.kill('SIGHUP');
    expect((await apply.finished).status).toBe(0);
    expect(await project.actions()).toEqual([]);
    const events = (await project.destroy('--json'))
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
    expect(events.at(-1)).toMatchObject({ type: 'summary', result: 'succeeded', done: { delete: 30 } });
  });

  test('a bridge that a killed daemon left behind does not keep its network from starting', async () => {
    const project = newProject(lab.env).write({ resources: { net } });
    await project.apply();
    const bridge = /Bridge: +(\S+)/.exec(await virsh(lab, 'net-info', 'net'))?.[1] ?? '';
    await virsh(lab, 'net-destroy', 'net');
    await script('exec', lab.directory, 'ip', 'link', 'add', bridge, 'type', 'bridge');
    expect((await project.run('apply', '--auto-approve')).stderr).toContain(`ip link delete ${bridge}`);
    expect(await virsh(lab, 'net-info', 'net')).toMatch(/Active: +yes/);
    expect(await project.actions()).toEqual([]);
    await project.destroy();
  });

  test('with no terminal and no --auto-approve, apply changes nothing', async () => {
    const { status, stderr } = await newProject(lab.env).write(pools).run('apply');
    expect([status, await inventory(lab)]).toEqual([1, []]);
    expect(stderr).toContain('--auto-approve');
  });

  test('a full disk or a read-only one stops the run, and the next apply converges', async () => {
    const project = newProject(lab.env).write(pools);
    // The results that the state cannot take are saved there.
    project.env = { ...project.env, TMPDIR: project.directory };
    const folder = project.path('.vmctl');
    mkdirSync(folder);
    await run('mount', ['-t', 'tmpfs', '-o', 'size=256k', 'state', folder]);
    onTestFinished(() => run('umount', [folder]).then(() => undefined));
    const full = await project.run('apply', '--auto-approve', '--parallelism', '1');
    expect(full.stderr).toContain('cannot write the state: database or disk is full');
    const made = await inventory(lab);
    expect(made.length).toBeGreaterThan(0);

    await run('mount', ['-o', 'remount,ro,size=16m', folder]);
    const readOnly = await project.run('apply', '--auto-approve');
    expect(readOnly.stderr).toMatch(/cannot write .*default.db/);
    expect([full.status, readOnly.status, await inventory(lab)]).toEqual([1, 1, made]);

    await run('mount', ['-o', 'remount,rw', folder]);
    await project.apply();
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });
});
