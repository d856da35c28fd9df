/** libvirt 11 on an untouched Debian 13 host, with AppArmor, polkit, KVM and LVM, as an ordinary member of its group. */
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { runChaos } from '../../../fixtures/chaos/chaos.ts';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { filesOf, inventory, type LibvirtLab, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { onHost } from '../../../fixtures/labs/stock/lab.ts';
import { arena } from '../../../fixtures/labs/stock/libvirt/chaos.ts';
import { asLibvirtLab } from '../../../fixtures/labs/stock/libvirt/witness.ts';
import { REPOSITORY } from '../../../fixtures/project.ts';
import { conformance } from '../../support/conformance.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { samplesWith } from './samples.ts';

// Every crash point would take days on this host. VMCTL_CRASH_SAMPLE still asks for more.
vi.hoisted(() => {
  process.env.VMCTL_ALL_CRASH_POINTS = '';
});

const machine = (fields) => ({
  kind: 'libvirt.domain',
  name: 'vm',
  memory: '64MiB',
  shutdown_timeout: '1s',
  ...fields,
});
const volume = (name, fields) => ({ kind: 'libvirt.volume', name, ...fields });
const vg = { kind: 'libvirt.pool', name: 'vg0', type: 'logical' };
const image = Buffer.concat([randomBytes(1 << 20), Buffer.alloc(2 << 20), randomBytes(1 << 20)]);

/** Under two levels of emulation, a boot may outlast the default wait. The next apply carries on with it. */
async function applyPatiently(project) {
  const isBooting = async () => (await project.run('apply', '--auto-approve')).stderr.includes('It is unready');
  for (let waits = 0; waits < 5 && (await isBooting()); ) waits++;
  expect(await project.plan()).toEqual([]);
}

await describeWithLab('stock', 'libvirt on a stock host', (stock) => {
  const lab = {} as LibvirtLab;
  beforeAll(async () => {
    Object.assign(lab, await asLibvirtLab(stock));
    await onHost(stock, 'sudo vgs vg0 || sudo vgcreate vg0 /dev/vdb');
  });
  const logicalVolumes = async () =>
    (await onHost(stock, 'sudo lvs --noheadings -o lv_name vg0')).split(/\s+/).filter(Boolean);

  /** It connects by qemu+ssh. Whatever the test does, destroy must leave the host as it was. */
  async function open(manifest?) {
    const before = await inventory(lab);
    const project = newProject(stock.env);
    if (manifest) project.write(manifest);
    onTestFinished(async () => {
      await project.destroy();
      await project.ok('trash', 'empty', '--auto-approve');
      expect([await inventory(lab), await logicalVolumes()]).toEqual([before, []]);
    }, 600_000);
    return project;
  }

  describe('by qemu+ssh', () => {
    test("the README's manifest applies, and its guest still answers after its network is restarted", async () => {
      expect(await virsh(lab, 'net-list --name; pool-list --all --name')).toBe('');
      const manifest = /```yaml\n(.*?)```/s.exec(readFileSync(join(REPOSITORY, 'README.md'), 'utf8'))[1];
      const project = (await open(manifest)).write(readFileSync(await tinyGuest()), 'debian-12.qcow2');
      await applyPatiently(project);
      const address = /10\.[\d.]+/.exec(await virsh(lab, 'domifaddr web'))[0];
      // The host has no ping, but a closed port answers too.
      const knock = () => onHost(stock, `nc -vz -w 60 ${address} 9 2>&1 || true`);
      expect(await knock()).toContain('Connection refused');
      const started = await virsh(lab, 'domid web');

      await project.write(manifest.replace('addresses:', 'domain: demo.test, addresses:')).apply('--deny', 'restart');
      expect(await virsh(lab, 'net-dumpxml demo')).toContain('demo.test');
      expect(await knock()).toContain('Connection refused');
      expect([await virsh(lab, 'domid web'), await virsh(lab, 'net-list --name')]).toEqual([started, 'demo']);
      expect(await project.plan()).toEqual([]);
    });

    test('what init writes boots a guest, whose boot can be read', async () => {
      const project = await open();
      project.env = { ...project.env, HOME: project.path('..') };
      await project.ok('init', '--image', await tinyGuest());
      await applyPatiently(project);
      const [{ ips }] = JSON.parse(await project.ok('status', '--json'));
      expect(await virsh(lab, 'domifaddr project')).toContain(`${ips[0]}/24`);
      await expect.poll(() => project.ok('logs'), { timeout: 600_000, interval: 10_000 }).toContain('guest: ready');
      await project.ok('screenshot', '--out', 'screen.png');
      expect(readFileSync(project.path('screen.png')).toString('latin1', 1, 4)).toBe('PNG');
    });

    test('the commands that plan and doctor give for the inactive default network start it', async () => {
      const project = await open({ resources: { vm: machine({ interfaces: [{ network: 'default' }] }) } });
      const commandsIn = (text) => /"default" is not active.*?Start it on the host: (virsh[^\n]*)/s.exec(text)?.[1];
      const commands = commandsIn(await project.ok('doctor'));
      expect(commandsIn((await project.run('plan')).stderr)).toBe(commands);
      onTestFinished(() => virsh(lab, 'net-destroy default; net-autostart default --disable'));
      await onHost(stock, commands);
      expect(await project.actions()).toEqual(['create vm']);
    });

    test('in a session, doctor names the group kvm', async () => {
      const uri = stock.env.LIBVIRT_DEFAULT_URI.replace('/system', '/session');
      const project = newProject({ LIBVIRT_DEFAULT_URI: uri }).write({ resources: { vm: machine({}) } });
      expect(await project.ok('doctor')).toMatch(/no KVM.*\n.*usermod -aG kvm/);
    });

    test('a disk of four layers starts under AppArmor', async () => {
      const project = await open({
        resources: {
          pool: { kind: 'libvirt.pool', name: 'chain' },
          os: volume('os', { pool: '${{ pool }}', size: '64MiB', format: 'raw' }),
          patched: volume('patched', { base: '${{ os }}' }),
          golden: volume('golden', { base: '${{ patched }}' }),
          vm: machine({ disks: [{ base: '${{ golden }}' }] }),
        },
      });
      await project.apply();
      expect(await virsh(lab, 'dominfo vm')).toMatch(/running.*apparmor.*\(enforcing\)/s);
      expect(await project.plan()).toEqual([]);
    });

    test('secure_boot reads back from a loader whose variables have no keys', async () => {
      const firmware = {
        loader: '/usr/share/OVMF/OVMF_CODE_4M.secboot.fd',
        nvram_template: '/usr/share/OVMF/OVMF_VARS_4M.fd',
      };
      // UEFI must never run on this host's KVM.
      const vm = machine({ ...firmware, secure_boot: true, running: false, accelerator: 'qemu' });
      const project = await open({ resources: { vm } });
      await project.apply();
      expect(await virsh(lab, 'dumpxml vm')).toContain("<feature enabled='no' name='enrolled-keys'/>");
      expect(await project.plan()).toEqual([]);
    });

    test('logical volumes are made at their final size, and a guest is told of an lvextend', async () => {
      const manifest = (size, cloneSize = undefined) => ({
        resources: {
          vg,
          img: volume('img', { pool: '${{ vg }}', source: 'image', size: '8MiB' }),
          data: volume('data', { clone: '${{ img }}', size }),
          vm: machine({ disks: [{ clone: '${{ img }}', size: cloneSize }, { volume: '${{ data }}' }] }),
        },
      });
      const capacities = async () =>
        (await virsh(lab, 'domblkinfo vm vda; domblkinfo vm vdb'))
          .match(/(?<=Capacity: +)\d+/g)
          .map((bytes) => bytes / 2 ** 20);
      const project = (await open(manifest('12MiB'))).write(image, 'image');
      await project.apply();
      expect((await filesOf(lab).read('/dev/vg0/data', 0, image.length)).equals(image)).toBe(true);
      expect(await capacities()).toEqual([8, 12]);

      const { stderr } = await project.write(manifest('18MiB', '300MiB')).run('plan');
      const commands = stderr.match(/sudo lvextend [^"]+/g);
      expect(commands).toHaveLength(2);
      await onHost(stock, commands.join(' && '));
      await project.apply('--deny', 'restart');
      expect(await capacities()).toEqual([300, 20]);
      expect(await project.plan()).toEqual([]);
    });
  });

  describe('conformance', () => {
    const guest = { mib: 64, image: async () => Buffer.alloc(1 << 20), fields: { shutdown_timeout: '1s' } };
    for (const sample of samplesWith(guest)) conformance(lab, { inventory, crashSample: 1 }, sample);

    const holds = (bytes) => async (_, id) =>
      expect((await filesOf(lab).read(id, 0, bytes.length)).equals(bytes)).toBe(true);
    const withVolumes = async () => [...(await inventory(lab)), ...(await logicalVolumes())];
    conformance(
      lab,
      { inventory: withVolumes, crashSample: 1 },
      {
        kind: 'libvirt.volume',
        title: 'libvirt.volume, a clone in a logical pool',
        needs: { vg, original: volume('original', { pool: '${{ vg }}', source: 'image' }) },
        irreplaceable: ['vg'],
        setUp: (project) => project.write(image, 'image'),
        fields: { name: 'data', clone: '${{ original }}', size: '10MiB' },
        verify: holds(image),
        edits: [
          { title: 'name', fields: { name: 'other' }, action: 'replace', impact: 'data-loss', verify: holds(image) },
        ],
        vanish: (_, id) => virsh(lab, 'vol-delete', id),
      },
    );
  });

  test('20 kills leave nothing untracked, doubled, half-made or lost', { timeout: 4 * 3_600_000 }, async () => {
    const tally = await runChaos(arena, stock, { kills: 20, restarts: 0, seed: 1 });
    expect([tally.failures(), tally.kills]).toEqual([[], 20]);
  });
});
