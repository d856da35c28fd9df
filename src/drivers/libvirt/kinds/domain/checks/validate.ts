/** Checks that the fields of a domain fit together. Asks no host. */

import { type ExpandTools, hasUnknown, known, type Planned } from '../../../../../sdk/index.ts';
import { conditionsOf, type GuestSpec } from '../../../../../toolkit/machine/fields.ts';
import { inSubnet } from '../../../../../util/cidr.ts';
import type { Path } from '../../../../../util/json.ts';
import { hostAddressIn, subnetsOf } from '../../network/subnets.ts';
import { checkPatch } from '../../shared/xml/patch.ts';
import { type DomainSpec, firstBootField } from '../schema.ts';

type Spec = Planned<DomainSpec>;
type Refuse = (path: Path, message: string, remedy: string) => void;

function refuseRepeats(items: unknown, field: string, key: string, refuse: Refuse): void {
  const names = Array.isArray(items) ? items.map((item: Record<string, unknown>) => item[key]) : [];
  for (const [at, name] of names.entries()) {
    if (typeof name === 'string' && names.indexOf(name) !== at)
      refuse([field, at], `two ${field} are both known as "${name}"`, `Give each a ${key} of its own.`);
  }
}

function validateSizing(spec: Spec, refuse: Refuse): void {
  for (const field of ['memory', 'vcpus'] as const) {
    if (Number(known(spec[field])) > Number(known(spec[`max_${field}`])))
      refuse([field], `${field} is more than max_${field}`, `Raise max_${field}, or remove it.`);
  }
  const cpu = known(spec.cpu);
  const total = spec.max_vcpus ?? spec.vcpus;
  if (!cpu || hasUnknown([cpu, total])) return;
  if (cpu.mode !== undefined && (cpu.mode === 'custom') !== (cpu.model !== undefined))
    refuse(['cpu', 'mode'], 'a CPU model goes with the custom mode, and only with it', 'Give model or mode alone.');
  const perSocket = Number(cpu.cores ?? 1) * Number(cpu.threads ?? 1);
  if (cpu.sockets === undefined ? Number(total) % perSocket !== 0 : Number(cpu.sockets) * perSocket !== total) {
    const field = spec.max_vcpus === undefined ? 'vcpus' : 'max_vcpus';
    refuse(['cpu'], `sockets × cores × threads must come to ${field}, which is ${total}`, 'Change one of them.');
  }
}

function validateBoot(spec: Spec, refuse: Refuse): void {
  if (spec.firmware === 'bios' && (spec.secure_boot === true || spec.loader !== undefined))
    refuse(['firmware'], 'secure_boot and loader need UEFI', 'Remove firmware, or set it to uefi.');
  if (spec.secure_boot === true && /^pc(-i440fx|$)/.test(String(known(spec.machine))))
    refuse(['machine'], 'Secure Boot needs a q35 machine', 'Remove machine, or set "secure_boot: false".');
  const other = firstBootField(spec);
  if (spec.combustion !== undefined && other && other !== 'combustion' && !hasUnknown([spec.combustion, spec[other]]))
    refuse(['combustion'], `${other} and combustion cannot be used together`, 'Keep the one that the image reads.');
  const needs = { initrd: 'kernel', cmdline: 'kernel', nvram_template: 'loader', ignition_key: 'ignition' } as const;
  for (const field of Object.keys(needs) as (keyof typeof needs)[]) {
    if (spec[field] !== undefined && spec[needs[field]] === undefined)
      refuse([field], `${field} needs ${needs[field]}`, `Add ${needs[field]}, or remove ${field}.`);
  }
}

function validateDevices(spec: Spec, refuse: Refuse): void {
  for (const [at, item] of known(spec.disks)?.entries() ?? []) {
    const { wwn, bus, shareable, format, readonly } = known(item) ?? {};
    if (wwn !== undefined && !hasUnknown(bus) && bus !== 'scsi' && bus !== 'ide')
      refuse(['disks', at, 'wwn'], 'only a SCSI or IDE disk has a WWN', 'Add "bus: scsi", or use serial instead.');
    if (shareable === true && format === 'qcow2')
      refuse(['disks', at, 'shareable'], 'a qcow2 disk cannot be shared', 'Give its volume "format: raw".');
    if (readonly === true && (bus === 'sata' || bus === 'ide'))
      refuse(['disks', at, 'readonly'], `a disk on ${bus} cannot be read-only`, 'Use virtio or scsi.');
  }
  for (const [at, item] of known(spec.cdroms)?.entries() ?? []) {
    if (known(item)?.volume !== undefined && known(item)?.path !== undefined)
      refuse(['cdroms', at, 'path'], 'path cannot be used with volume', 'Keep one of them.');
  }
  const version = known(known(spec.tpm)?.version);
  if (version !== undefined && version !== 2 && version !== 1.2)
    refuse(['tpm', 'version'], `there is no TPM ${version}`, 'Write 2.0 or 1.2.');
  const graphics = known(spec.graphics);
  if (known(spec.usb_redirection) && !hasUnknown(spec.graphics) && graphics?.type !== 'spice')
    refuse(['usb_redirection'], 'USB redirection needs SPICE', 'Add "graphics: { type: spice }".');
  if (graphics?.type === 'none' && (graphics.listen ?? graphics.port) !== undefined)
    refuse(['graphics'], 'graphics of type none cannot listen', 'Remove listen and port.');
  if (spec.serial_log !== undefined && !hasUnknown(spec.consoles) && known(spec.consoles)?.includes('serial') === false)
    refuse(['serial_log'], 'serial_log needs a serial console', 'Add serial to consoles.');
}

function validateInterfaces(spec: Spec, { target, warn }: ExpandTools, refuse: Refuse): void {
  const { ip: ipWait } = hasUnknown(spec.wait_for) ? { ip: false } : conditionsOf(spec as GuestSpec);
  const only = typeof ipWait === 'object' ? ipWait.interface : undefined;
  for (const [at, item] of known(spec.interfaces)?.entries() ?? []) {
    const nic = known(item);
    if (!nic) continue;
    const path = ['interfaces', at];
    if ([nic.network, nic.bridge, nic.macvtap, nic.user].filter((link) => link !== undefined).length !== 1)
      refuse(path, 'an interface needs exactly one of network, bridge, macvtap and user', 'Say what it joins.');
    if (nic.macvtap_mode !== undefined && nic.macvtap === undefined)
      refuse([...path, 'macvtap_mode'], 'macvtap_mode needs macvtap', 'Remove it.');
    if (nic.hostname !== undefined && (nic.ip === undefined || nic.network === undefined)) {
      const remedy = 'Add ip, or set cloud_init.hostname: a guest gives its own name to DHCP.';
      refuse([...path, 'hostname'], 'hostname needs a network and a fixed ip', remedy);
    }
    const ip = known(nic.ip);
    const declared = target(nic.network)?.spec ?? {};
    const addresses = [declared.addresses, declared.host_addresses];
    const [subnets = [], gateways] = hasUnknown(addresses) ? [] : (addresses as (string[] | undefined)[]);
    const subnet = ip && subnetsOf({ addresses: subnets }).find((one) => inSubnet(one, ip));
    if (declared.running === false && spec.running === true)
      warn({
        path: [...path, 'network'],
        message: 'its network has "running: false", so the machine cannot start',
        remedy: 'Run both, or neither.',
      });
    if (ip?.includes(':') && nic.network !== undefined) {
      const remedy = 'DHCPv6 does not go by MAC. Set the address in cloud_init.network_config.';
      refuse([...path, 'ip'], 'only an IPv4 address can be reserved', remedy);
    } else if (ip && subnets.length > 0 && !subnet)
      refuse([...path, 'ip'], `${ip} is outside its network`, `Choose an address in ${subnets.join(' or ')}.`);
    else if (subnet && ip === hostAddressIn(subnet, gateways))
      refuse([...path, 'ip'], `${ip} is the host's own address on its network`, 'Choose another ip.');
    const awaited = ipWait && (only === undefined || only === nic.name || only.toLowerCase() === nic.mac);
    if (awaited && nic.network === undefined && nic.ip === undefined && spec.agent === false) {
      const message = 'only the guest agent can tell the address of an interface that is on no libvirt network';
      refuse(path, message, 'Remove "agent: false", give the interface its ip, or wait for another interface.');
    }
  }
}

export function validate(spec: Spec, tools: ExpandTools): void {
  const refuse: Refuse = (path, message, remedy) => tools.refuse({ path, message, remedy });
  for (const field of ['disks', 'cdroms', 'interfaces'] as const) refuseRepeats(spec[field], field, 'name', refuse);
  refuseRepeats(spec.shares, 'shares', 'tag', refuse);
  validateSizing(spec, refuse);
  validateBoot(spec, refuse);
  validateDevices(spec, refuse);
  validateInterfaces(spec, tools, refuse);
  checkPatch(spec.xml_patch, tools);
}
