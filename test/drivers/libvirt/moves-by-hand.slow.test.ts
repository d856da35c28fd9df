/** What people and their tools do to a domain while it moves, or after its move was cut off. */
import { mkdtempSync, rmSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { applyIn, Crash } from '../../../fixtures/in-process.ts';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { join, providersOf } from '../../../fixtures/labs/libvirt/pair.ts';
import { virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { DRIVERS } from '../../../src/drivers/index.ts';
import { LibvirtClient } from '../../../src/drivers/libvirt/api/client.ts';
import { openStore } from '../../../src/state/open.ts';
import { describeWithLabs } from '../../support/lab.ts';
import { twoHosts } from './domain-moves.ts';
import { expectByte, filesIn, KEEP, movesProject, pool, writeByte } from './volume-moves.ts';

const BLANK = { running: false, cloud_init: undefined, disks: [{ size: '8MiB' }] };

/** Applies in process, and runs `act` at the first journal entry like `vm copy done`. Returns the failures as text. */
async function applyWith({ directory, env }, entry, act) {
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  let acting: Promise<unknown> | undefined;
  const onCommit = async ({ journal }, write) => {
    if (journal && entry.test(`${journal.address} ${journal.step} ${journal.event}`)) acting ??= act();
    await acting;
    await write();
  };
  const setting = { directory, drivers: DRIVERS, store: await openStore({ directory, stack: 'default' }) };
  const { failures } = await applyIn(setting, { parallelism: 1, onCommit });
  expect(acting).toBeDefined();
  return failures.map(({ message }) => message).join('\n');
}

/** As a kill does, it closes every connection, so that vmctl cannot clean up. */
async function killAt(project, entry) {
  const connect = vi.spyOn(LibvirtClient, 'connect');
  const kill = async () => {
    for (const { value } of connect.mock.results) await (await value).close();
    throw new Crash();
  };
  await expect(applyWith(project, entry, kill)).rejects.toThrow('simulated crash');
  connect.mockRestore();
}

/** The source loses its autostart first, and the copy gets it after the switch. */
function afterSwitch() {
  let seen = 0;
  return { test: (entry) => /^vm .*autostart.* done$/.test(entry) && ++seen === 2 };
}

await describeWithLabs(['libvirt', 'libvirt'], 'changes by hand around a move', (a, b) => {
  const diskOn = async (lab) => /vda\s+(\S+)/.exec(await virsh(lab, 'domblklist vm'))[1];
  const stopped = async (options = {}) => {
    const scene = await twoHosts(a, b, BLANK, options);
    await scene.place('a').apply();
    return scene;
  };
  const counting = async (fields = {}) => {
    await join(a, b);
    const scene = await twoHosts(a, b, fields, { live: true });
    await scene.place('a').apply();
    await scene.countsOn('a');
    return scene;
  };

  test('a source that runs after the switch is left alone until it is given up', async () => {
    const scene = await stopped();
    const uuid = await virsh(a, 'domuuid vm');
    expect(await applyWith(scene.place('b'), afterSwitch(), () => virsh(a, 'start vm'))).toContain(
      'the source of its move is running',
    );
    expect(await scene.place('a').refusal()).toContain('the source of its move is running');
    const refusal = await scene.place('b').refusal();
    expect(await virsh(a, 'domstate vm')).toBe('running');
    for (const [, command] of refusal.matchAll(/"virsh ([^"]+)"/g)) await virsh(a, command);
    await scene.apply();
    await scene.expectOnlyOn('b', uuid);
  });

  test.each([undefined, { keep: '7d' }])(
    'a source that was written to can become the machine, undo: %j',
    async (undo) => {
      const scene = await stopped({ undo });
      const write = async () => writeByte(a, await diskOn(a), 7);
      expect(await applyWith(scene.place('b'), afterSwitch(), write)).toContain('since it was copied');
      expect(await scene.place('a').refusal()).toContain('since it was copied');
      expect(await scene.place('b').refusal()).toContain(`"vmctl state rm 'vm' --provider KEY"`);

      await scene.ok('state', 'rm', 'vm', '--provider', 'b');
      await virsh(b, `vol-delete ${await diskOn(b)}; undefine vm`);
      await virsh(b, 'net-update', 'net', 'delete', 'ip-dhcp-host', "<host ip='10.7.0.9'/>", '--live', '--config');
      await scene.apply();
      await expectByte(b, await diskOn(b), 7);
      expect(await scene.plan()).toEqual([]);
    },
  );

  test('an external snapshot after the plan stops the move, and the next one has its data', async () => {
    const scene = await stopped();
    const snapshot = async () => {
      await virsh(a, 'snapshot-create-as vm backup --disk-only --no-metadata');
      await writeByte(a, await diskOn(a), 7);
    };
    expect(await applyWith(scene.place('b'), /^vm .*autostart.* done$/, snapshot)).toMatch(/disk vda is \S+\.backup,/);
    expect(await scene.domains()).toEqual(['a vm']);
    await scene.apply();
    await expectByte(b, await diskOn(b), 7);
  });

  test('a migration stops for a disk that it would leave blank, and for an edit of the definition', async () => {
    const disks = (host) => [{ base: `\${{ base_${host} }}` }, { name: 'data', size: '1MiB' }];
    const scene = await counting({ disks: disks('a') });
    scene.place('b', { disks: disks('b') });
    const edit = () => virsh(a, 'desc vm --config --title edited');
    expect(await applyWith(scene, /^vm migrate started$/, edit)).toContain('its definition was edited');
    expect(await scene.boots('a')).toBe(1);

    const unplug = async () => {
      await virsh(a, 'detach-disk vm vdb --live');
      await expect.poll(() => virsh(a, 'domblklist vm'), { timeout: 60_000 }).not.toContain('vdb');
    };
    expect(await applyWith(scene, /^vm\.disks\S*data\S* copy done$/, unplug)).toContain('would not fill its copy');
    expect(await scene.domains()).toEqual(['a vm']);
  });

  test('a copy that somebody resumes before the takeover is the machine', async () => {
    const scene = await counting();
    await killAt(scene.place('b'), /^vm migrate done$/);
    expect([await virsh(a, 'domstate vm'), await virsh(b, 'domstate vm')]).toEqual(['paused', 'paused']);
    await virsh(b, 'resume vm');
    await scene.countsOn('b');
    const id = await virsh(b, 'domid vm');
    await scene.apply();
    expect(await virsh(b, 'domid vm')).toBe(id);
    expect(await scene.boots('b')).toBe(1);
    await scene.expectOnlyOn('b', await virsh(b, 'domuuid vm'));
  });

  const data = (fields) => ({ kind: 'libvirt.volume', name: 'data', format: 'raw', size: '1MiB', ...KEEP, ...fields });

  test('a volume that takes the name of the copy after the plan is not deleted', async () => {
    const project = movesProject([a]);
    const declare = (home) =>
      project.declare({
        one: pool('one'),
        ...(home === 'two' && { two: pool('two') }),
        data: data({ pool: `\${{ ${home} }}` }),
      });
    await declare('one').apply();
    const stranger = () => virsh(a, 'vol-create-as two data 1M --allocation 0');
    expect(await applyWith(declare('two'), /^two start done$/, stranger)).toContain('already has a volume "data"');
    expect(await filesIn(a)).toEqual(['one/data', 'two/data']);
  });

  test('plan refuses to copy a volume onto itself in a folder that both hosts share', async () => {
    const shared = mkdtempSync('/tmp/vmctl-shared-');
    onTestFinished(() => rmSync(shared, { recursive: true }));
    const project = movesProject([a, b], { providers: providersOf(a, b, {}) });
    for (const lab of [a, b]) await virsh(lab, `pool-define-as shared dir --target ${shared}; pool-start shared`);
    await project.declare({ data: data({ provider: 'a', pool: 'shared' }) }).apply();
    project.declare({ data: data({ provider: 'b', pool: 'shared' }) });
    expect(await project.refusal('plan')).toContain('its copy would be that very file');
    await project.declare({ data: data({ provider: 'b', pool: 'shared', name: 'other' }) }).settle();
    expect((await inLab(b, 'ls', shared)).trim()).toBe('other');
  });
});
