import * as z from 'zod';
import {
  type FieldRule,
  ipAddress,
  isReference,
  known,
  nameOf,
  type Planned,
  type Reference,
  reference,
  sameTarget,
  size,
  textLike,
} from '../../../../../sdk/index.ts';
import { type GuestSpec, guestFields, guestRules } from '../../../../../toolkit/machine/fields.ts';
import { renderCloudInit, renderIgnition } from '../../../../../toolkit/machine/first-boot/documents.ts';
import { powerRule } from '../../../../../toolkit/machine/power/fields.ts';
import { metadata, objectName, printable, sizeIn, withPlainKeys } from '../../shared/fields.ts';
import { firstBootIsFixed, settingIsFixed, zoneRule } from './keep-data/rules.ts';

const nic = z.strictObject({
  name: z.string().optional().describe("What wait_for calls it. Defaults to its port's or network's name."),
  port: reference('openstack.port').optional().describe('A port, which outlives the server.'),
  network: reference('openstack.network')
    .optional()
    .describe('Or a network, on which Nova makes a port that goes with the server.'),
  address: ipAddress.optional().describe('With network: the address to take.'),
});

const bootVolume = z.strictObject({
  image: reference('openstack.image')
    .optional()
    .describe('The image to fill a new volume from. The volume goes with the server.'),
  size: sizeIn('GiB').optional().describe('The size of that volume. It can grow in place.'),
  type: z.string().optional().describe('The volume type of that volume.'),
  availability_zone: z
    .string()
    .optional()
    .describe("The zone of that volume. Defaults to the server's, if Cinder has a zone of that name."),
  volume: reference('openstack.volume').optional().describe('Or a volume to boot from, which outlives the server.'),
});

export const schema = z.strictObject({
  name: printable(objectName).describe(objectName.description ?? ''),
  description: printable(z.string().max(255)).optional().describe('Free text.'),
  flavor: reference('openstack.flavor').optional().describe('Its size. A change resizes it, with a restart.'),
  vcpus: z
    .int()
    .min(1)
    .optional()
    .describe('Instead of flavor: takes the smallest flavor with this many CPUs or more.'),
  memory: size.optional().describe('Instead of flavor: takes the smallest flavor with this much memory or more.'),
  image: reference('openstack.image')
    .optional()
    .describe('What its root disk is made from. A change replaces the server.'),
  boot_volume: bootVolume.optional().describe('Instead of image: boots it from a Cinder volume.'),
  interfaces: z.array(nic).default([]).describe('Its network interfaces. Any that others attach are left alone.'),
  volumes: z
    .array(reference('openstack.volume'))
    .default([])
    .describe('Its data volumes. Any that others attach are left alone.'),
  security_groups: z
    .array(reference('openstack.security_group'))
    .optional()
    .describe("For the interfaces that name a network. Defaults to the project's default group."),
  keypair: reference('openstack.keypair').optional().describe('The key to install at first boot.'),
  server_group: reference('openstack.server_group').optional().describe('The group whose policy places it.'),
  availability_zone: z
    .string()
    .optional()
    .describe('Where it runs. By default the cloud chooses. Under keep_data, a change moves it, with a restart.'),
  config_drive: z
    .boolean()
    .optional()
    .describe('Whether first-boot data comes on a disk, as well as over the network.'),
  metadata: withPlainKeys(metadata).optional().describe('Keys and values for the guest and for other tools.'),
  tags: z
    .array(textLike(/^[^,/]{1,60}$/, 'Use up to 60 characters, with no comma or slash.'))
    .optional()
    .describe('Its tags, all of them.'),
  running: z.boolean().default(true).describe('Whether it is powered on.'),
  ...guestFields,
});

export type Interface = z.output<typeof nic>;

export interface Spec extends z.output<typeof schema>, GuestSpec {
  /** The resource addresses of its declared ports that should have an IP address. */
  addressed_ports?: string[];
  /** For each of `volumes`, whether it is a declared volume that several servers can have at once. */
  multiattach?: boolean[];
  /** Observed only: every attached volume. They show the plan what a restored state has lost track of. */
  attached_volumes?: Reference[];
  /** Observed only: the last applied flavor, if the only way back to it is to revert a resize. */
  resized_from?: Reference;
  /** Observed only: the zone of its host. */
  current_zone?: string;
}

export const rules = {
  ...guestRules,
  cloud_init: { effect: 'replace', keepingData: firstBootIsFixed },
  name: 'none',
  description: 'none',
  flavor: {
    effect({ after }, seen) {
      const from = seen?.values.resized_from;
      return isReference(after) && isReference(from) && sameTarget(after, from) ? 'data-loss' : 'restart';
    },
  },
  vcpus: 'restart',
  memory: 'restart',
  image: 'replace',
  boot_volume: 'replace',
  interfaces: { effect: 'live', unordered: true, affects: ['ip', 'ips'] },
  volumes: { effect: 'live', unordered: true },
  security_groups: { effect: 'live', unordered: true },
  // The key is installed only at first boot, so a new key under the same name does not replace the server.
  keypair: {
    effect: ({ before, after }) =>
      isReference(before) && isReference(after) && nameOf(before) === nameOf(after) ? 'ignore' : 'replace',
    keepingData: firstBootIsFixed,
  },
  server_group: { effect: 'replace', keepingData: settingIsFixed },
  availability_zone: zoneRule,
  config_drive: { effect: 'replace', keepingData: settingIsFixed },
  metadata: 'none',
  tags: { effect: 'none', unordered: true },
  running: powerRule,
  addressed_ports: 'transient',
  multiattach: 'transient',
  attached_volumes: 'transient',
  resized_from: 'transient',
  current_zone: 'transient',
} as const satisfies Record<keyof Spec, FieldRule>;

export function interfaceName({ name, port, network }: Planned<Interface>): unknown {
  const target = known(port ?? network);
  return name ?? (target && nameOf(target));
}

export function userDataOf({ cloud_init, ignition, name }: Spec): string | undefined {
  if (ignition !== undefined) return renderIgnition(ignition);
  return cloud_init && renderCloudInit(cloud_init, name).user_data;
}
