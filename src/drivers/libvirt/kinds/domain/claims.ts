/** The name, MACs, fixed addresses and writable disks of a domain, which it gives up early when two domains swap them. */

import { type Claim, claim, known, nameOf, type Planned, referenceTo } from '../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { findAll } from '../../../../util/xml.ts';
import type { DomainReleaseContext } from './contexts.ts';
import { detach } from './detach.ts';
import { liveStep, unplug } from './hotplug.ts';
import { interimName, rename } from './move/rename.ts';
import { isActive, powerOf } from './power.ts';
import { releaseReservations } from './reservations.ts';
import type { DomainSpec } from './schema.ts';
import { diskClaim } from './storage/locks.ts';
import { resumeIfSaved } from './storage/saved-memory.ts';
import { handleOf, readLive } from './xml/definition.ts';
import { macOf } from './xml/identity.ts';

export const macClaim = (mac: unknown) => claim('MAC', 'interfaces', mac);
export const addressClaim = (ip: unknown, network: unknown) =>
  claim('address', 'interfaces', typeof ip === 'string' && typeof network === 'string' && `${ip} on ${network}`);

export function claims(spec: Planned<DomainSpec>): (Claim | undefined)[] {
  const { name, interfaces } = spec;
  return [
    claim('domain name', 'name', name),
    ...(known(spec.disks) ?? []).map((disk) => diskClaim(spec, disk)),
    ...(known(interfaces) ?? []).flatMap((item) => {
      const { network, ip, mac } = known(item) ?? {};
      const joined = known(network);
      return [macClaim(mac), addressClaim(ip, joined && nameOf(joined))];
    }),
  ];
}

export async function release(context: DomainReleaseContext, wanted: readonly Claim[]): Promise<void> {
  const domain = handleOf(context);
  const isWanted = (held: Claim | undefined) =>
    wanted.some(({ what, value }) => what === held?.what && value === held.value);
  const freesName = wanted.some(({ field }) => field === 'name');
  const power = new PowerPolicy(context, powerOf(context, domain), context.spec);
  if (freesName) await resumeIfSaved(context, domain, power);
  // Two definitions may have one MAC, but two running guests must not.
  const live = (await isActive(context, domain)) ? await readLive(context, domain) : undefined;
  const plugged = findAll(live, 'devices/interface').filter((nic) => isWanted(macClaim(macOf(nic))));
  if (live && (freesName || (plugged.length > 0 && context.impact !== 'live'))) await power.shutDown();
  else for (const nic of plugged) await liveStep(context, `unplug ${macOf(nic)}`, () => unplug(context, domain, nic));
  const disks = wanted.flatMap(({ field, value }) => (field === 'disks' ? referenceTo(value) : []));
  if (disks.length > 0) await detach(context, disks);
  if (freesName) await rename(context, domain, interimName(context.object));
  await releaseReservations(
    context,
    ({ name, uuid }, mac, ip) => isWanted(macClaim(mac)) || [name, uuid].some((on) => isWanted(addressClaim(ip, on))),
  );
}
