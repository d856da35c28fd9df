import { type KeptObject, referenceTo, type TrashCapability } from '../../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { needsOf, trashName } from '../../../../../toolkit/trash.ts';
import { byId, type Host, sound } from '../../../api/calls.ts';
import type { OvirtClient } from '../../../api/client.ts';
import { type Entity, NIL } from '../../../api/entity.ts';
import { unlessMissing } from '../../../api/faults.ts';
import { inlineName, keptDisk } from '../../disk/trash.ts';
import { markOn, withMark } from '../../shared/marks.ts';
import { protectionOf, throwIfRefused } from '../../shared/protection.ts';
import { bytesOf, keptAs, keptIn, withLabel } from '../../shared/trash.ts';
import { fromTemplate } from '../adoption.ts';
import type { FormerLinks, VmNotes } from '../contexts.ts';
import { attachmentsOf, detachDisk, entryFor, inheritedIn, notDeletedWith } from '../devices/disks.ts';
import { nicsOf } from '../devices/nics.ts';
import { detachForNow, reattachDisks } from '../devices/reattach.ts';
import { templateIdOf } from '../extras.ts';
import { noteBooted } from '../first-boot.ts';
import { editVm } from '../next-run.ts';
import { isRunning, powerOf, untilAwake, untilSteady } from '../power.ts';
import { readVm } from '../read.ts';
import type { VmSpec } from '../schema.ts';
import { runsStateless, snapshotsByDisk, untilAtRest } from '../snapshots.ts';
import { releaseLinks, restoreLinks } from './links.ts';
import { finishRevert } from './revert.ts';

async function caveatOf(host: Host, vm: Entity): Promise<string | undefined> {
  if (vm.status === 'down') return undefined;
  if (await runsStateless(host, vm.id))
    return 'it runs stateless, so all that it has written since its start is dropped';
  return vm.status === 'suspended' ? 'its saved memory is dropped' : undefined;
}

/** The notes are lost with the state. An interface from the template can still get the template's profile. */
async function inheritedLinks(host: Host, vm: Entity): Promise<FormerLinks> {
  const sources = (await unlessMissing(nicsOf(host, templateIdOf(vm), 'templates'))) ?? [];
  const nics = (await nicsOf(host, vm.id)).flatMap((nic) => {
    const { profile, network } = sources.find(({ name }) => name === nic.name) ?? {};
    return profile ? [{ ...nic, profile, network }] : [];
  });
  return { nics, tags: [], groups: [] };
}

/** Returns the VM, and those of its inline disks that have no label yet. The disk kind finds the others. */
async function keptVm(host: Host, kept: NonNullable<ReturnType<typeof keptAs>>): Promise<KeptObject[]> {
  const { id, entity, mark, name, until } = kept;
  const [seen, all] = await Promise.all([readVm(host, entity), attachmentsOf(host, id)]);
  const parts = all.flatMap(({ disk, wiring }) => {
    const itsMark = markOn(disk, 'description');
    const name = inlineName(itsMark, mark);
    return itsMark && name ? [{ disk, wiring, name, mark: itsMark }] : [];
  });
  const disks = parts.map(({ disk, wiring, name, mark: { address } }) => ({
    ...{ ...wiring, name, owned: true },
    disk: { $to: disk.id, address },
  }));
  const inherited = fromTemplate(seen, all).map(({ disk }) => disk);
  const vm = {
    ...{ id, mark, until, bytes: bytesOf(inherited) },
    spec: { name, cluster: seen.values.cluster ?? '', disks, tags: [], affinity_groups: [] },
    notes: { inherited: inherited.map((disk) => disk.id), links: await inheritedLinks(host, entity) },
    needs: [
      ...needsOf('ovirt.template', seen.values.template),
      ...needsOf('ovirt.disk', ...disks.map(({ disk }) => disk)),
    ],
  };
  const unlabelled = parts
    .filter(({ disk }) => !keptAs(disk, 'description'))
    .map((part) => keptDisk(host, part.disk, { mark: part.mark, name: part.disk.name, until, owner: mark.address }));
  return [vm, ...(await Promise.all(unlabelled))];
}

export const trash: TrashCapability<OvirtClient, VmSpec, VmNotes> = {
  async assess(host, object) {
    const vm = await byId(host, '/vms', object.id);
    if (!vm) return {};
    return {
      needs: needsOf('ovirt.template', object.spec.template, referenceTo(vm.link('template') ?? NIL)),
      bytes: bytesOf(inheritedIn(await attachmentsOf(host, vm.id), object).map(({ disk }) => disk)),
      caveat: await caveatOf(host, vm),
    };
  },

  async keep(context) {
    const { id, spec, object } = context;
    const before = await sound(context, `/vms/${id}`, 'the VM');
    throwIfRefused(protectionOf(before));
    if (isRunning(before)) await noteBooted(context);
    await untilAwake(context, id);
    const policy = new PowerPolicy(context, powerOf(context, id), spec);
    await policy.stopForDelete({ disksOutliveIt: before.status !== 'suspended' });
    await finishRevert(context);
    const vm = await untilAtRest(context, id);

    // A disk in a snapshot cannot be detached, and the plan has made sure that it goes too.
    const snapshots = await snapshotsByDisk(context, id);
    for (const attachment of notDeletedWith(await attachmentsOf(context, id), object)) {
      const entry = entryFor(object, attachment.disk);
      if (entry?.owned || snapshots.has(attachment.disk.id)) continue;
      await (entry ? detachDisk : detachForNow)(context, id, attachment);
    }
    await releaseLinks(context, vm);
    const fields = {
      name: trashName(spec.name, object.mark),
      comment: withLabel(vm.text('comment'), context),
      high_availability: { enabled: false },
    };
    await context.step('label', () => editVm(context, vm, fields));
  },

  async restore(context) {
    const { id, spec, object } = context;
    const vm = await untilSteady(context, id);
    const fields = {
      name: spec.name,
      comment: withMark(vm.text('comment'), object.mark, id),
      high_availability: object.notes.links?.highlyAvailable ? { enabled: true } : undefined,
    };
    await context.step('remove label', () => editVm(context, vm, fields));
    await restoreLinks(context, vm);
    await reattachDisks(context);
  },

  find: async (host) => (await Promise.all((await keptIn(host, '/vms')).map((one) => keptVm(host, one)))).flat(),
};
