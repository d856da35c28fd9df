/** Hosts that need more packages than the lab's own. */
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { inLab, readLog, runInLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory, outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { installPackages } from '../../../fixtures/packages.ts';
import { run } from '../../../fixtures/process.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { noise } from '../../toolkit/images/support.ts';

await describeWithLab('libvirt', 'a host with a file server', (lab) => {
  test('a netfs pool is mounted, takes an image, and leaves nothing', async () => {
    await installPackages(['glusterfs-server']);
    await runInLab(lab, 'gluster.sh');
    const image = noise(1 << 20);
    const project = newProject(lab.env)
      .write(image, 'image')
      .write({
        resources: {
          nas: {
            kind: 'libvirt.pool',
            name: 'nas',
            type: 'netfs',
            protocol: 'glusterfs',
            server: '10.97.0.1',
            export: 'vm',
          },
          base: { kind: 'libvirt.volume', name: 'base', pool: 'nas', source: 'image' },
        },
      });
    await project.apply();
    expect(readFileSync(outside(lab, '/var/lib/libvirt/brick/base')).equals(image)).toBe(true);
    expect(await project.plan()).toEqual([]);
    await virsh(lab, 'pool-destroy nas; pool-start nas');
    expect(await project.plan()).toEqual([]);
    await project.destroy();
    expect(await inLab(lab, 'cat', '/proc/mounts')).not.toContain('images/nas');
    expect(await inventory(lab)).toEqual([]);
  });
});

await describeWithLab('libvirt', 'a host with an Arm emulator', (lab) => {
  test('an aarch64 machine starts its UEFI firmware with no overrides', async () => {
    const folder = join(lab.directory, 'arm');
    mkdirSync(folder);
    await run(
      'apt-get',
      ['-qq', '-oAPT::Sandbox::User=root', 'download', 'qemu-system-arm', 'qemu-efi-aarch64'],
      {},
      folder,
    );
    await runInLab(lab, 'arm.sh', folder);
    const project = newProject(lab.env).write({
      resources: {
        store: { kind: 'libvirt.pool', name: 'default' },
        vm: {
          kind: 'libvirt.domain',
          name: 'arm',
          arch: 'aarch64',
          memory: '256MiB',
          serial_log: '/var/log/arm.log',
          disks: [{ size: '8MiB' }],
          interfaces: [{ user: true }],
          cloud_init: { hostname: 'arm' },
        },
      },
    });
    await project.apply();
    expect(await virsh(lab, 'dumpxml', 'arm')).toMatch(/arch='aarch64' machine='virt[\s\S]*AAVMF_CODE/);
    await expect.poll(() => readLog(lab, 'arm.log'), { timeout: 60_000 }).toMatch(/UEFI|BdsDxe/);
    expect(await project.plan()).toEqual([]);
    await virsh(lab, 'destroy arm; start arm');
    expect(await project.plan()).toEqual([]);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });
});
