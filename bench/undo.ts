import { join } from 'node:path';
import { tinyGuest } from '../fixtures/guests/tiny.ts';
import type { RunningLab } from '../fixtures/labs/labs.ts';
import { virsh } from '../fixtures/labs/libvirt/witness.ts';
import { run } from '../fixtures/process.ts';
import type { Project } from '../fixtures/project.ts';
import { type Bench, type Contender, vmctl } from './measure.ts';

const UNDO = { undo: { keep: '7d' } };

const emptyTrash = (project: Project) => project.ok('trash', 'empty', '--auto-approve');

function replacing(project: Project): Contender {
  return { ...vmctl(project, 'apply', '--auto-approve', '--replace', 'vm'), after: () => emptyTrash(project) };
}

async function compareReplacements(bench: Bench, lab: RunningLab, what: string, resources: (name: string) => object) {
  const [on, off] = [
    bench.project(lab.env).write({ ...UNDO, resources: resources('on') }),
    bench.project(lab.env).write({ resources: resources('off') }),
  ];
  for (const project of [on, off]) await project.apply();
  await bench.compare({
    ...{ work: `Replace ${what}, with \`undo\``, vmctl: replacing(on) },
    ...{ referenceName: 'without', reference: replacing(off), target: 1.2, rounds: 5 },
  });
  for (const project of [on, off]) await project.destroy();
  await emptyTrash(on);
}

export async function undo(bench: Bench): Promise<void> {
  const lab = await bench.lab('libvirt');
  await virsh(lab, 'pool-define-as default dir --target /var/lib/libvirt/images; pool-start default');
  const domain = (name: string, fields: object) => ({ kind: 'libvirt.domain', name, memory: '128MiB', ...fields });
  const source = await tinyGuest();
  await compareReplacements(bench, lab, 'a libvirt guest, until its lease', (name) => ({
    base: { kind: 'libvirt.volume', name: `${name}.qcow2`, source },
    net: { kind: 'libvirt.network', name, addresses: [`10.4${name.length}.0.0/24`] },
    vm: domain(name, { disks: [{ base: '${{ base }}' }], interfaces: [{ network: '${{ net }}' }], wait_for: 'ip' }),
  }));
  await compareReplacements(bench, lab, 'a stopped libvirt domain', (name) => ({
    vm: domain(name, { running: false, disks: [{ size: '1GiB' }] }),
  }));

  // The raw file is allocated in full, so that a copy could not skip it.
  const undoing = async (name: string, size: string, fill: readonly string[]): Promise<Contender> => {
    const vm = domain(name, { running: false, disks: [{ size, format: 'raw' }] });
    const project = bench.project(lab.env).write({ ...UNDO, resources: { vm } });
    await project.apply();
    const { id } = JSON.parse(await project.ok('state', 'show', 'vm.disks["root"]', '--json'));
    const file = id.replace('/var/lib/libvirt', join(lab.directory, 'lib'));
    await run('qemu-io', ['-f', 'raw', ...fill.flatMap((range) => ['-c', `write -P 7 ${range}`]), file]);
    return {
      ...vmctl(project, 'undo', '--auto-approve'),
      before: () => project.apply('--replace', 'vm'),
      after: () => emptyTrash(project),
    };
  };
  await bench.compare({
    ...{
      work: 'Undo the replacement of a domain with a full 10 GiB disk',
      vmctl: await undoing(
        'large',
        '10GiB',
        Array.from({ length: 40 }, (_, at) => `${at * 256}M 256M`),
      ),
    },
    ...{ referenceName: 'with 8 MiB', reference: await undoing('small', '8MiB', ['0 8M']), target: 1.1, rounds: 9 },
  });

  await compareReplacements(bench, await bench.lab('lxd'), 'an LXD container, until its lease', (name) => ({
    vm: { kind: 'lxd.instance', name, image: 'busybox', wait_for: 'ip' },
  }));
}
