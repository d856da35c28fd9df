/**
 * Changes to a running domain. Each looks at the live XML first, or sets an absolute value, so it is safe to repeat.
 */

import { shutdownTimeoutMs } from '../../../../toolkit/machine/power/fields.ts';
import { ASK_EVERY_MS } from '../../../../toolkit/machine/power/policy.ts';
import { HostError } from '../../../../util/errors.ts';
import { equal } from '../../../../util/json.ts';
import { formatDuration, KiB } from '../../../../util/units.ts';
import { poll } from '../../../../util/wait.ts';
import { type Element, find, findAll, serialise } from '../../../../util/xml.ts';
import { LibvirtError } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import { put, type Touched } from '../shared/xml/edit.ts';
import type { DomainWriteContext } from './contexts.ts';
import { isActive } from './power.ts';
import { readLive } from './xml/definition.ts';
import { fieldOf } from './xml/drives.ts';
import { machineIn } from './xml/hardware.ts';
import { identityOf, isDrive } from './xml/identity.ts';
import { counterpart, isIn, placeOf, pluggable } from './xml/pluggable.ts';

export const LIVE = 1;
const EVEN_IF_LOCKED = 4;
const DESCRIPTION = { type: 0, key: undefined, uri: undefined };

/** Runs a step that the guest may refuse. A refusal is noted, so that the next plan announces a restart instead. */
export async function liveStep(context: DomainWriteContext, name: string, work: () => Promise<unknown>): Promise<void> {
  if (!context.object.notes.changedLive) await context.note({ changedLive: true });
  try {
    await context.step(name, work);
  } catch (error) {
    if (!(error instanceof HostError) || error.outcome === 'unknown') throw error;
    await context.note({ refusedLive: true });
    throw new HostError(error.message, 'refused', 'Apply again: the plan will make this change with a restart.');
  }
}

/** Repeats the request until the device is gone. The guest has to release it, and misses requests while it boots. */
export async function unplug(context: DomainWriteContext, domain: DomainHandle, wanted: Element): Promise<void> {
  const giveUpAt = Date.now() + shutdownTimeoutMs(context.spec);
  let askedAt = 0;
  let refusal = '';
  const isGone = async () => {
    const device = (await isActive(context, domain)) && counterpart(await readLive(context, domain), wanted);
    if (!device) return true;
    if (askedAt > 0 && Date.now() > giveUpAt) {
      const timeout = formatDuration(shutdownTimeoutMs(context.spec));
      throw new HostError(`the guest did not let go of ${placeOf(device)} within ${timeout}${refusal}`, 'refused');
    }
    if (Date.now() - askedAt < ASK_EVERY_MS) return false;
    askedAt = Date.now();
    await context.client
      .call(domains.detach, { domain, xml: serialise(device), flags: LIVE })
      .catch((error: unknown) => {
        if (!(error instanceof LibvirtError)) throw error;
        refusal = ` (${error.message})`;
      });
    return false;
  };
  await poll(isGone, { signal: context.signal, slowestMs: 250 });
}

export async function changeMedium(context: DomainWriteContext, domain: DomainHandle, wanted: Element): Promise<void> {
  const live = await readLive(context, domain);
  const present = counterpart(live, wanted);
  if (!present || isIn(live, wanted)) return;
  const drive = structuredClone(wanted);
  for (const name of ['alias', 'address', 'boot']) put(drive, name, find(present, name));
  await context.client.call(domains.updateDevice, { domain, xml: serialise(drive), flags: LIVE | EVEN_IF_LOCKED });
}

/** Copies the bus addresses of hot-plugged devices into the definition, so that the guest's names survive a restart. */
function keepSlots(live: Element, after: Element): void {
  const taken = findAll(after, 'devices').flatMap(({ children }) => children.flatMap((one) => findAll(one, 'address')));
  for (const device of pluggable(after).filter((one) => !find(one, 'address'))) {
    const address = find(counterpart(live, device), 'address');
    if (address && !taken.some(({ attributes }) => equal(attributes, address.attributes)))
      put(device, 'address', address);
  }
}

/** Applies the difference between the definitions `before` and `after` to the running domain. */
export async function changeLive(
  context: DomainWriteContext,
  domain: DomainHandle,
  { before, after, touched }: { before: Element; after: Element; touched: Touched },
): Promise<void> {
  const { client, spec } = context;
  const isChanging = (device: Element | undefined) => {
    const identity = device && identityOf(device);
    return !!identity && touched(...fieldOf(identity));
  };
  const isCdrom = (device: Element) => device.name === 'disk' && isDrive('cdrom')(device);

  const live = await readLive(context, domain);
  for (const device of pluggable(live)) {
    if (isCdrom(device) || isIn(after, device)) continue;
    if (isChanging(device) || isChanging(counterpart(before, device)))
      await liveStep(context, `unplug ${placeOf(device)}`, () => unplug(context, domain, device));
  }
  for (const device of pluggable(after).filter((one) => isChanging(one) && !isIn(live, one))) {
    const plug = () => client.call(domains.attach, { domain, xml: serialise(device), flags: LIVE });
    if (!isCdrom(device)) await liveStep(context, `plug ${placeOf(device)}`, plug);
    else await liveStep(context, `change ${placeOf(device)}`, () => changeMedium(context, domain, device));
  }
  keepSlots(await readLive(context, domain), after);

  if (touched('description')) {
    const text = spec.description;
    await context.step('describe', () =>
      client.call(domains.setMetadata, { domain, ...DESCRIPTION, text, flags: LIVE }),
    );
  }
  const kibibytes = spec.memory / KiB;
  const { memory, vcpus } = machineIn(live, spec);
  // The balloon lags behind its target, so memory that looks right is set again, unless that may be refused again.
  if (touched('memory') && (memory !== spec.memory || !context.object.notes.refusedLive))
    await liveStep(context, 'set memory', () => client.call(domains.setMemory, { domain, kibibytes, flags: LIVE }));
  if (touched('vcpus') && vcpus !== spec.vcpus)
    await liveStep(context, 'set vcpus', () =>
      client.call(domains.setVcpus, { domain, count: spec.vcpus, flags: LIVE }),
    );
}
