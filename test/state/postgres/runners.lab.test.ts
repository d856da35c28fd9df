import { randomUUID } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { inventory, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { control } from '../../../fixtures/labs/postgres/lab.ts';
import type { Started } from '../../../fixtures/process.ts';
import { volumeMarker } from '../../drivers/libvirt/markers.ts';
import { describeWithLabs, newProject } from '../../support/lab.ts';

const DISKS = 8;
const manifest = {
  resources: {
    pool: { kind: 'libvirt.pool', name: 'default' },
    data: { kind: 'libvirt.volume', count: DISKS, name: 'data-${{ index }}', pool: '${{ pool }}', size: '1MiB' },
    vm: { kind: 'libvirt.domain', name: 'vm', memory: '64MiB', running: false, disks: [{ size: '1MiB' }] },
  },
};
const APPLY = ['apply', '--auto-approve', '--parallelism', '1', '--lock-timeout', '5m'];

await describeWithLabs(['libvirt', 'postgres'], 'runners that share a state in PostgreSQL', (libvirt, postgres) => {
  /** Runners have nothing in common but the two servers. */
  function runners(query = '') {
    const stack = randomUUID();
    return () => {
      const runner = newProject({ ...libvirt.env, VMCTL_STATE: postgres.env.VMCTL_STATE + query }).write(manifest);
      runner.env = { ...runner.env, HOME: runner.path('..'), TMPDIR: runner.path('..') };
      runner.command = [...runner.command, '--stack', stack];
      return runner;
    };
  }

  async function pauseMidway(...applies: Started[]) {
    for (const { child } of applies) onTestFinished(() => void child.kill('SIGKILL'));
    const first = await Promise.race(applies.map((apply) => apply.printed(/data\[1\]: creating/).then(() => apply)));
    first.child.kill('SIGSTOP');
    return first;
  }

  async function expectConverged(runner: ReturnType<typeof newProject>) {
    expect(await runner.actions()).toEqual([]);
    const volumes = Array.from({ length: DISKS }, (_, index) => `file data-${index}`);
    const others = ['domain vm', expect.stringMatching(/^file vm-root-TOKEN/), 'pool default'];
    const found = (await inventory(libvirt)).filter((line) => !line.startsWith('folder'));
    expect(found.map((line) => line.replace('default/', ''))).toEqual([others[0], ...volumes, ...others.slice(1)]);
    await runner.destroy();
    expect(await inventory(libvirt)).toEqual([]);
  }

  test('one is killed and its disk is wiped, and a new one converges at once', async () => {
    const newRunner = runners();
    const killed = newRunner();
    const apply = await pauseMidway(killed.start(...APPLY));
    apply.child.kill('SIGKILL');
    await apply.finished;
    killed.remove();
    const next = newRunner();
    await next.apply();
    expect(JSON.parse(await next.ok('history', '--json')).map(({ result }) => result)).toEqual([
      'succeeded',
      undefined,
    ]);
    await expectConverged(next);
  });

  test('one undoes the destroy that another was killed in', async () => {
    const newRunner = runners();
    const withUndo = () => newRunner().write({ ...manifest, undo: { keep: '7d' } });
    await withUndo().apply();
    const paths = (await virsh(libvirt, 'vol-list default')).match(/\/\S+\/data-\d/g) ?? [];
    expect(paths).toHaveLength(DISKS);
    for (const path of paths) await volumeMarker.write(libvirt, path, path);
    const killed = withUndo();
    const destroy = killed.start('destroy', ...APPLY.slice(1));
    await destroy.printed(/data\[3\]: /);
    destroy.child.kill('SIGKILL');
    await destroy.finished;
    killed.remove();
    const next = withUndo();
    expect(JSON.parse(await next.ok('trash', 'list', '--json')).length).toBeGreaterThan(0);
    await next.ok('undo', '--auto-approve');
    for (const path of paths) expect(await volumeMarker.holds(libvirt, path, path)).toBe(true);
    await expectConverged(newRunner());
  });

  test('of two that start together one waits, and a plan meanwhile says so', async () => {
    const newRunner = runners();
    const applies = [newRunner().start(...APPLY), newRunner().start(...APPLY)];
    const first = await pauseMidway(...applies);
    const second = applies.find((apply) => apply !== first) as Started;
    await second.printed(/Waiting for the state/);
    expect((await newRunner().run('plan')).stderr).toContain(`pid ${first.child.pid}`);
    first.child.kill('SIGCONT');
    expect(await first.finished).toMatchObject({ status: 0 });
    expect(await second.finished).toMatchObject({ status: 0, stdout: expect.stringContaining('No changes') });
    await expectConverged(newRunner());
  });

  test('the database crashes and restarts, and the apply carries on with its journal whole', async () => {
    const runner = runners()();
    const apply = await pauseMidway(runner.start(...APPLY));
    await control(postgres.directory, 'stop', '--mode=immediate');
    apply.child.kill('SIGCONT');
    await apply.printed(/The connection to the state broke/);
    await control(postgres.directory, 'start');
    expect(await apply.finished).toMatchObject({ status: 0, stderr: expect.stringContaining('is back') });
    const [{ steps }] = JSON.parse(await runner.ok('history', '--json'));
    expect(steps.length).toBeGreaterThan(2 * DISKS);
    expect(steps.map(({ event }) => event).join(' ')).toMatch(/^(started done ?)+$/);
    await expectConverged(runner);
  });

  test('one that is paused loses the lock after its lease, and when it wakes it stops', async () => {
    const newRunner = runners('?lease=4s');
    const paused = await pauseMidway(newRunner().start(...APPLY));
    const next = newRunner();
    await next.ok(...APPLY);
    const history = await next.ok('history', '--json');
    paused.child.kill('SIGCONT');
    expect(await paused.finished).toMatchObject({ status: 1, stderr: expect.stringMatching(/lost its lock.* for 4s/) });
    expect(await next.ok('history', '--json')).toBe(history);
    await expectConverged(next);
  });
});
