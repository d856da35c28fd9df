/** The devices and settings of a domain that its manifest does not describe. */

import type { Extra } from '../../../../../sdk/index.ts';
import { attributeAt, type Element, textAt } from '../../../../../util/xml.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { domains } from '../../../api/rpc/procedures.ts';
import { findByUuid, type Host } from '../../shared/lookup.ts';
import {
  describeSetting,
  type Expected,
  type Finding,
  hasText,
  type Rule,
  undescribed,
} from '../../shared/xml/undescribed.ts';
import { isDefaultLog } from '../console/default-log.ts';
import type { TrackedDomain } from '../contexts.ts';
import type { Disk, DomainSpec } from '../schema.ts';
import { unparked } from '../trash/parking.ts';
import { readDefinition, readLive } from './definition.ts';
import { describeDevice, identityOf, labelDevices } from './identity.ts';
import { isAgent, isVirtioConsole, LOOPBACK } from './peripherals.ts';
import { isX86, platformIn } from './platform.ts';
import { pluggedByHand } from './pluggable.ts';

const isSet = (value: unknown) => value !== undefined;
const accept = (...keys: string[]): Expected => Object.fromEntries(keys.map((key) => [key, true]));
const report = (...keys: string[]): Expected => Object.fromEntries(keys.map((key) => [key, false]));
const PLACE = accept('alias', 'address');

function expectedDrive(drive: Partial<Disk>, isSeed: boolean): Expected {
  return {
    ...PLACE,
    ...accept('source', 'backingStore', 'target'),
    driver: {
      ...report('@io', '@iothread', '@queues', '@detect_zeroes', '@error_policy', '@copy_on_read'),
      '@cache': isSet(drive.cache),
      '@discard': isSet(drive.discard),
    },
    wwn: isSet(drive.wwn),
    serial: isSeed || isSet(drive.serial),
    readonly: isSeed || drive.readonly,
    shareable: drive.shareable,
  };
}

/** A device with a label that no spec has was left by another state, and counts as added by hand. */
function expectedLabelled(specs: readonly DomainSpec[], device: Element): Rule {
  const { role, name } = identityOf(device) ?? {};
  const named = <Item extends { name: string }>(items: (spec: DomainSpec) => readonly Item[] | undefined) =>
    specs.flatMap((spec) => items(spec) ?? []).find((item) => item.name === name);
  if (role === 'own' || role === 'vol') {
    const disk = named(({ disks }) => disks);
    return disk && expectedDrive(disk, false);
  }
  if (role === 'cd') return named(({ cdroms }) => cdroms) && expectedDrive({ readonly: true }, false);
  if (role === 'seed') return expectedDrive({}, true);
  if (role === 'fs') return { ...PLACE, ...accept('driver', 'source', 'target', 'readonly') };
  if (role === 'host') return { ...PLACE, ...accept('driver', 'source') };
  const nic = role && named(({ interfaces }) => interfaces);
  return nic && { ...PLACE, ...accept('mac', 'model'), source: report('@portgroup'), mtu: isSet(nic.mtu) };
}

function expectedDevices(xml: Element, specs: readonly DomainSpec[], spec: DomainSpec): Expected {
  const onX86 = isX86(platformIn(xml));
  const labelled: Rule = (device) => expectedLabelled(specs, device);
  const first =
    (rule: Rule): Rule =>
    (_, at) =>
      at === 0 && rule;
  return {
    ...accept('emulator', 'controller', 'hub', 'memballoon', 'audio'),
    disk: labelled,
    interface: labelled,
    filesystem: labelled,
    hostdev: labelled,
    serial: first({
      ...PLACE,
      '@type': 'pty',
      target: true,
      log: (log) => isSet(spec.serial_log) || isDefaultLog(log.attributes.file),
    }),
    console: (device) => !isVirtioConsole(device) || spec.consoles?.includes('virtio'),
    channel: (device) => isAgent(device) || (device.attributes.type === 'spicevmc' && spec.graphics?.type === 'spice'),
    input: ({ attributes }) => (attributes.type === 'tablet' ? spec.tablet : attributes.bus === 'ps2' || !onX86),
    graphics: first({
      ...report('@passwd', '@keymap'),
      '@type': isSet(spec.graphics) || 'vnc',
      '@listen': isSet(spec.graphics?.listen) || LOOPBACK,
      '@autoport': isSet(spec.graphics?.port) || 'yes',
      listen: true,
    }),
    video: first(
      (device) => isSet(spec.video) || !onX86 || /^(vga|none)$/.test(attributeAt(device, 'model', 'type') ?? ''),
    ),
    rng: first(true),
    sound: first(spec.sound),
    tpm: isSet(spec.tpm),
    redirdev: (_, at) => at < (spec.usb_redirection ?? 0),
    watchdog: ({ attributes }) => attributes.model === 'itco',
    panic: !onX86,
  };
}

function expectedDomain(xml: Element, specs: readonly DomainSpec[]): Expected {
  const spec: DomainSpec = Object.assign({}, ...specs.toReversed());
  const { cpu } = spec;
  return {
    ...accept('name', 'uuid', 'resource'),
    description: isSet(spec.description),
    metadata: accept('vmctl:mark'),
    memory: report('@dumpCore'),
    currentMemory: ({ text }) => isSet(spec.max_memory) || text === textAt(xml, 'memory'),
    // A virtiofs share adds these, and they stay when it is dropped.
    memoryBacking: accept('source', 'access'),
    vcpu: { '@cpuset': false, '@current': isSet(spec.max_vcpus) },
    sysinfo: ({ attributes }) => attributes.type === 'fwcfg' && isSet(spec.seed),
    os: {
      ...accept('type', 'firmware', 'loader', 'nvram'),
      boot: ({ attributes }) => isSet(spec.boot) || attributes.dev === 'hd' || attributes.dev === 'cdrom',
      kernel: isSet(spec.kernel),
      initrd: isSet(spec.initrd),
      cmdline: isSet(spec.cmdline),
    },
    features: { ...accept('acpi', 'apic', 'smm', 'gic'), hyperv: spec.hyperv },
    cpu: {
      model: ({ text }) => isSet(cpu?.model) || !isX86(platformIn(xml)) || text.startsWith('qemu'),
      topology: spec.preset === 'windows' || isSet(cpu?.sockets ?? cpu?.cores ?? cpu?.threads),
      feature: ({ attributes }) => Object.hasOwn(cpu?.features ?? {}, attributes.name ?? ''),
    },
    clock: {
      '@offset': isSet(spec.clock) || 'utc',
      timer: ({ attributes }) => /^(rtc|pit|hypervclock)$/.test(attributes.name ?? ''),
    },
    on_poweroff: hasText('destroy'),
    on_reboot: hasText('restart'),
    on_crash: hasText('destroy'),
    devices: expectedDevices(xml, specs, spec),
  };
}

function describeFinding(finding: Finding): string {
  const [top, device, ...trail] = finding.trail;
  if (top?.name !== 'devices' || !device) return describeSetting(finding);
  if (trail.length === 0 && !finding.attribute) return describeDevice(device);
  return `${describeSetting({ ...finding, trail })} of ${describeDevice(device)}`;
}

/** The settings that were added by hand to these devices of the domain. */
export function addedToDevices(xml: Element, specs: readonly DomainSpec[], devices: readonly Element[]): string[] {
  const patch = specs.flatMap(({ xml_patch = [] }) => xml_patch);
  return undescribed(xml, expectedDomain(xml, specs), patch)
    .filter(({ trail: [, device, child], attribute }) => device && devices.includes(device) && (child ?? attribute))
    .map(describeFinding);
}

export async function addedByHand(host: Host, { formerSpecs, mark }: TrackedDomain, id: string): Promise<Extra[]> {
  const domain = await findByUuid(host, domains, id);
  const xml = domain && (await unlessMissing(readDefinition(host, domain).then(unparked)));
  if (!domain || !xml) return [];
  for (const spec of formerSpecs) labelDevices(xml, spec, mark);
  const live = domain.id === -1 ? undefined : await unlessMissing(readLive(host, domain));
  const patch = formerSpecs.flatMap(({ xml_patch = [] }) => xml_patch);
  const names = [
    ...undescribed(xml, expectedDomain(xml, formerSpecs), patch).map(describeFinding),
    ...(live ? pluggedByHand(xml, live).map(describeDevice) : []),
  ];
  return [...new Set(names)].map((what) => ({ what }));
}
