import { known } from '../../../../../sdk/index.ts';
import { type Element, find } from '../../../../../util/xml.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { findByUuid } from '../../shared/lookup.ts';
import type { DomainCheckContext } from '../contexts.ts';
import { readOutline } from '../outline.ts';
import { unparked } from '../trash/parking.ts';
import { readLive } from '../xml/definition.ts';
import { addedToDevices } from '../xml/extras.ts';
import { describeDevice, labelDevices, managed } from '../xml/identity.ts';
import { pluggedByHand } from '../xml/pluggable.ts';

/** The domain as it is now. */
export interface Present {
  readonly domain: DomainHandle;
  readonly xml: Element;
  readonly isActive: boolean;
}

export async function readPresent(context: DomainCheckContext): Promise<Present | undefined> {
  const { object } = context;
  const domain = object?.id === undefined ? undefined : await findByUuid(context, domains, object.id);
  const xml = domain && (await unlessMissing(readOutline(context, domain).then(unparked)));
  if (!object || !domain || !xml) return undefined;
  for (const spec of object.formerSpecs) labelDevices(xml, spec, object.mark);
  return { domain, xml, isActive: domain.id !== -1 };
}

function warnOfDroppedSettings(context: DomainCheckContext, xml: Element): void {
  const dropped = (field: 'disks' | 'interfaces', devices: ReturnType<typeof managed>) => {
    const names = known(context.spec[field])?.map((item) => (item as { name?: unknown }).name);
    return names?.every((name) => typeof name === 'string') ? devices.filter(({ name }) => !names.includes(name)) : [];
  };
  const devices = [
    ...dropped('disks', managed(xml, 'disk', 'own', 'vol')),
    ...dropped('interfaces', managed(xml, 'interface', 'nic')),
  ].map(({ device }) => device);
  for (const what of devices.length > 0 ? addedToDevices(xml, context.object?.formerSpecs ?? [], devices) : [])
    context.warn({
      path: [],
      message: `the ${what} was added by hand, and goes with that device`,
      remedy: 'To keep a copy, run "virsh dumpxml" first.',
    });
}

export async function checkHandMade(context: DomainCheckContext, { domain, xml, isActive }: Present): Promise<void> {
  warnOfDroppedSettings(context, xml);
  for (const field of ['memory', 'max_memory', 'vcpus', 'max_vcpus'] as const) {
    if (!context.changed(field) || context.changed('xml_patch') || !find(xml, 'cpu/numa')) continue;
    context.refuse({
      path: [field],
      message: `it has NUMA cells, which set its memory and vCPUs`,
      remedy: `Change the cells with "virsh edit ${domain.name}", and then give ${field} their sum.`,
    });
  }
  const restarts = context.impact === 'restart' && context.spec.running !== false;
  const stops = context.spec.running === false && context.changed('running');
  const live = isActive && (restarts || stops) ? await unlessMissing(readLive(context, domain)) : undefined;
  for (const device of live ? pluggedByHand(xml, live) : [])
    (restarts ? context.refuse : context.warn)({
      path: [],
      message: `a shutdown would drop its ${describeDevice(device)}, which was attached to the running machine only`,
      remedy: 'Attach it with "--config" too, or detach it.',
    });
}
