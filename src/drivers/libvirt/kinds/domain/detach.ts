import type { Reference } from '../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { attributeAt, find, serialise, textAt } from '../../../../util/xml.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { drop } from '../shared/xml/edit.ts';
import type { DomainContext } from './contexts.ts';
import { changeMedium, liveStep, unplug } from './hotplug.ts';
import { hotplugOf } from './observe.ts';
import { isActive, powerOf, stallStateOf } from './power.ts';
import { canUnplug } from './rules.ts';
import type { Disk } from './schema.ts';
import { define, handleOf, readDefinition } from './xml/definition.ts';
import { eject } from './xml/drives.ts';
import { chainOf, isSourceOf, labelDevices, managed, targetOf } from './xml/identity.ts';

/**
 * Detaches volumes that are about to be deleted. Networks need no detaching: one can be deleted under a running guest,
 * which the update then restarts.
 */
export async function detach(context: DomainContext, targets: readonly Reference[]): Promise<void> {
  const domain = handleOf(context);
  const isBeingDeleted = (source = '') => targets.some((volume) => isSourceOf({ volume }, source));
  const xml = await unlessMissing(readDefinition(context, domain));
  if (!xml) return;
  const stored = serialise(xml);
  labelDevices(xml, context.spec);
  const holders = managed(xml, 'disk', 'own', 'vol', 'cd', 'seed').filter(({ device }) =>
    chainOf(device).some(isBeingDeleted),
  );
  const hotplug = (await stallStateOf(context, domain)) ? undefined : hotplugOf(xml, context.object);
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
  drop(
    find(xml, 'os'),
    ({ name }) => (name === 'kernel' || name === 'initrd') && isBeingDeleted(textAt(xml, `os/${name}`)),
  );
  if (serialise(xml) !== stored) await context.step('let go', () => define(context, xml));
}
