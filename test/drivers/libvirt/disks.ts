/** What the tests of disk chains share. Data is written and read with qemu-io, through the whole chain. */
import { onTestFinished } from 'vitest';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { newProject } from '../../support/lab.ts';

export const FOLDER = '/var/lib/libvirt/images/default';
export const store = { kind: 'libvirt.pool', name: 'default' };
export const volume = (name, fields = {}) => ({ kind: 'libvirt.volume', name, size: '16MiB', ...fields });
export const machine = (fields) => ({
  kind: 'libvirt.domain',
  name: 'vm',
  memory: '32MiB',
  running: false,
  shutdown_timeout: '100ms',
  ...fields,
});

export function disksIn(lab) {
  const fileOf = async (target, domain = 'vm') =>
    new RegExp(`${target} +(\\S+)`).exec(await virsh(lab, 'domblklist', domain))?.[1];
  const info = async (path) => JSON.parse(await inLab(lab, 'qemu-img', 'info', '-U', '--output=json', path));
  return {
    fileOf,
    info,
    mebibytes: async (path) => (await info(path))['virtual-size'] / 2 ** 20,
    write: (path, byte) => inLab(lab, 'qemu-io', '-c', `write -P ${byte} 1M 4k`, path),
    read: async (path) => {
      const dump = await inLab(lab, 'qemu-io', '-r', '-U', '-c', 'read -v 1M 16', path);
      return Number.parseInt(/: +(\w\w) /.exec(dump)[1], 16);
    },
    /** Applies the resources with a pool. A test that fails leaves the lab empty for the next. */
    async create(resources) {
      const project = newProject(lab.env).write({ resources: { store, ...resources } });
      onTestFinished(async () => {
        if ((await inventory(lab)).length === 0) return;
        for (const name of (await virsh(lab, 'list --all --name')).split('\n').filter(Boolean))
          await virsh(
            lab,
            `destroy ${name}; undefine ${name} --snapshots-metadata --checkpoints-metadata --managed-save --nvram`,
          );
        await virsh(lab, 'pool-destroy default; pool-undefine default').catch(() => {});
        await inLab(lab, 'rm', '-rf', FOLDER);
      });
      await project.apply();
      return Object.assign(project, {
        edit: (edited) => project.write({ resources: { store, ...edited } }),
        /** What a command that must fail says. */
        async refusal(...args) {
          const { status, stderr } = await project.run(...args);
          return status === 1 ? stderr : `exited with ${status}`;
        },
      });
    },
  };
}
