/** A pool that holds a kept volume stays as it is, and gets a sidecar. */
import type { TrashCapability } from '../../../../sdk/index.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { keptOnHost, noteLabel, removeSidecar, type SidecarNotes, writeSidecar } from '../volume/trash/sidecar.ts';
import { isActive } from './operations.ts';
import type { PoolSpec } from './schema.ts';

export const trash: TrashCapability<LibvirtClient, PoolSpec, SidecarNotes> = {
  onlyIfNeeded: true,
  name: 'held',
  async keep(context) {
    const pool = { name: context.spec.name, uuid: context.id };
    if (!(await isActive(context, pool))) return;
    await noteLabel(context, pool.name, context.until);
    await writeSidecar(context, pool, 'libvirt.pool');
  },
  async restore(context) {
    await removeSidecar(context, { name: context.spec.name, uuid: context.id });
    await context.note({ label: undefined });
  },
  find: async (host) => (await keptOnHost(host)).filter(({ kind }) => kind === 'libvirt.pool'),
};
