import type { Observation, ObserveResult } from '../../../../sdk/index.ts';
import { ipAttributes } from '../../../../toolkit/machine/last-addresses.ts';
import { type Element, findAll } from '../../../../util/xml.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import { type Host, listing } from '../shared/lookup.ts';
import { markIn } from '../shared/mark.ts';
import { currentAddresses } from './addresses.ts';
import type { TrackedDomain } from './contexts.ts';
import { findDomain } from './move/spare.ts';
import { readOutline } from './outline.ts';
import { stallStateOf } from './power.ts';
import { hasReservations, withReservation } from './reservations.ts';
import type { DomainSpec } from './schema.ts';
import { outdatedByRevert } from './snapshots/reverted.ts';
import { hasSavedMemory } from './storage/saved-memory.ts';
import { isParked } from './trash/parking.ts';
import { readLive } from './xml/definition.ts';
import { drivesIn } from './xml/drives.ts';
import { machineIn } from './xml/hardware.ts';
import { identityOf, isDrive, labelDevices } from './xml/identity.ts';
import { interfacesIn } from './xml/interfaces.ts';
import { peripheralsIn } from './xml/peripherals.ts';
import { withLiveChanges } from './xml/pluggable.ts';
import { freeSlots, isScsiController } from './xml/slots.ts';

const AUTOSTARTED = 1 << 10;
const ACTIVE_POWER = { running: 'running', paused: 'paused', asleep: 'paused', crashed: 'crashed' } as const;
/** The value of `running` for a domain that was undefined outside vmctl while it still has DHCP reservations. */
export const UNDEFINED = 'undefined on the host' as unknown as boolean;

/** What can be plugged into a running domain, or out of it. Absent once the guest has refused a live change. */
export interface Hotplug {
  readonly slots: number;
  readonly scsi: boolean;
  /** The name of the boot disk, which cannot be unplugged. */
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

/** Sorts items into the order that was last applied. Others come last. */
function inOrderOf<Item extends { name: string }>(items: Item[], applied: readonly Item[] = []): Item[] {
  const rank = ({ name }: Item) =>
    (applied.findIndex((one) => one.name === name) + applied.length + 1) % (applied.length + 1);
  return items.toSorted((a, b) => rank(a) - rank(b));
}

function unfinishedIn(xml: Element, object: TrackedDomain, active: boolean): Observation['unfinished'] {
  if (isParked(xml) && !object.kept) return { reason: 'it is labelled as kept', restart: active };
  const outdated = new Set(outdatedByRevert(xml, object).map(([field]) => field));
  if (outdated.size > 0)
    return { reason: `a snapshot has put back its older ${[...outdated].join(', ')}`, restart: active };
  return active && object.notes.frozen
    ? { reason: 'an interrupted snapshot may have left its file systems frozen', restart: false }
    : undefined;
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
    active ? stallStateOf(host, domain) : undefined,
    ...inOrderOf(interfacesIn(xml, applied), applied.interfaces).map((nic) =>
      withReservation(
        host,
        nic,
        applied.interfaces?.find(({ name }) => name === nic.name),
      ),
    ),
  ]);
  const peripherals = peripheralsIn(xml);
  const current = (await currentAddresses(host, domain, interfaces, !!peripherals.agent, object)).filter(
    (ip) => ip !== undefined,
  );
  const { ip, ips } = ipAttributes(current, (object?.attributes.ips ?? []) as string[], interfaces.length);
  const values = {
    name: domain.name,
    // A paused, sleeping or crashed domain reports that word, so that it differs from both true and false.
    running: (stall ?? active) as boolean,
    autostart,
    ...machineIn(xml, applied),
    ...drivesIn(host, xml, object?.formerSpecs ?? []),
    ...peripherals,
    interfaces,
    saved: (!active && (await hasSavedMemory(host, domain))) || undefined,
    hotplug: active && !stall ? hotplugOf(xml, object) : undefined,
  };
  return {
    id: domain.uuid,
    mark: markIn(xml),
    unfinished: object && unfinishedIn(xml, object, active),
    power: active ? ACTIVE_POWER[stall ?? 'running'] : values.saved ? 'saved' : 'stopped',
    values,
    attributes: { ip, ips, macs: interfaces.map(({ mac }) => mac ?? null) },
  };
}

/** Reads the definition. The live XML costs another call, so it is read only if a live change did not finish. */
async function readCurrent(host: Host, domain: DomainHandle, { spec, notes, mark }: TrackedDomain): Promise<Element> {
  const stored = await readOutline(host, domain);
  labelDevices(stored, spec, mark);
  const mayDiffer = domain.id !== -1 && (notes.changedLive || notes.refusedLive);
  return mayDiffer ? withLiveChanges(stored, await readLive(host, domain)) : stored;
}

export async function observe(host: Host, object: TrackedDomain): Promise<ObserveResult<DomainSpec>> {
  const domain = await findDomain(host, object);
  const xml = domain && (await unlessMissing(readCurrent(host, domain, object)));
  const found = domain && xml && (await unlessMissing(describe(host, domain, xml, object)));
  if (found || object.id === undefined || !(await hasReservations(host, object))) return found;
  // The domain is gone, but its reservations remain. Reporting "not found" would drop the record, and leak them.
  return {
    id: object.id,
    power: 'missing',
    values: { running: UNDEFINED, disks: object.spec.disks },
    attributes: object.attributes,
  };
}
