/** What libvirt's internal snapshots cannot do, and what they do that may surprise. */
import type { SnapshotAction } from '../../../../../sdk/index.ts';
import { UserError } from '../../../../../util/errors.ts';
import { attributeAt, type Element, find, findAll } from '../../../../../util/xml.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import { findFile } from '../../volume/files.ts';
import { internalSnapshots } from '../../volume/header.ts';
import { lackOfDevice } from '../checks/start.ts';
import type { TrackedDomain } from '../contexts.ts';
import { firmwareStateIn, type Snapshot, snapshotsOf } from '../storage/extras.ts';
import { hasSavedMemory } from '../storage/saved-memory.ts';
import { readDefinition, readLive } from '../xml/definition.ts';
import { describeDevice, identityOf, labelDevices, loadLabels, sourceOf } from '../xml/identity.ts';

const writableDisks = (xml: Element | undefined) =>
  findAll(xml, 'devices/disk').filter((disk) => find(disk, 'source') && !find(disk, 'readonly'));

const describeDisk = (disk: Element) => `its ${describeDevice(disk)} (${sourceOf(disk) ?? 'on the network'})`;

/** Undefined if it is in no active pool. */
async function hasInternal(host: Host, disk: Element, name: string): Promise<boolean | undefined> {
  const path = sourceOf(disk);
  const file = path?.startsWith('/') ? await findFile(host, path) : 'unseen';
  return file === 'unseen' ? undefined : !!file && (await internalSnapshots(host, file.handle)).includes(name);
}

/** QEMU snapshots a running machine only together with its memory and the state of each device. */
function whyNotWhileRunning(live: Element): string | undefined {
  if (attributeAt(live, 'os/loader', 'type') === 'pflash' && attributeAt(live, 'os/nvram', 'format') !== 'qcow2')
    return 'UEFI firmware with raw NVRAM';
  const device = [...findAll(live, 'devices/filesystem'), ...findAll(live, 'devices/hostdev')].find(
    ({ attributes }) => attributes.type !== 'usb',
  );
  return device && `the ${describeDevice(device)}`;
}

const alsoCovered = (disks: readonly Element[]) => disks.filter((disk) => identityOf(disk)?.role !== 'own');

async function checkCreate(host: Host, domain: DomainHandle, { spec, mark }: TrackedDomain, name: string) {
  // qemu-img takes a number for the id of a snapshot, which may be another's.
  if (/^\d+$/.test(name))
    throw new UserError('on libvirt, the name of a snapshot cannot be a number', `Try "v${name}".`);
  const isOn = domain.id !== -1;
  const xml = await (isOn ? readLive : readDefinition)(host, domain);
  labelDevices(xml, spec);
  const disks = writableDisks(xml);
  if (disks.length === 0) throw new UserError('it has no writable disk to hold a snapshot', 'Name other machines.');
  for (const disk of disks) {
    const format = attributeAt(disk, 'driver', 'type') ?? 'raw';
    if (format !== 'qcow2') {
      const remedy =
        'Make that disk qcow2 or readonly, or take an external snapshot with "virsh snapshot-create-as --disk-only".';
      throw new UserError(`${describeDisk(disk)} is ${format}, and only a qcow2 can hold a snapshot`, remedy);
    }
    if (await hasInternal(host, disk, name))
      throw new UserError(`${describeDisk(disk)} has a snapshot "${name}" of another machine`, 'Choose another name.');
  }
  const obstacle = isOn && whyNotWhileRunning(xml);
  if (obstacle)
    throw new UserError(
      `libvirt cannot snapshot a running machine that has ${obstacle}`,
      `Run "vmctl stop '${mark.address}'" first.`,
    );
  return [
    ...firmwareStateIn(xml).map(({ what }) => `the snapshot leaves out its ${what}`),
    ...alsoCovered(disks).map((disk) => `the snapshot also covers ${describeDisk(disk)}, which it does not own`),
    ...((await hasSavedMemory(host, domain)) ? ['it has saved memory, so its snapshot is as after a power cut'] : []),
  ];
}

async function checkRevert(host: Host, domain: DomainHandle, { spec }: TrackedDomain, snapshot: Snapshot) {
  const { name, definition, hasMemory } = snapshot;
  if (!definition)
    throw new UserError(`the snapshot "${name}" has no definition`, 'Revert it with "virsh snapshot-revert".');
  labelDevices(loadLabels(definition), spec);
  const [then, now] = [writableDisks(definition), writableDisks(await readDefinition(host, domain))];
  const isAmong = (disks: readonly Element[], disk: Element) => disks.some((one) => sourceOf(one) === sourceOf(disk));
  for (const disk of then) {
    // The disk may be another machine's by now, and libvirt would revert the rest before it failed on this one.
    if (!isAmong(now, disk))
      throw new UserError(
        `the snapshot "${name}" covers ${describeDisk(disk)}, which it no longer has`,
        'Attach that disk again, or delete the snapshot.',
      );
    if ((await hasInternal(host, disk, name)) === false)
      throw new UserError(
        `${describeDisk(disk)} no longer holds the snapshot "${name}"`,
        'If that disk was replaced, undo that. Or delete the snapshot.',
      );
  }
  const caveats = [
    ...alsoCovered(then).map((disk) => `${describeDisk(disk)}, which it does not own, goes back too`),
    ...now.flatMap((disk) =>
      isAmong(then, disk) ? [] : `${describeDisk(disk)} is newer, and is detached with its data`,
    ),
    ...firmwareStateIn(definition).map(({ what }) => `its ${what} does not go back`),
    ...((await hasSavedMemory(host, domain)) ? ['its saved memory is dropped'] : []),
  ];
  for (const device of find(definition, 'devices')?.children ?? []) {
    const lack = await lackOfDevice(host, device);
    if (!lack) continue;
    const message = `the snapshot has the ${describeDevice(device)}, but ${lack.message}`;
    // libvirt reverts to a snapshot with memory by starting the machine.
    if (hasMemory) throw new UserError(message, lack.remedy);
    caveats.push(`${message}, so it starts only after an apply`);
  }
  return caveats;
}

export async function check(
  host: Host,
  object: TrackedDomain & { readonly id: string },
  action: SnapshotAction,
  name: string,
): Promise<string[]> {
  const domain = await host.client.call(domains.byUuid, object.id);
  if (action === 'create') return checkCreate(host, domain, object, name);
  const snapshot = (await snapshotsOf(host, domain)).find((one) => one.name === name);
  if (snapshot?.isExternal)
    throw new UserError(
      `the snapshot "${name}" is external, and vmctl handles only internal ones`,
      `Use "virsh snapshot-${action}", and then apply.`,
    );
  return snapshot && action === 'revert' ? checkRevert(host, domain, object, snapshot) : [];
}
