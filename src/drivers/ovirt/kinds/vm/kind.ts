import { claim, defineKind } from '../../../../sdk/index.ts';
import { machineCapabilities } from '../../../../toolkit/machine/capabilities.ts';
import { deriveGuest } from '../../../../toolkit/machine/plan.ts';
import { refersTo } from '../../../../toolkit/matching.ts';
import { byId, change, listed, outlastRemoval, removeWithDisks, unlocked } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import { unlessMissing } from '../../api/faults.ts';
import { withMark } from '../shared/marks.ts';
import { clustersOf, matching } from '../shared/names.ts';
import { adoption } from './adoption.ts';
import { check } from './check.ts';
import type { VmNotes } from './contexts.ts';
import { create } from './create.ts';
import { attachmentsOf, detachDisk, inheritedIn } from './disks.ts';
import { expand } from './expand.ts';
import { openMachine } from './machine.ts';
import { isRunning, powerPolicyFor } from './power.ts';
import { readVm } from './read.ts';
import { rules } from './rules.ts';
import { schema, type VmSpec } from './schema.ts';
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

  plan: { expand, derive: deriveGuest, claims: ({ name }) => [claim('VM name', 'name', name)] },

  read: {
    check,

    async observe(host, object) {
      const entity = await byId(host, '/vms', object.id ?? object.mark.token);
      const seen = entity && (await unlessMissing(readVm(host, entity, object)));
      if (!seen) await outlastRemoval(host, object.notes.inherited);
      return seen;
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

    async rewriteMark(context) {
      const path = `/vms/${context.id}`;
      const entity = await unlocked(context, path);
      if (!entity) return;
      const comment = withMark(entity.text('comment'), context.object.mark, context.id);
      // Without next_run, an update of a running VM would drop the settings that wait for its next run.
      await context.step('mark', () =>
        change(context, 'PUT', `${path}?next_run=${isRunning(entity)}`, { vm: { comment } }),
      );
    },

    /**
     * The engine deletes every attached disk with the VM, and refuses `detach_only` for a thin VM. So all disks but the
     * template's are detached first.
     */
    async delete(context) {
      const { object } = context;
      const id = object.id ?? object.mark.token;
      const path = `/vms/${id}`;
      if (!(await unlocked(context, path))) return;
      const all = await attachmentsOf(context, id);
      const inherited = inheritedIn(all, object);
      const others = all.filter((one) => !inherited.includes(one));
      const entryFor = ({ disk }: (typeof all)[number]) =>
        object.spec.disks.find((entry) => refersTo(entry.disk, disk));
      const disksOutliveIt = others.some((one) => !entryFor(one)?.owned);
      await powerPolicyFor(context, id, object.spec).stopForDelete({ disksOutliveIt });
      for (const attachment of others) {
        await detachDisk(context, id, attachment);
        const { name, id: diskId } = attachment.disk;
        if (!entryFor(attachment))
          context.notice(`The disk ${name} (${diskId}) is not ${object.spec.name}'s own, so it was kept.`);
      }
      await context.step('delete', () => removeWithDisks(context, path));
    },
  },

  ...machineCapabilities<OvirtClient, VmSpec, VmNotes>({ open: openMachine }),

  adoption,
});
