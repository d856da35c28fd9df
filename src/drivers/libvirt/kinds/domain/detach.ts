import type { Reference } from '../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { attributeAt, type Element, find, serialise, textAt } from '../../../../util/xml.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { drop } from '../shared/xml/edit.ts';
import type { DomainDetachContext } from './contexts.ts';
import { changeMedium, liveStep, unplug } from './hotplug.ts';
import { hotplugOf } from './observe.ts';
import { isActive, powerOf, stallStateOf } from './power.ts';
import { canUnplug } from './rules.ts';
import type { Disk } from './schema.ts';
import { resumeIfSaved } from './storage/saved-memory.ts';
import { define, handleOf, readDefinition, readLive } from './xml/definition.ts';
import { eject } from './xml/drives.ts';
import { chainOf, isSourceOf, labelDevices, managed, targetOf } from './xml/identity.ts';
import { movedDisk } from './xml/moved.ts';
import { withLiveChanges } from './xml/pluggable.ts';

/**
 * Detaches volumes that are about to be deleted, or to go to another domain. Networks need no detaching: one can be
 * deleted under a running guest, which the update then restarts.
 */
export async function detach(context: DomainDetachContext, targets: readonly Reference[]): Promise<void> {
  const domain = handleOf(context);
  const isTarget = (source = '') => targets.some((volume) => isSourceOf({ volume }, source));
  const xml = await unlessMissing(readDefinition(context, domain));
  if (!xml) return;
  const stored = serialise(xml);
  for (const former of context.formerSpecs) labelDevices(xml, former);
  const holdersIn = (definition: Element) =>
    managed(definition, 'disk', 'own', 'vol', 'cd', 'seed').filter(({ device }) =>
      [...chainOf(device), movedDisk(context, context.formerSpecs, device)?.volume?.$to].some(isTarget),
    );
  const power = new PowerPolicy(context, powerOf(context, domain), context.spec);
  const resumed = holdersIn(xml).length > 0 && (await resumeIfSaved(context, domain, power));

  // After an interrupted update, the running domain and its definition may hold different volumes.
  const running = (await isActive(context, domain)) && withLiveChanges(xml, await readLive(context, domain));
  const plugged = running ? holdersIn(running) : [];
  const hotplug = running && !(await stallStateOf(context, domain)) ? hotplugOf(running, context.object) : undefined;
  const isLive =
    !resumed &&
    plugged.every(({ role, name, device }) => {
      const bus = attributeAt(device, 'target', 'bus') as Disk['bus'];
      return role === 'cd' ? hotplug : role !== 'seed' && canUnplug({ name, bus }, hotplug);
    });
  if (!isLive) await power.shutDown();
  for (const { role, device } of isLive ? plugged : []) {
    if (role === 'cd') {
      const empty = structuredClone(device);
      eject(empty);
      await liveStep(context, `eject ${targetOf(device)}`, () => changeMedium(context, domain, empty));
    } else await liveStep(context, `unplug ${targetOf(device)}`, () => unplug(context, domain, device));
  }

  for (const { role, name, device } of holdersIn(xml)) {
    if (role === 'cd') eject(device);
    else {
      await context.note({ targets: { ...context.object.notes.targets, [name]: targetOf(device) } });
      drop(find(xml, 'devices'), (child) => child === device);
    }
  }
  drop(find(xml, 'os'), ({ name }) => (name === 'kernel' || name === 'initrd') && isTarget(textAt(xml, `os/${name}`)));
  if (serialise(xml) !== stored) await context.step('let go', () => define(context, xml));
}
