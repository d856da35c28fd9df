import * as z from 'zod';
import type { Reference } from '../../../../sdk/index.ts';
import { duration, reference, reject, size, textLike } from '../../../../sdk/index.ts';
import { type GuestSpec, guestFields } from '../../../../toolkit/machine/fields.ts';
import { forceOffField } from '../../../../toolkit/machine/power/fields.ts';
import { parseAddress, parseSubnet } from '../../../../util/cidr.ts';
import { MiB } from '../../../../util/units.ts';
import { formatField, sparseField, storageFields } from '../disk/schema.ts';
import { descriptionField, objectName } from '../shared/fields.ts';
import { busField, firmwareField, osTypeField } from '../shared/hardware.ts';

/** The engine rounds memory down to whole MiB. */
const ram = size.transform((bytes, context) =>
  bytes < MiB ? reject(context, 'is less than 1MiB', 'Write it like 2GiB.') : Math.floor(bytes / MiB) * MiB,
);

const validText = (test: (text: string) => boolean, remedy: string) =>
  z.string().refine(test, { message: 'is not valid here', params: { remedy } });
const prefixed = (family: 4 | 6, example: string) =>
  validText(
    (text) => parseSubnet(text)?.family === family,
    `Write an address with its prefix length, like ${example}.`,
  );
const address = (family?: 4 | 6) =>
  validText(
    (text) => !!parseAddress(text) && (!family || parseAddress(text)?.family === family),
    `Write an IP${family ? `v${family}` : ''} address.`,
  );

const diskSchema = z.strictObject({
  name: objectName(64)
    .optional()
    .describe('Identifies the disk. Without a template, the first that the VM owns is "root".'),
  disk: reference('ovirt.disk').optional().describe('A disk that outlives the VM. Without it, the VM owns the disk.'),
  interface: busField.default('virtio_scsi').describe('Its bus. Only the two virtio ones can be hot-plugged.'),
  bootable: z.boolean().optional().describe('Defaults to true for the first disk of a VM that has no template.'),
  read_only: z
    .boolean()
    .default(false)
    .describe('Whether the guest is kept from writing to it. It needs a virtio bus.'),
  storage_domain: z.string().optional().describe("For a disk that the VM owns. Defaults to the VM's storage_domain."),
  ...storageFields,
});

const interfaceSchema = z.strictObject({
  name: objectName(50)
    .optional()
    .describe('Identifies the interface. Defaults to its mac, then its profile or network.'),
  profile: reference('ovirt.vnic_profile', 'network').optional().describe('The vNIC profile that connects it.'),
  network: reference('ovirt.network')
    .optional()
    .describe('The network of the profile. Alone, it means its usual profile.'),
  mac: textLike(/^[\da-f][02468ace](:[\da-f]{2}){5}$/i, 'Write a unicast address, such as 56:6f:00:12:34:56.')
    .transform((mac) => mac.toLowerCase())
    .optional()
    .describe("Defaults to one from the engine's pool."),
  model: z.enum(['virtio', 'e1000', 'e1000e', 'rtl8139']).optional().describe('Defaults to virtio.'),
  address: prefixed(4, '10.0.0.5/24').optional().describe('A static IPv4 address and prefix, set by cloud-init.'),
  gateway: address(4).optional().describe('The default route for address.'),
  address6: prefixed(6, 'fd00::5/64').optional().describe('A static IPv6 address and prefix, set by cloud-init.'),
  gateway6: address(6).optional().describe('The default route for address6.'),
  device: textLike(/^[\w.-]{1,15}$/, 'Write it like enp1s0.')
    .optional()
    .describe('What the guest calls it, for cloud-init. Defaults to eth0, eth1 and so on, by its place in the list.'),
});

const count = z.int().min(1).optional();

export const schema = z.strictObject({
  name: objectName(64).describe('Its name, which is unique in its data center.'),
  cluster: z.string().describe('The name of its cluster.'),
  description: descriptionField,
  template: reference('ovirt.template')
    .optional()
    .describe('It gives the disks, and all that is not set here. Defaults to Blank.'),
  clone: z.boolean().default(false).describe("Copies the template's disks, instead of laying thin ones over them."),
  storage_domain: z
    .string()
    .optional()
    .describe("Where its disks are. Defaults to where the template's are. Under keep_data, a change moves them."),
  format: formatField.describe("With clone: the format of the copies. Defaults to that of the template's disks."),
  sparse: sparseField,
  root_size: size.optional().describe('Grows the boot disk that comes from the template, before the first start.'),
  instance_type: z
    .string()
    .optional()
    .describe('The name of an instance type. It sets the memory, the CPUs, high_availability and placement.affinity.'),
  type: z.enum(['server', 'desktop', 'high_performance']).optional().describe('What the engine tunes it for.'),
  os_type: osTypeField,
  firmware: firmwareField,
  memory: ram.optional().describe('Its RAM. It grows live in steps of 256MiB, up to memory_policy.max.'),
  memory_policy: z
    .strictObject({
      guaranteed: ram.optional().describe('What ballooning never takes. Defaults to the first memory.'),
      max: ram.optional().describe('The limit for hot-plugging. Defaults to four times the first memory.'),
      ballooning: z.boolean().optional().describe('Whether the host may take back unused memory.'),
    })
    .optional()
    .describe('The bounds of its memory.'),
  hugepages: size.optional().describe('Backs its memory with pages of this size, such as 2MiB or 1GiB.'),
  vcpus: count.describe('How many CPUs it has. More are hot-plugged, as sockets.'),
  topology: z
    .strictObject({
      sockets: count.describe('Defaults to what vcpus needs, or to 1.'),
      cores: count.describe('In each socket. Defaults to 1.'),
      threads: count.describe('In each core. Defaults to 1.'),
    })
    .optional()
    .describe('How its CPUs are arranged.'),
  cpu_mode: z.enum(['custom', 'host_passthrough']).optional().describe("custom is the cluster's CPU type."),
  serial_console: z.boolean().optional().describe('Whether it has a serial console.'),
  graphics: z
    .enum(['vnc', 'spice', 'none'])
    .optional()
    .describe('The protocol of its graphics console. none makes it headless.'),
  tpm: z.boolean().optional().describe('Whether it has a TPM, which needs UEFI firmware. Removing it loses its keys.'),
  delete_protected: z
    .boolean()
    .optional()
    .describe('Whether the engine refuses to delete it, for vmctl and for anybody else.'),
  custom_properties: z.record(z.string(), z.string()).optional().describe('Properties that the engine is set up for.'),
  high_availability: z
    .strictObject({
      enabled: z.boolean().default(true).describe('Whether the engine restarts it after a failure.'),
      priority: z.int().min(0).max(100).optional().describe('Higher ones are restarted and migrated first.'),
    })
    .optional()
    .describe('Restarts after a crash or the loss of its host.'),
  placement: z
    .strictObject({
      hosts: z.array(z.string()).default([]).describe('The names of the hosts that it starts on.'),
      affinity: z.enum(['migratable', 'user_migratable', 'pinned']).optional().describe('Who may migrate it.'),
    })
    .optional()
    .describe('Where it runs. Only an administrator can set this. Under keep_data, a change migrates a running VM.'),
  boot: z
    .array(z.enum(['hd', 'cdrom', 'network']))
    .min(1)
    .max(2)
    .optional()
    .describe('What it boots from, in order.'),
  disks: z.array(diskSchema).default([]).describe('Its disks, besides those of the template.'),
  cdrom: reference('ovirt.disk').optional().describe('An ISO disk for its CD drive.'),
  interfaces: z
    .array(interfaceSchema)
    .optional()
    .describe("Its network interfaces. Left out, it keeps the template's."),
  dns: z.array(address()).optional().describe('Name servers, set by cloud-init.'),
  dns_search: z
    .array(textLike(/^[\w.-]+$/, 'Write a domain name.'))
    .optional()
    .describe('Search domains, set by cloud-init.'),
  tags: z.array(reference('ovirt.tag')).default([]).describe('Its tags. Those that others gave it are left alone.'),
  affinity_groups: z.array(reference('ovirt.affinity_group')).default([]).describe('The groups that it belongs to.'),
  running: z.boolean().default(true).describe('Whether it is powered on.'),
  restart_policy: z
    .enum(['restart', 'next_run'])
    .default('restart')
    .describe('Whether a setting that cannot change live restarts it, or waits for its next run.'),
  shutdown_timeout: duration.optional().describe('How long the guest gets to shut down. Defaults to 2m.'),
  force_off: forceOffField,
  ...guestFields,
});

export type WrittenDisk = z.output<typeof diskSchema>;
type WrittenInterface = z.output<typeof interfaceSchema>;

export interface AttachedDisk extends Pick<WrittenDisk, 'interface' | 'read_only'> {
  name: string;
  disk: Reference;
  bootable: boolean;
  owned?: true;
}

export interface Interface extends WrittenInterface {
  name: string;
}

/** An interface as the engine has it. */
export type Nic = Pick<Interface, 'name' | 'mac' | 'model' | 'profile' | 'network'> & {
  readonly id: string;
  readonly plugged: boolean;
};

export const ADDRESS_FIELDS = ['address', 'gateway', 'address6', 'gateway6', 'device'] as const;

export interface VmSpec extends Omit<z.output<typeof schema>, 'disks' | 'interfaces'>, GuestSpec {
  disks: AttachedDisk[];
  interfaces?: Interface[];
  /** The static addresses. They are first-boot data, so they have their own rule, while `interfaces` changes live. */
  addressing?: Pick<Interface, (typeof ADDRESS_FIELDS)[number]>[];
  /** The resource addresses of its declared disks that may be shareable. */
  shared_disks?: string[];
  /** What its template will have, if that is declared with a `source`. */
  template_system?: Pick<z.output<typeof schema>, 'os_type' | 'firmware'>;
  /** Observed only: the storage domain of each disk that came from its template. */
  inherited_domains?: Reference[];
}
