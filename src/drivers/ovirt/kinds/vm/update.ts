import type { Impact, Reference } from '../../../../sdk/index.ts';
import type { RestartNeed } from '../../../../toolkit/machine/power/policy.ts';
import { hasId, refersTo } from '../../../../toolkit/matching.ts';
import { change, sound } from '../../api/calls.ts';
import type { Entity } from '../../api/entity.ts';
import { clusterNamed, instanceTypeNamed } from '../shared/names.ts';
import type { VmDetachContext, VmUpdateContext } from './contexts.ts';
import { setCdrom } from './devices/cdrom.ts';
import { attachmentsOf, detachDisk, detachesLive, growRoot, syncDisks } from './devices/disks.ts';
import { removeConsoles } from './devices/graphics.ts';
import { syncGroups, syncTags } from './devices/memberships.ts';
import { disconnect, nicsOf, syncNics } from './devices/nics.ts';
import { reattachDisks } from './devices/reattach.ts';
import { nicsAddedByHand } from './extras.ts';
import { noteBooted } from './first-boot.ts';
import { moveInherited, renameInherited } from './keep-data/inherited-disks.ts';
import { place } from './keep-data/placement.ts';
import { reseed, SEED_FIELDS } from './keep-data/reseed.ts';
import { configOf, hasPendingSettings, pendingDevices, restorePendingSettings } from './next-run.ts';
import { isRunning, powerPolicyFor, untilAwake, untilSteady } from './power.ts';
import { cpuCount, FROM_INSTANCE_TYPE, HARDWARE, SETTINGS, settingsFor } from './settings.ts';
import { finishRevert } from './undo/revert.ts';

function hasEffect({ changes }: VmUpdateContext, effect: Impact, fields: readonly string[]): boolean {
  return changes.some((one) => one.effect === effect && fields.includes(String(one.path[0])));
}

/** An instance type that the manifest does not name would overwrite the edit, so the VM must leave it. */
function leavesInstanceType({ spec, changes, changed }: VmUpdateContext, vm: Entity): boolean {
  const isOverwritten = changes.some(({ path }) => FROM_INSTANCE_TYPE.some((one) => String(one) === String(path)));
  return !spec.instance_type && !!vm.link('instance_type') && (isOverwritten || changed('instance_type'));
}

/** Writes the settings. This comes before any shutdown, so that a refused change leaves the VM running. */
async function configure(context: VmUpdateContext): Promise<void> {
  const { id, spec } = context;
  const vm = await untilSteady(context, id);
  const typeName = context.changed('instance_type') && spec.instance_type;
  const type = typeName ? await instanceTypeNamed(context, typeName) : undefined;
  // The engine takes the memory from the type, but does not raise the maximum to fit it.
  const sized = { ...spec, memory: type?.number('memory') ?? spec.memory };
  const body = {
    vm: {
      ...(await pendingDevices(context, vm)),
      ...settingsFor(context, sized, context.formerSpecs, await configOf(context, vm)),
      instance_type: leavesInstanceType(context, vm) ? {} : type && { id: type.id },
    },
  };
  const write = (nextRun: boolean) => change(context, 'PUT', `/vms/${id}?next_run=${nextRun}`, body);
  const hot =
    isRunning(vm) &&
    !(await hasPendingSettings(context, vm)) &&
    hasEffect(context, 'live', HARDWARE) &&
    !hasEffect(context, 'restart', HARDWARE);
  await write(vm.status !== 'down' && !hot);
  if (!hot) return;
  // The engine reports success even if a hot-plug fails, so read the result back.
  const after = await untilSteady(context, id);
  if (
    (spec.memory ?? after.number('memory')) === after.number('memory') &&
    (spec.vcpus ?? cpuCount(after)) === cpuCount(after)
  )
    return;
  await write(true);
  context.notice(`${spec.name} did not take all its new CPUs and memory while running. It will at its next run.`);
}

const becomesHeadless = ({ spec, changed }: VmUpdateContext) => changed('graphics') && spec.graphics === 'none';

async function restartNeed(context: VmUpdateContext, vm: Entity): Promise<RestartNeed> {
  const losesTpm = context.spec.tpm === false && hasEffect(context, 'data-loss', ['tpm']);
  if (hasEffect(context, 'restart', ['disks']) || becomesHeadless(context) || losesTpm) return 'shutdown';
  if (context.object.notes.reseeding) return 'restart';
  const isDue = hasEffect(context, 'restart', [...HARDWARE, 'restart_policy']);
  return isDue && (await hasPendingSettings(context, vm)) ? 'deferrable' : 'none';
}

export async function update(context: VmUpdateContext): Promise<void> {
  const { id, spec, changed, formerSpecs } = context;
  await finishRevert(context);
  await restorePendingSettings(context, id);
  // The CD comes before the settings, since its change drops those that wait.
  if (changed('cdrom')) await setCdrom(context, id, spec.cdrom);
  if (changed(...SETTINGS)) await context.step('configure', () => configure(context));
  if (changed(...SEED_FIELDS)) await reseed(context);
  const vm = await sound(context, `/vms/${id}`, 'the VM');
  if (changed('name') && context.object.keepsData && vm.status !== 'suspended') await renameInherited(context, vm);
  // A move can take hours, so it comes before any shutdown.
  if (changed('storage_domain')) await moveInherited(context, vm);
  const cycle = await powerPolicyFor(context, id, spec).cycleFor(context.seen, () => restartNeed(context, vm));
  if (cycle.stops) await untilAwake(context, id);
  await cycle.stop();

  if (changed('affinity_groups'))
    await syncGroups(
      context,
      vm,
      spec.affinity_groups,
      formerSpecs.flatMap(({ affinity_groups }) => affinity_groups),
    );
  if (changed('placement')) await place(context);
  await reattachDisks(context);
  if (changed('root_size') && spec.root_size !== undefined) await growRoot(context, id, spec.root_size);
  if (changed('disks'))
    await syncDisks(
      context,
      id,
      spec.disks,
      formerSpecs.flatMap(({ disks }) => disks),
    );
  if (becomesHeadless(context)) await removeConsoles(context, id);
  if (changed('interfaces')) {
    const former = formerSpecs.flatMap(({ interfaces }) => interfaces ?? []);
    const addedByHand = await nicsAddedByHand(context, vm, formerSpecs);
    await syncNics(context, id, await clusterNamed(context, spec.cluster), spec.interfaces ?? [], former, addedByHand);
  }
  if (changed('tags'))
    await syncTags(
      context,
      vm,
      spec.tags,
      formerSpecs.flatMap(({ tags }) => tags),
    );
  if (!(await cycle.start())) return;
  await noteBooted(context);
  // A VM that is only resumed reads no first-boot data.
  if (context.object.notes.reseeding && (cycle.stops || vm.status === 'down'))
    await context.note({ reseeding: undefined });
}

/** Tags and affinity groups can be deleted with their members in them, so they need nothing here. */
export async function detach(context: VmDetachContext, targets: readonly Reference[]): Promise<void> {
  const { id, spec, formerSpecs } = context;
  const isTarget = (reference: Reference | undefined) => hasId(targets, reference?.$to);
  for (const attachment of await attachmentsOf(context, id)) {
    if (!targets.some((target) => refersTo(target, attachment.disk))) continue;
    if (!detachesLive(attachment)) {
      await untilAwake(context, id);
      await powerPolicyFor(context, id, spec).shutDown();
    }
    await detachDisk(context, id, attachment);
  }
  if (formerSpecs.some(({ cdrom }) => isTarget(cdrom))) await setCdrom(context, id, undefined);
  for (const nic of await nicsOf(context, id)) {
    if (isTarget(nic.profile) || isTarget(nic.network)) await disconnect(context, id, nic);
  }
}
