/** What the tests of moves and captures of volumes share. Everything is checked with virsh, qemu-img and qemu-io. */
import { statSync } from 'node:fs';
import { expect, onTestFinished } from 'vitest';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { IMAGES, inventory, outside, virsh, virshLines } from '../../../fixtures/labs/libvirt/witness.ts';
import { newProject } from '../../support/lab.ts';

export const KEEP = { lifecycle: { keep_data: true } };
export const pool = (name, fields = {}) => ({ kind: 'libvirt.pool', name, ...fields });
export const pathIn = (poolName, name) => `${IMAGES}/${poolName}/${name}`;
export const allocationOf = (lab, path) => statSync(outside(lab, path)).blocks * 512;

/** The files of a lab, without their tokens. */
export const filesIn = async (lab) => (await inventory(lab)).flatMap((line) => /^file (.*)/.exec(line)?.[1] ?? []);

/** Fails unless the image shows this byte at this mebibyte. */
export const expectByte = (lab, path, byte, at = 1, format = 'qcow2') =>
  inLab(lab, 'qemu-io', '-r', '-U', '-f', format, '-c', `read -P ${byte} ${at}M 4k`, path);

export const writeByte = (lab, path, byte, at = 1, format = 'qcow2') =>
  inLab(lab, 'qemu-io', '-f', format, '-c', `write -P ${byte} ${at}M 4k`, path);

/** As the guest of a running domain would. */
export const writeAsGuest = (lab, byte, at = 1, device = 'ua-own-root') =>
  virsh(
    lab,
    'qemu-monitor-command',
    'vm',
    '--hmp',
    `qemu-io -d /machine/peripheral/${device}/virtio-backend "write -P ${byte} ${at}M 4k"`,
  ).then(() =>
    virsh(lab, 'qemu-monitor-command', 'vm', '--hmp', `qemu-io -d /machine/peripheral/${device}/virtio-backend flush`),
  );

export async function emptyLab(lab) {
  for (const name of await virshLines(lab, 'list --all --name'))
    await virsh(lab, `destroy ${name}; undefine ${name} --snapshots-metadata --checkpoints-metadata --managed-save`);
  for (const name of await virshLines(lab, 'pool-list --all --name'))
    await virsh(lab, `pool-destroy ${name}; pool-undefine ${name}`);
  await inLab(lab, 'sh', '-c', `rm -rf ${IMAGES}/*`);
}

/** `declare` writes the resources, with `top` as the rest of the manifest. The labs are emptied afterwards. */
export function movesProject(labs, top = {}) {
  const project = newProject(labs[0].env);
  onTestFinished(() => Promise.all(labs.map(emptyLab)).then(() => {}));
  return Object.assign(project, {
    declare: (resources, more = {}) => project.write({ ...top, ...more, resources }),
    async settle(...args) {
      const said = await project.apply('--deny', 'data-loss', ...args);
      expect(await project.plan()).toEqual([]);
      return said;
    },
    async refusal(...args) {
      const { status, stderr } = await project.run(...args);
      return status === 1 ? stderr.replace(/\s+/g, ' ') : `exited with ${status}`;
    },
  });
}
