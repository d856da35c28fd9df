import { providersOf } from '../fixtures/labs/libvirt/pair.ts';
import { IMAGES, outside, virsh } from '../fixtures/labs/libvirt/witness.ts';
import { run } from '../fixtures/process.ts';
import { type Bench, vmctl } from './measure.ts';

const DATA_GIB = 4;

/** A stopped domain whose disk is full of noise, so that neither side can skip anything. */
export async function move(bench: Bench): Promise<void> {
  const [a, b] = [await bench.lab('libvirt'), await bench.lab('libvirt')];
  for (const lab of [a, b]) await virsh(lab, `pool-define-as default dir --target ${IMAGES}; pool-start default`);
  const project = bench.project(a.env);
  const disks = [{ size: `${DATA_GIB}GiB`, format: 'raw' }];
  const vm = { kind: 'libvirt.domain', name: 'vm', memory: '128MiB', running: false, disks };
  const on = (provider: string) =>
    project.write({
      providers: providersOf(a, b),
      resources: { vm: { ...vm, provider, lifecycle: { keep_data: true } } },
    });
  const diskOnA = async () => /\/\S+/.exec(await virsh(a, 'domblklist vm'))?.[0] ?? '';
  await on('a').apply();
  await run('sh', ['-ec', `head -c ${DATA_GIB}G /dev/urandom >"$0"`, outside(a, await diskOnA())]);

  const pipe = `virsh -q -c "$A" vol-download "$(virsh -q -c "$A" vol-list default | awk '{ print $2 }')" /dev/stdout |
    virsh -q -c "$B" vol-upload --pool default copy /dev/stdin`;
  await bench.compare({
    work: `Move a stopped domain with ${DATA_GIB} GiB of data to another host`,
    vmctl: {
      ...vmctl(project, 'apply', '--auto-approve'),
      before: () => run('sync', []).then(() => on('b')),
      after: () => on('a').apply(),
    },
    referenceName: '`virsh vol-download \\| virsh vol-upload`',
    reference: {
      command: ['bash', '-o', 'pipefail', '-ec', pipe],
      env: { A: a.env.LIBVIRT_DEFAULT_URI, B: b.env.LIBVIRT_DEFAULT_URI },
      before: () => run('sync', []).then(() => virsh(b, 'vol-create-as default copy 0')),
      after: () => virsh(b, 'vol-delete copy default'),
    },
    target: 1.2,
    targetMiB: 200,
    rounds: 3,
  });
}
