/** Crashes before and after each step of a domain's move. */
import { beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { applyIn, Crash, crashAt, planIn } from '../../../fixtures/in-process.ts';
import { installKernel } from '../../../fixtures/labs/libvirt/guests.ts';
import { join } from '../../../fixtures/labs/libvirt/pair.ts';
import { virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { DRIVERS } from '../../../src/drivers/index.ts';
import { LibvirtClient } from '../../../src/drivers/libvirt/api/client.ts';
import { openStore } from '../../../src/state/open.ts';
import { chooseCrashPoints } from '../../support/conformance-case.ts';
import { describeWithLabs } from '../../support/lab.ts';
import { otherThan, twoHosts } from './domain-moves.ts';

/** As a kill does, the crash closes every connection, so that vmctl cannot clean up after it. */
async function crash(setting, point) {
  const connect = vi.spyOn(LibvirtClient, 'connect');
  const seam = crashAt(point);
  const onCommit = (commit, write) =>
    seam(commit, write).catch(async (error) => {
      for (const { value } of error instanceof Crash ? connect.mock.results : []) await (await value).close();
      throw error;
    });
  await expect(applyIn(setting, { parallelism: 1, onCommit })).rejects.toThrow('simulated crash');
  connect.mockRestore();
}

/** The machine is on `a`. After each crash comes the manifest that moves it, and in another round the former one. */
async function crashEverywhere(scene, check, steps = /./) {
  const { directory, env, labs } = scene;
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  const setting = { directory, drivers: DRIVERS, store: await openStore({ directory, stack: 'default' }) };
  const uuid = await virsh(labs.a, 'domuuid vm');
  const converge = async (host, options = {}) => {
    scene.place(host);
    expect((await applyIn(setting, { parallelism: 1, ...options })).failures).toEqual([]);
    await scene.expectOnlyOn(host, uuid);
    await check(host);
    expect((await planIn(setting)).changes).toEqual([]);
  };
  // The first move may flatten the disk, so the later ones are counted.
  await converge('b');
  const journal = [];
  const onCommit = (commit, write) => {
    if (commit.journal) journal.push(commit.journal);
    return write();
  };
  await converge('a', { onCommit });
  const all = journal.map(({ address, step, event }, at) => ({
    at,
    durable: event === 'started',
    address,
    step,
    event,
  }));
  const points = chooseCrashPoints(
    all.filter(({ step }) => steps.test(step)),
    4,
  );
  expect(points.length).toBeGreaterThan(0);
  let home = 'a';
  for (const point of points)
    for (const goesOn of [true, false]) {
      const where = `${point.address} ${point.step} ${point.event}, then the ${goesOn ? 'same' : 'former'} manifest`;
      try {
        scene.place(otherThan(home));
        await crash(setting, point);
        for (const filter of ['--state-running', '--all --autostart'])
          expect((await scene.domains(filter)).length).toBeLessThan(2);
        home = goesOn ? otherThan(home) : home;
        await converge(home);
      } catch (cause) {
        throw new Error(`after a crash at ${where}`, { cause });
      }
    }
  console.info(`${points.length} of ${all.length} crash points`);
}

await describeWithLabs(['libvirt', 'libvirt'], 'a crash during the move of a domain', (a, b) => {
  const uefi = { firmware: 'uefi', tpm: true };
  beforeAll(async () => {
    await installKernel(b);
    Object.assign(uefi, await installKernel(a), { memory: '256MiB' });
  });

  test('a stopped machine keeps its NVRAM and its TPM state', async () => {
    const scene = await twoHosts(a, b, { ...uefi, running: false });
    await scene.place('a').apply();
    await scene.makeFirmwareState('a');
    const state = await scene.firmwareState('a');
    await crashEverywhere(scene, async (host) => expect(await scene.firmwareState(host)).toEqual(state));
  });

  test('a machine that is restarted for it loses no count', async () => {
    const scene = await twoHosts(a, b);
    await scene.place('a').apply();
    await scene.countsOn('a');
    // Each costs a boot, so these are only the steps that a stopped machine lacks, and one of the copy.
    await crashEverywhere(scene, (host) => scene.boots(host), /^(shut down|define|start)$/);
  });

  test('a machine that migrates never reboots, and loses no count', async () => {
    await join(a, b);
    const scene = await twoHosts(a, b, uefi, { live: true });
    await scene.place('a', { running: false }).apply();
    await scene.makeFirmwareState('a');
    const state = await scene.firmwareState('a');
    await scene.place('a').apply();
    await scene.countsOn('a');
    await crashEverywhere(scene, async (host) => {
      expect(await scene.boots(host)).toBe(1);
      expect(await scene.firmwareState(host)).toEqual(state);
    });
  });
});
