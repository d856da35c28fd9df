import * as z from 'zod';
import type { Reference } from '../../../../sdk/index.ts';
import { duration, reference, size, textLike } from '../../../../sdk/index.ts';
import { type GuestSpec, guestFields } from '../../../../toolkit/machine/fields.ts';
import { forceOffField } from '../../../../toolkit/machine/power/fields.ts';
import { KiB } from '../../../../util/units.ts';
import { definitionName, hostPath, xmlText } from '../shared/fields.ts';
import { xmlPatch } from '../shared/xml/patch.ts';
import { cdromSchema, type diskOptions, diskSchema, interfaceSchema, peripheralFields } from './device-fields.ts';

const memory = size.transform((bytes) => Math.ceil(bytes / KiB) * KiB);
const count = z.int().min(1).optional();
const word = (example: string) => textLike(/^[\w.-]+$/, `Write a name such as ${example}.`).optional();

const cpuSchema = z.strictObject({
  mode: z
    .enum(['host-passthrough', 'host-model', 'maximum', 'custom'])
    .optional()
    .describe('Defaults to custom with a model, else to host-passthrough under KVM and maximum under emulation.'),
  model: word('Skylake-Server').describe('A named CPU model.'),
  sockets: count.describe('Defaults to what the vCPUs, cores and threads leave.'),
  cores: count.describe('For each socket. Defaults to 1.'),
  threads: count.describe('For each core. Defaults to 1.'),
  features: z
    .record(
      textLike(/^[\w.-]+$/, 'Write the name of a CPU flag, such as vmx.'),
      z.enum(['require', 'disable', 'optional', 'force', 'forbid']),
    )
    .optional()
    .describe('CPU flags and their policies, such as "vmx: require" for nested virtualisation.'),
});

export const schema = z.strictObject({
  name: definitionName.describe('Its name on the host.'),
  description: xmlText.min(1).optional().describe('Free text, which virsh and virt-manager show.'),
  preset: z
    .enum(['windows'])
    .optional()
    .describe('Other defaults: UEFI, Secure Boot, a TPM, Hyper-V features, local time, a tablet, SATA and e1000e.'),
  memory: memory.prefault('1GiB').describe('Its RAM.'),
  max_memory: memory.optional().describe('With this, memory changes live, through the balloon driver, up to here.'),
  vcpus: z.int().min(1).default(1).describe('How many CPUs it has.'),
  max_vcpus: count.describe('With this, vcpus grows live, up to here.'),
  cpu: cpuSchema.optional().describe('The kind and layout of its CPUs.'),
  arch: word('x86_64').describe("Its architecture. Defaults to the host's."),
  machine: word('q35').describe('Its QEMU machine type. Defaults to q35 on x86, and virt on Arm and RISC-V.'),
  accelerator: z.enum(['kvm', 'qemu']).optional().describe('qemu is emulation. Defaults to kvm where the host has it.'),
  firmware: z.enum(['bios', 'uefi']).optional().describe('Defaults to bios, but to uefi on Arm and with secure_boot.'),
  secure_boot: z.boolean().optional().describe('UEFI with the usual keys enrolled, which boots only signed systems.'),
  boot: z
    .array(z.enum(['disk', 'cdrom', 'network']))
    .min(1)
    .optional()
    .describe('What it tries to boot from, in order. Defaults to [disk, cdrom].'),
  kernel: reference('libvirt.volume')
    .optional()
    .describe('Boots this kernel directly: a volume, or a path on the host.'),
  initrd: reference('libvirt.volume').optional().describe("The kernel's initial RAM disk, given in the same way."),
  cmdline: xmlText.min(1).optional().describe("The kernel's command line."),
  hyperv: z.boolean().optional().describe('Hyper-V enlightenments, which speed Windows up. They need KVM.'),
  clock: z.enum(['utc', 'localtime']).optional().describe('What its hardware clock shows. Defaults to utc.'),
  running: z.boolean().default(true).describe('Whether it is powered on.'),
  autostart: z.boolean().default(false).describe('Whether it starts with the host.'),
  shutdown_timeout: duration
    .optional()
    .describe('How long the guest gets to shut down, or to let go of a device. Defaults to 2m.'),
  force_off: forceOffField,
  disks: z.array(diskSchema).default([]).describe('It boots from the first.'),
  cdroms: z.array(cdromSchema).optional().describe('CD-ROM drives. Their media change live.'),
  interfaces: z.array(interfaceSchema).default([]).describe('Its network interfaces.'),
  ...peripheralFields,
  ...guestFields,
  combustion: z
    .string()
    .min(1)
    .optional()
    .describe("A script for Combustion, openSUSE's first-boot tool. Changing it replaces the machine."),
  seed_pool: reference('libvirt.pool')
    .optional()
    .describe('The pool for its first-boot data. Defaults to that of its first disk.'),
  ignition_key: textLike(/^opt\/[\w./-]+$/, 'Write a key such as opt/org.flatcar-linux/config.')
    .optional()
    .describe('The fw_cfg key that the guest reads ignition from. Defaults to opt/com.coreos/config.'),
  xml_patch: xmlPatch,
  loader: hostPath.optional().describe("A UEFI image on the host, in place of libvirt's choice."),
  nvram_template: hostPath.optional().describe("The file that the loader's variables start from."),
});

/** The fields that hold first-boot data. A machine takes one of them. */
export const FIRST_BOOT = ['cloud_init', 'ignition', 'combustion'] as const;

export function firstBootField(spec: Partial<Record<(typeof FIRST_BOOT)[number], unknown>>) {
  return FIRST_BOOT.find((field) => spec[field] !== undefined);
}

type Written = z.output<typeof schema>;

export interface Disk extends z.output<z.ZodObject<typeof diskOptions>> {
  name: string;
  volume?: Reference;
  pool?: Reference;
  path?: string;
  format?: string;
  owned?: true;
}

export type Cdrom = z.output<typeof cdromSchema> & { name: string };
export type Interface = z.output<typeof interfaceSchema> & { name: string };

export interface DomainSpec extends Omit<Written, 'disks' | 'cdroms' | 'interfaces' | 'tpm'>, GuestSpec {
  disks: Disk[];
  cdroms?: Cdrom[];
  interfaces: Interface[];
  tpm?: Exclude<Written['tpm'], boolean>;
  /** The owned volume that holds its first-boot data. */
  seed?: Reference;
}
