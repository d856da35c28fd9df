import type { Observation, ObserveResult } from '../../../../sdk/index.ts';
import { ipAttributes } from '../../../../toolkit/machine/last-addresses.ts';
import { type Element, findAll } from '../../../../util/xml.ts';
import { findByUuid, type Host, listing, markIn } from '../../api/objects.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import type { TrackedDomain } from './contexts.ts';
import { currentAddresses } from './guest.ts';
import { readOutline } from './outline.ts';
import { stallOf } from './power.ts';
import { hasReservations, withReservation } from './reservations.ts';
import type { DomainSpec } from './schema.ts';
import { drivesIn, isScsiController } from './xml/drives.ts';
import { machineIn } from './xml/hardware.ts';
import { identityOf, isDrive, recognise } from './xml/identity.ts';
import { interfacesIn } from './xml/interfaces.ts';
import { peripheralsIn } from './xml/peripherals.ts';
import { freeSlots } from './xml/slots.ts';

const AUTOSTARTED = 1 << 10;
/** What `running` reads for a domain that somebody has undefined, and whose reservations are still there. */
export const UNDEFINED = 'undefined on the host' as unknown as boolean;

/** What a running domain can take without a restart. It is absent once the guest has refused a live change. */
export interface Hotplug {
  readonly slots: number;
  readonly scsi: boolean;
  /** The disk that it booted from, which it cannot let go of. */
  readonly boot?: string;
}

export function hotplugOf(xml: Element, object: TrackedDomain | undefined): Hotplug | undefined {
  if (object?.notes.refusedLive) return undefined;
  const first = findAll(xml, 'devices/disk').find(isDrive('disk'));
  return {
    slots: freeSlots(xml),
    scsi: findAll(xml, 'devices/controller').some(isScsiController),
    boot: object?.spec.disks[0]?.name ?? (first && identityOf(first)?.name),
  };
}

function inOrderOf<Item extends { name: string }>(items: Item[], applied: readonly Item[] = []): Item[] {
  const rank = ({ name }: Item) =>
    (applied.findIndex((one) => one.name === name) + applied.length + 1) % (applied.length + 1);
  return items.toSorted((a, b) => rank(a) - rank(b));
}

export async function describe(
  host: Host,
  domain: DomainHandle,
  xml: Element,
  object?: TrackedDomain,
): Promise<Observation<DomainSpec>> {
  const applied: Partial<DomainSpec> = object?.spec ?? {};
  const active = domain.id !== -1;
  const [autostart, stall, ...interfaces] = await Promise.all([
    host.bulk
      ? listing(host, domains, AUTOSTARTED).then(({ byUuid }) => byUuid.has(domain.uuid))
      : host.client.call(domains.autostart, domain).then(Boolean),
    active ? stallOf(host, domain) : undefined,
    ...inOrderOf(interfacesIn(xml, applied), applied.interfaces).map((nic) =>
      withReservation(
        host,
        nic,
        applied.interfaces?.find(({ name }) => name === nic.name),
      ),
    ),
  ]);
  const peripherals = peripheralsIn(xml);
  const current = (await currentAddresses(host, domain, interfaces, !!peripherals.agent)).filter(
    (ip) => ip !== undefined,
  );
  const { ip, ips } = ipAttributes(current, (object?.attributes.ips ?? []) as string[], interfaces.length);
  const values = {
    name: domain.name,
    // A paused machine is neither running nor off, so that it differs from both.
    running: (stall ?? active) as boolean,
    autostart,
    ...machineIn(xml, applied),
    ...drivesIn(xml, applied),
    ...peripherals,
    interfaces,
    hotplug: active && !stall ? hotplugOf(xml, object) : undefined,
  };
  return {
    id: domain.uuid,
    mark: markIn(xml),
    values,
    attributes: { ip, ips, macs: interfaces.map(({ mac }) => mac ?? null) },
  };
}

export async function observe(host: Host, object: TrackedDomain): Promise<ObserveResult<DomainSpec>> {
  const domain = await findByUuid(host, domains, object.id ?? object.mark.token);
  const xml = domain && (await unlessMissing(readOutline(host, domain)));
  if (domain && xml) recognise(xml, object.spec);
  const found = domain && xml && (await unlessMissing(describe(host, domain, xml, object)));
  if (found || object.id === undefined || !(await hasReservations(host, object))) return found;
  // Were it called gone, its record would go too, and nothing would ever give its addresses back.
  return { id: object.id, values: { running: UNDEFINED, disks: object.spec.disks }, attributes: object.attributes };
}
