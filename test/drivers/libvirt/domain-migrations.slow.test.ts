/** Live moves between two joined labs. The guest counts on its disk meanwhile. */
import { renameSync } from 'node:fs';
import { beforeEach, expect, test } from 'vitest';
import { join, unjoin } from '../../../fixtures/labs/libvirt/pair.ts';
import { virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { interrupt } from '../../support/interrupt.ts';
import { describeWithLabs } from '../../support/lab.ts';
import { twoHosts } from './domain-moves.ts';
import { PATIENCE } from './undo.ts';

await describeWithLabs(['libvirt', 'libvirt'], 'a domain that migrates', (a, b) => {
  beforeEach(() => join(a, b).then(() => undefined));
  const counting = async (fields = {}, options = {}) => {
    const scene = await twoHosts(a, b, fields, { live: true, ...options });
    await scene.place('a').apply();
    await scene.countsOn('a');
    return scene;
  };
  const planOf = async (scene) => (await scene.ok('plan')).replace(/\s+/g, ' ');
  const expectUnmoved = async (scene) => {
    expect(await scene.boots('a')).toBe(1);
    await scene.expectOnlyOn('a', await virsh(a, 'domuuid vm'));
  };

  test('it keeps running, with its address from DHCP, and takes a live change on the way', async () => {
    const on = (host) => ({ interfaces: [{ name: 'eth', network: `\${{ net_${host} }}` }], wait_for: 'ip' });
    const scene = await counting(on('a'));
    const address = () => scene.ok('state', 'show', 'vm').then((text) => /10\.7\.0\.\d+/.exec(text)[0]);
    const before = await address();
    const disks = [{ base: '${{ base_b }}' }, { name: 'more', size: '1MiB' }];
    expect(await planOf(scene.place('b', { ...on('b'), disks }))).toMatch(
      /update vm \S+ \[live\].* go to 10\.97\.0\.2 over TLS/,
    );
    await scene.apply();
    expect(await scene.boots('b')).toBe(1);
    expect(await address()).toBe(before);
    expect(await virsh(b, 'domblklist vm')).toContain('vdb');
    expect(await scene.plan()).toEqual([]);

    scene.place('a', { ...on('a'), disks: [{ base: '${{ base_a }}' }, disks[1]] });
    const taken = (verb) =>
      virsh(a, `net-update net ${verb} ip-dhcp-host "<host mac='52:54:00:00:00:01' ip='${before}'/>" --live --config`);
    await taken('add');
    expect(await planOf(scene)).toContain(`It cannot move live: 52:54:00:00:00:01 has its address ${before}`);
    await taken('delete');
    await virsh(b, 'suspend vm');
    await scene.apply();
    expect(await scene.boots('a')).toBe(1);
    expect(await scene.domains()).toEqual(['a vm']);
  });

  test('a migration that fails leaves the guest running where it is, and TLS is left out only on request', async () => {
    const scene = await counting();
    const apply = () => scene.place('b').refusal('apply', '--auto-approve');
    await unjoin(a);
    expect(await apply()).toContain('The source must reach 10.97.0.2');
    await expectUnmoved(scene);

    await join(a, b);
    const certificate = `${b.directory}/etc/migration/server-cert.pem`;
    renameSync(certificate, `${certificate}.away`);
    expect(await apply()).toContain('Give QEMU certificates');
    await expectUnmoved(scene);

    scene.settings.target = { migration_tls: false };
    expect(await planOf(scene.place('b'))).toContain('unencrypted, since migration_tls is off');
    await scene.apply();
    expect(await scene.boots('b')).toBe(1);
  });

  test.each(['SIGINT', 'SIGKILL'])(
    'after %s in the middle of the transfer, the guest runs on, and moves later',
    async (signal) => {
      const scene = await counting();
      await virsh(a, 'migrate-setspeed vm 4');
      const { child, finished } = scene.place('b').start('apply', '--auto-approve');
      await expect.poll(() => virsh(a, 'domjobinfo vm'), PATIENCE).toMatch(/Memory processed/);
      child.kill(signal);
      await finished;
      await expect.poll(() => virsh(a, 'domjobinfo vm'), PATIENCE).toMatch(/None/);
      expect(await scene.boots('a')).toBe(1);
      expect(await scene.domains('')).toEqual(['a vm']);
      await virsh(a, 'migrate-setspeed vm 1000');
      await scene.apply();
      expect(await scene.boots('b')).toBe(1);
      await scene.expectOnlyOn('b', await virsh(b, 'domuuid vm'));
    },
  );

  test('a source that was left paused is kept without ever running again, even if the copy has stopped since', async () => {
    const scene = await counting({}, { undo: { keep: '7d' } });
    await interrupt(scene.place('b'), 'after', /^vm take over$/);
    await scene.countsOn('b');
    await virsh(b, 'shutdown vm');
    await expect.poll(() => virsh(b, 'domstate vm'), PATIENCE).toBe('shut off');
    expect(await virsh(a, 'domstate vm --reason')).toBe('paused (migrating)');
    const printed = scene.printed('a');
    await scene.run('start', 'vm');
    expect(await virsh(a, 'domstate vm')).toBe('paused');
    await scene.apply();
    expect(scene.printed('a')).toEqual(printed);
    expect(await scene.domains()).toEqual([expect.stringMatching(/^a vmctl-trash-vm-/), 'b vm']);
    expect(await scene.domains('')).toEqual(['b vm']);
    expect(await scene.boots('b')).toBe(2);
  });

  test('the plan says restart, and why, for what a migration cannot take', async () => {
    const scene = await counting();
    const why = async (edits = {}) =>
      /update vm \S+ \[restart\].* It cannot move live: (.*)/.exec(await planOf(scene.place('b', edits)))?.[1];
    expect((await scene.place('b').change()).impact).toBe('live');
    await virsh(a, 'snapshot-create-as vm first');
    expect(await why()).toMatch(/^a migration would lose its snapshot "first"/);
    await virsh(a, 'snapshot-delete vm first');

    await virsh(
      a,
      'qemu-monitor-command vm --hmp device_add usb-ccid; qemu-monitor-command vm --hmp device_add usb-net',
    );
    expect(await why()).toMatch(/^libvirt says: cannot migrate domain: .*non-migratable/);
    expect(await scene.boots('a')).toBe(1);
  });
});
