import { forgetReplacedHostKey } from '../../../../toolkit/machine/access/known-host.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { serialise } from '../../../../util/xml.ts';
import type { DomainHandle } from '../../api/rpc/procedures.ts';
import { drop, findOrAdd, type Touched, touchedBy } from '../shared/xml/edit.ts';
import type { DomainUpdateContext } from './contexts.ts';
import { finishCreate, setAutostart } from './create.ts';
import { changeLive } from './hotplug.ts';
import { bootingPowerOf } from './machine.ts';
import { finishRename, rename } from './move/rename.ts';
import { UNDEFINED } from './observe.ts';
import { reserve, withMacs } from './reservations.ts';
import { thawIfFrozen } from './snapshots/freeze.ts';
import { outdatedByRevert } from './snapshots/reverted.ts';
import { resumeIfSaved } from './storage/saved-memory.ts';
import { restore } from './trash/capability.ts';
import { isParked } from './trash/parking.ts';
import { define, handleOf, readDefinition, readLive } from './xml/definition.ts';
import { labelDevices, managed, targetOf } from './xml/identity.ts';
import { interfacesIn } from './xml/interfaces.ts';
import { pluggedByHand } from './xml/pluggable.ts';
import { defineNew, writeSpec } from './xml/write.ts';

/** A change to only these fields needs no new definition. */
const NOT_IN_DEFINITION = [
  'name',
  'running',
  'autostart',
  'shutdown_timeout',
  'force_off',
  'wait_for',
  'provision',
  'uploads',
  'seed_pool',
  'cloud_init',
];

async function redefine(context: DomainUpdateContext, domain: DomainHandle, cold: boolean, touched: Touched) {
  const { spec } = context;
  const before = await readDefinition(context, domain);
  const stored = serialise(before);
  for (const former of [...context.formerSpecs, spec]) labelDevices(before, former, context.object.mark);
  const live = cold ? undefined : await readLive(context, domain);
  if (live) labelDevices(live, { disks: spec.disks });
  const plugged = live ? managed(live, 'disk', 'own', 'vol') : [];
  const targets = {
    ...context.object.notes.targets,
    ...Object.fromEntries(plugged.map(({ name, device }) => [name, targetOf(device)])),
  };
  const after = structuredClone(before);
  // A new disk must not get the target of one that was attached to the running domain only.
  const transient = live ? pluggedByHand(before, live) : [];
  findOrAdd(after, 'devices').children.push(...transient);
  await writeSpec(context, after, { touched, cold, targets });
  drop(findOrAdd(after, 'devices'), (device) => transient.includes(device));
  if (touched('interfaces')) await reserve(context, withMacs(spec, interfacesIn(after)));
  // Change the running domain first. If the guest refuses, the stored definition still shows the change as due.
  if (!cold) await changeLive(context, domain, { before, after, touched });
  if (serialise(after) === stored) return;
  await context.step('redefine', () => define(context, after));
}

export async function update(context: DomainUpdateContext): Promise<void> {
  const { spec, seen, changes } = context;
  const domain = handleOf(context);
  if (seen.values.running === UNDEFINED) {
    await context.step('define', () => defineNew(context, domain.uuid));
    return finishCreate(context, domain);
  }
  // The state may be older than the move to the trash.
  if (seen.unfinished && isParked(await readDefinition(context, domain))) await restore(context);
  await thawIfFrozen(context, domain);
  const outdated = context.object.notes.reverted
    ? outdatedByRevert(await readDefinition(context, domain), context.object)
    : [];
  const edits = [...changes, ...outdated.map((path) => ({ path }))];
  const needsRestart =
    outdated.length > 0 || changes.some(({ effect, path }) => effect === 'restart' && path[0] !== 'running');
  const power = new PowerPolicy(context, bootingPowerOf(context, domain), spec);
  if (needsRestart || context.restartDue) await resumeIfSaved(context, domain, power);
  const cycle = await power.cycleFor(seen, () => (needsRestart ? 'restart' : 'none'));
  const { cold } = cycle;
  if (edits.some(({ path }) => !NOT_IN_DEFINITION.includes(String(path[0]))))
    await redefine(context, domain, cold, touchedBy(edits));
  if (spec.autostart !== seen.values.autostart) await setAutostart(context, domain, spec.autostart);
  await cycle.stop();
  if (context.changed('name')) await rename(context, domain, spec.name);
  else if (context.object.notes.renamedNvram) await finishRename(context, domain);
  if (context.changed('cloud_init')) await forgetReplacedHostKey(context, spec);
  await cycle.start();
  // After a shutdown, live changes may be tried again. Detached disks are back, so their targets can be forgotten.
  const { refusedLive, changedLive, targets, reverted } = context.object.notes;
  if ((cold && refusedLive) || changedLive || targets || reverted)
    await context.note({
      refusedLive: cold ? undefined : refusedLive,
      changedLive: undefined,
      targets: undefined,
      reverted: undefined,
      revived: undefined,
    });
}
