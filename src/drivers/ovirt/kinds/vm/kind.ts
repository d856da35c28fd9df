import { defineKind } from '../../../../sdk/index.ts';
import { machineCapabilities } from '../../../../toolkit/machine/capabilities.ts';
import { deriveGuest } from '../../../../toolkit/machine/plan.ts';
import { byId, listed, outlastLock, outlastRemoval, unlocked } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import { unlessMissing } from '../../api/faults.ts';
import { withMark } from '../shared/marks.ts';
import { clustersOf, matching } from '../shared/names.ts';
import { adoption } from './adoption.ts';
import { check } from './checks/check.ts';
import { claimsOf, release } from './claims.ts';
import type { VmNotes } from './contexts.ts';
import { create } from './create.ts';
import { deleteVm } from './delete.ts';
import { expand } from './expand.ts';
import { extrasOf } from './extras.ts';
import { UNDELIVERED } from './keep-data/reseed.ts';
import { openMachine } from './machine.ts';
import { editVm } from './next-run.ts';
import { readVm } from './read.ts';
import { rules } from './rules.ts';
import { schema, type VmSpec } from './schema.ts';
import { unfinishedRevert } from './undo/revert.ts';
import { snapshots } from './undo/snapshots.ts';
import { trash } from './undo/trash.ts';
import { detach, update } from './update.ts';

export const vm = defineKind<OvirtClient, VmSpec, VmNotes>({
  meta: {
    name: 'ovirt.vm',
    description: 'A virtual machine.',
    schema,
    attributes: {
      ip: 'The first of ips.',
      ips: 'An address for each interface that has one, in their order, as the guest agent reports it.',
      macs: 'The MAC of each interface.',
      restart_pending: 'Whether settings are waiting for its next run.',
    },
    rules,
    removal: 'data-loss',
  },

  plan: { expand, derive: deriveGuest, claims: claimsOf },

  read: {
    check,
    extras: extrasOf,

    async observe(host, object) {
      const id = object.id ?? object.mark.token;
      // The engine locks a VM for a moment before it drops it, and during a revert. Any longer lock is another task's.
      const { reverting } = object.notes;
      const entity = await (object.deleting || reverting ? outlastLock(host, `/vms/${id}`) : byId(host, '/vms', id));
      const seen = entity && (await unlessMissing(readVm(host, entity, object)));
      if (!seen) await outlastRemoval(host, object.notes.inherited);
      if (seen && reverting) return { ...seen, unfinished: await unfinishedRevert(host, entity) };
      return seen?.values.running && object.notes.reseeding ? { ...seen, unfinished: UNDELIVERED } : seen;
    },

    async search(host, text, { cluster }) {
      const clusters = await clustersOf(host);
      const homeOf = (name: unknown) =>
        typeof name === 'string' ? matching(clusters, name)[0]?.link('data_center') : undefined;
      const home = homeOf(cluster);
      const near = matching(await listed(host, '/vms'), text).filter(
        (one) => !home || homeOf(one.link('cluster')) === home,
      );
      return (await Promise.all(near.map((one) => unlessMissing(readVm(host, one))))).filter(
        (one) => one !== undefined,
      );
    },
  },

  write: {
    create,
    update,
    detach,
    release,
    delete: deleteVm,

    async rewriteMark(context) {
      const entity = await unlocked(context, `/vms/${context.id}`);
      if (!entity) return;
      const comment = withMark(entity.text('comment'), context.object.mark, context.id);
      await context.step('mark', () => editVm(context, entity, { comment }));
    },
  },

  ...machineCapabilities<OvirtClient, VmSpec, VmNotes>({ open: openMachine }),

  adoption,
  trash,
  snapshots,
});
