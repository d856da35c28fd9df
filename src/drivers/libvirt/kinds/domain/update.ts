import type { Reference } from '../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { attributeAt, find, serialise, textAt } from '../../../../util/xml.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import { drop, touchedBy } from '../../api/xml/edit.ts';
import type { DomainContext, DomainStepContext, DomainUpdateContext, DomainWriteContext } from './contexts.ts';
import { changeLive, changeMedium, liveStep, unplug } from './hotplug.ts';
import { hotplugOf, UNDEFINED } from './observe.ts';
import { isActive, powerOf, stallOf } from './power.ts';
import { reservationsOf, reserve, withMacs } from './reservations.ts';
import { canUnplug } from './rules.ts';
import type { Disk, DomainSpec } from './schema.ts';
import { define, defineAfresh, readDefinition, writeSpec } from './xml/definition.ts';
import { eject } from './xml/drives.ts';
import { chainOf, isSourceOf, ours, recognise, targetOf } from './xml/identity.ts';
import { interfacesIn } from './xml/interfaces.ts';

/** Fields that are not in the definition. */
const OUTSIDE = [
  'running',
  'autostart',
  'shutdown_timeout',
  'force_off',
  'wait_for',
  'provision',
  'uploads',
  'seed_pool',
];

export function handleOf({ spec, id }: { spec: DomainSpec; id: string }): DomainHandle {
  return { name: spec.name, uuid: id, id: -1 };
}

function setAutostart(context: DomainStepContext, domain: DomainHandle, on: boolean) {
  return context.step('autostart', () => context.client.call(domains.setAutostart, { domain, on: Number(on) }));
}

/** What follows the first definition of a domain. */
export async function bringUp(context: DomainWriteContext, domain: DomainHandle): Promise<void> {
  const { spec } = context;
  if (spec.interfaces.some(({ ip }) => ip) || reservationsOf(context.object).length > 0)
    await reserve(context, withMacs(spec, interfacesIn(await readDefinition(context, domain))));
  if (spec.autostart) await setAutostart(context, domain, true);
  if (spec.running) await new PowerPolicy(context, powerOf(context, domain), spec).start();
}

async function redefine(context: DomainUpdateContext, domain: DomainHandle, cold: boolean) {
  const { spec, seen, client } = context;
  const touched = touchedBy(context.changes);
  const before = await readDefinition(context, domain);
  const stored = serialise(before);
  for (const former of [...context.formerSpecs, spec]) recognise(before, former);
  const after = await writeSpec(context, structuredClone(before), { touched, cold });
  if (touched('interfaces')) await reserve(context, withMacs(spec, interfacesIn(after)));
  // The guest first: should it refuse, the definition still shows what is left to do.
  if (!cold) await changeLive(context, domain, { before, after, touched });
  if (serialise(after) === stored) return;
  await context.step('redefine', () => define(context, after));
  if (seen.values.running === false && (await client.call(domains.hasSavedMemory, { domain, flags: 0 })))
    context.notice(`${spec.name} resumes from saved memory, so the changes take effect once it has been shut down.`);
}

export async function update(context: DomainUpdateContext): Promise<void> {
  const { spec, seen, changes } = context;
  const domain = handleOf(context);
  if (seen.values.running === UNDEFINED) {
    await context.step('define', () => defineAfresh(context, domain.uuid));
    return bringUp(context, domain);
  }
  const needsRestart = changes.some(({ effect, path }) => effect === 'restart' && path[0] !== 'running');
  const power = new PowerPolicy(context, powerOf(context, domain), spec);
  const cycle = await power.cycleFor(seen, () => (needsRestart ? 'restart' : 'none'));
  const { cold } = cycle;
  if (changes.some(({ path }) => !OUTSIDE.includes(String(path[0])))) await redefine(context, domain, cold);
  if (spec.autostart !== seen.values.autostart) await setAutostart(context, domain, spec.autostart);
  await cycle.stop();
  await cycle.start();
  const { refusedLive, targets } = context.object.notes;
  if ((cold && refusedLive) || targets)
    await context.note({ refusedLive: cold ? undefined : refusedLive, targets: undefined });
}

/** Lets go of volumes that are about to be deleted. A network can go from under a guest, which is restarted later. */
export async function detach(context: DomainContext, targets: readonly Reference[]): Promise<void> {
  const domain = handleOf(context);
  const isLeaving = (source = '') => targets.some((volume) => isSourceOf({ volume }, source));
  const xml = await unlessMissing(readDefinition(context, domain));
  if (!xml) return;
  const stored = serialise(xml);
  recognise(xml, context.spec);
  const holders = ours(xml, 'disk', 'own', 'vol', 'cd', 'seed').filter(({ device }) => chainOf(device).some(isLeaving));
  const hotplug = (await stallOf(context, domain)) ? undefined : hotplugOf(xml, context.object);
  const isLive = holders.every(({ role, name, device }) => {
    const bus = attributeAt(device, 'target', 'bus') as Disk['bus'];
    return role === 'cd' ? hotplug : role !== 'seed' && canUnplug({ name, bus }, hotplug);
  });
  if (!isLive) await new PowerPolicy(context, powerOf(context, domain), context.spec).shutDown();
  for (const { role, name, device } of holders) {
    const active = await isActive(context, domain);
    if (role === 'cd') {
      eject(device);
      if (active) await liveStep(context, `eject ${targetOf(device)}`, () => changeMedium(context, domain, device));
      continue;
    }
    await context.note({ targets: { ...context.object.notes.targets, [name]: targetOf(device) } });
    if (active) await liveStep(context, `unplug ${targetOf(device)}`, () => unplug(context, domain, device));
    drop(find(xml, 'devices'), (child) => child === device);
  }
  drop(find(xml, 'os'), ({ name }) => (name === 'kernel' || name === 'initrd') && isLeaving(textAt(xml, `os/${name}`)));
  if (serialise(xml) !== stored) await context.step('let go', () => define(context, xml));
}
