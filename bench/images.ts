import { randomBytes } from 'node:crypto';
import { readFile, rm } from 'node:fs/promises';
import { ImageServer } from '../fixtures/image-server.ts';
import { virsh } from '../fixtures/labs/libvirt/witness.ts';
import { run } from '../fixtures/process.ts';
import { MiB } from '../src/util/units.ts';
import { type Bench, vmctl } from './measure.ts';

/** Peak memory from URL to volume. Each GiB of the image is 32 MiB of noise and then zeroes. */
export async function images(bench: Bench): Promise<void> {
  const lab = await bench.lab('libvirt');
  await virsh(lab, 'pool-define-as default dir --target /var/lib/libvirt/images; pool-start default');
  const project = bench.project(lab.env).write(randomBytes(32 * MiB), 'part');
  await run('sh', ['-ec', 'truncate -s 1G part; zstd -q part'], {}, project.directory);
  const part = await readFile(project.path('part.zst'));
  const server = await ImageServer.start();
  const source = server.publish('disk.img.zst', Buffer.concat(Array.from({ length: 10 }, () => part)));
  project.write({ resources: { disk: { kind: 'libvirt.volume', name: 'disk', source } } });
  const script = `curl -sS ${source} | zstd -dqfo disk.img; openssl sha256 disk.img
    virsh -q 'vol-create-as default disk 0; vol-upload disk disk.img --pool default --sparse'`;
  await bench
    .compare({
      work: 'Download, decompress, hash and upload 10 GiB (320 MiB of data)',
      vmctl: {
        ...vmctl(project, 'apply', '--auto-approve'),
        before: () => rm(project.env.VMCTL_CACHE_DIR ?? '', { recursive: true, force: true }),
        after: () => project.destroy(),
      },
      referenceName: '`curl`, `zstd`, `openssl`, `virsh`',
      reference: {
        command: ['sh', '-ec', script],
        env: lab.env,
        cwd: project.directory,
        after: () => virsh(lab, 'vol-delete disk default'),
      },
      targetMiB: 200,
      rounds: 1,
    })
    .finally(() => server.stop());
}
