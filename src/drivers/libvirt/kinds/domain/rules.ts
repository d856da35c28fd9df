/** What each change to a domain costs. */

import type { Effect, FieldChange, KindMeta, Observation, Refusal, Rule } from '../../../../sdk/index.ts';
import { nameOf, unlessDropped } from '../../../../sdk/index.ts';
import { guestRules, READ_ONCE } from '../../../../toolkit/machine/fields.ts';
import { reseedCaveats, reseedRule } from '../../../../toolkit/machine/first-boot/reseed.ts';
import { powerRule } from '../../../../toolkit/machine/power/fields.ts';
import { equal, isRecord, own } from '../../../../util/json.ts';
import { type Hotplug, UNDEFINED } from './observe.ts';
import { type Disk, type DomainSpec, FIRST_BOOT, type Interface } from './schema.ts';
import { DEFAULT_BOOT } from './xml/hardware.ts';
import { LOOPBACK } from './xml/peripherals.ts';
import { chipsetOf } from './xml/platform.ts';

type Seen = Observation | undefined;

function hotplugIn(seen: Seen): Hotplug | undefined {
  return seen?.values.hotplug as Hotplug | undefined;
}

function liveIf(possible: unknown, seen: Seen): Effect {
  if (seen?.values.running === false && !seen.values.saved) return 'none';
  return possible && hotplugIn(seen) ? 'live' : 'restart';
}

const fits = (amount: unknown, most: unknown) =>
  typeof amount === 'number' && typeof most === 'number' && amount <= most;

/** A change needs a restart, unless it only drops a field that was set to its default. */
function restartUnless(byDefault: unknown, { before, after }: FieldChange): Effect {
  return after === undefined && equal(before, byDefault) ? 'none' : 'restart';
}

const defaulting = (byDefault: unknown): Rule => ({ effect: (change) => restartUnless(byDefault, change) });

export function canUnplug({ name, bus = 'virtio' }: Pick<Disk, 'name' | 'bus'>, hotplug: Hotplug | undefined): boolean {
  return hotplug !== undefined && name !== hotplug.boot && ['virtio', 'scsi', 'usb'].includes(bus);
}

const DISK_DEFAULTS = { bus: 'virtio', discard: false, readonly: false, shareable: false };

function diskEffect(change: FieldChange, seen: Seen): Effect {
  const { path, before, after } = change;
  const [, name, key] = path;
  const hotplug = hotplugIn(seen);
  // The whole list is unknown, so assume that the root disk changes.
  if (name === undefined) return 'replace';
  const present = ((seen?.values.disks ?? []) as unknown as Disk[]).find((disk) => disk.name === name);
  const isOwned = present?.owned || key === 'owned' || [before, after].some((disk) => isRecord(disk) && disk.owned);
  // Changing an owned root disk replaces the machine.
  if (name === 'root' && isOwned && (key === undefined || key === 'volume' || key === 'owned')) return 'replace';
  if (key === 'pool' || key === 'owned') return 'none';
  if (key === 'format' && after === undefined) return 'ignore';
  if (key === undefined && isRecord(after)) {
    const { bus = 'virtio' } = after;
    return liveIf(
      bus === 'usb' || (bus === 'scsi' ? hotplug?.scsi : bus === 'virtio' && (hotplug?.slots ?? 0) > 0),
      seen,
    );
  }
  if (key === undefined || key === 'volume' || key === 'path' || key === 'format')
    return liveIf(present && canUnplug(present, hotplug), seen);
  return restartUnless(own<unknown>(DISK_DEFAULTS, String(key)), change);
}

function cdromEffect({ path: [, , key] }: FieldChange, seen: Seen): Effect {
  return key === 'pool' ? 'none' : liveIf(key === 'volume' || key === 'path', seen);
}

/** An added interface takes the card of one that is dropped. Only a restart makes its guest set it up again. */
function additionEffect(nic: Interface, seen: Seen, wanted: readonly Interface[]): Effect {
  const present = (seen?.values.interfaces ?? []) as unknown as Interface[];
  const notIn = (others: readonly Interface[]) => (one: Interface) => !others.some(({ name }) => name === one.name);
  const former = present.filter(notIn(wanted))[
    wanted.filter(notIn(present)).findIndex(({ name }) => name === nic.name)
  ];
  if (!former) return liveIf((hotplugIn(seen)?.slots ?? 0) > 0, seen);
  const card = ({ network, bridge, macvtap, macvtap_mode, mac, ip, model, mtu }: Interface) => [
    [network && nameOf(network), bridge, macvtap, macvtap && (macvtap_mode ?? 'bridge')],
    [mac ?? former.mac, ip ?? former.ip, model ?? 'virtio', mtu],
  ];
  return liveIf(equal(card(nic), card(former)), seen);
}

function interfaceEffect(change: FieldChange, seen: Seen, _: unknown, wanted: unknown): Effect {
  const [, name, key] = change.path;
  if (name !== undefined && key === undefined) {
    if (change.after === undefined) return liveIf(true, seen);
    return additionEffect(change.after as Interface, seen, wanted as Interface[]);
  }
  if (key === 'mac' && change.after === undefined) return 'ignore';
  // No restart is needed if the guest keeps its address: the reservation is dropped, or is for the address that it has.
  const ips = (seen?.attributes.ips ?? []) as unknown[];
  if (key === 'hostname' || (key === 'ip' && (change.after === undefined || ips.includes(change.after)))) return 'live';
  // A new `ip` needs a restart too, since nothing else makes every guest ask DHCP again.
  return restartUnless(own({ model: 'virtio', macvtap_mode: 'bridge' }, String(key)), change);
}

const NEW_NVRAM: Refusal = {
  refuse: 'cannot change on a UEFI machine, whose NVRAM belongs to its firmware',
  remedy: 'Keep it, or use --replace to build the machine again, which loses the data on its owned disks.',
};

function firmwareEffect({ path, before, after }: FieldChange, seen: Seen): Effect {
  if (after === undefined && (before === false || before === 'bios')) return 'none';
  if (path[0] === 'firmware' && after === undefined && seen?.values.arch === 'aarch64') return 'none';
  return seen?.values.firmware === 'uefi' ? NEW_NVRAM : 'restart';
}

/** libvirt writes a carriage return into its XML as it is, and XML reads that as a line feed. */
const sameLines = (wanted: unknown, seen: unknown) => String(wanted).replace(/\r\n?/g, '\n') === seen;

const KEEPS_HOST_NAME = 'a new name alone does not run cloud-init again, or change the host name in the guest';

export const rules: KindMeta<DomainSpec>['rules'] = {
  ...guestRules,
  // A domain that was renamed on the host is still the same machine, so it is renamed again, not rebuilt.
  name: {
    effect: ({ before }, _, applied) => (before === applied.name ? 'replace' : 'restart'),
    keepingData: 'restart',
    caveats: (_, { cloud_init }) => (cloud_init === undefined ? [] : [KEEPS_HOST_NAME]),
  },
  cloud_init: reseedRule,
  description: { effect: 'none', same: sameLines },
  preset: 'none',
  memory: { effect: ({ after }, seen) => liveIf(fits(after, seen?.values.max_memory), seen) },
  max_memory: 'restart',
  vcpus: {
    effect: ({ before, after }, seen) =>
      liveIf(fits(after, seen?.values.max_vcpus) && Number(after) > Number(before), seen),
  },
  max_vcpus: 'restart',
  cpu: 'restart',
  arch: unlessDropped('replace'),
  // libvirt expands an alias such as q35 to a versioned type, such as pc-q35-7.2.
  machine: { ...unlessDropped('restart'), same: (wanted, seen) => wanted === chipsetOf(String(seen)) },
  accelerator: unlessDropped('restart'),
  firmware: { effect: firmwareEffect },
  secure_boot: { effect: firmwareEffect },
  loader: { effect: firmwareEffect },
  nvram_template: { effect: firmwareEffect },
  boot: defaulting(DEFAULT_BOOT),
  kernel: 'restart',
  initrd: 'restart',
  cmdline: { effect: 'restart', same: sameLines },
  hyperv: defaulting(false),
  clock: defaulting('utc'),
  running: { effect: (change) => (change.before === UNDEFINED ? 'none' : powerRule.effect(change)) },
  autostart: 'none',
  shutdown_timeout: 'none',
  force_off: 'none',
  disks: { identify: 'name', effect: diskEffect },
  cdroms: { identify: 'name', effect: cdromEffect },
  interfaces: { identify: 'name', effect: interfaceEffect, affects: ['ip', 'ips', 'macs'] },
  consoles: { ...defaulting(['serial']), unordered: true },
  serial_log: 'restart',
  graphics: {
    effect: (change) => restartUnless(change.path[1] === 'type' ? 'vnc' : LOOPBACK, change),
    show: (screen, path) =>
      path.length === 1 && isRecord(screen) && screen.type !== 'none' ? { listen: LOOPBACK, ...screen } : screen,
  },
  video: 'restart',
  agent: defaulting(true),
  rng: defaulting(true),
  tablet: defaulting(false),
  sound: defaulting(false),
  usb_redirection: defaulting(0),
  tpm: 'restart',
  shares: { identify: 'tag', effect: 'restart' },
  pci_devices: { ...defaulting([]), unordered: true },
  usb_devices: { ...defaulting([]), unordered: true },
  seed: {
    effect: 'restart',
    from: FIRST_BOOT,
    caveats: (_, spec, keepsData) => (keepsData && spec.cloud_init !== undefined ? reseedCaveats(spec) : []),
  },
  combustion: { effect: 'replace', keepingData: READ_ONCE },
  seed_pool: 'none',
  ignition_key: { effect: 'replace', keepingData: READ_ONCE },
  xml_patch: 'restart',
};
