import * as z from 'zod';
import type { Reference } from '../../../../sdk/index.ts';
import { duration, type ExpandTools, known, type Planned, reference, size, textLike } from '../../../../sdk/index.ts';
import { type GuestSpec, guestFields } from '../../../../toolkit/machine/fields.ts';
import { expandGuest } from '../../../../toolkit/machine/plan.ts';
import { declaredAcls } from '../shared/acl-use.ts';
import { type Config, compact, configField, expandConfig, lxdSize } from '../shared/config.ts';
import { type Devices, devicesField, expandDevices } from '../shared/devices.ts';
import { descriptionField, projectField, targetField } from '../shared/fields.ts';
import { expandFiles, type FilesSpec, filesField } from './files.ts';

const { ignition: _, ...machineFields } = guestFields;

export const instanceType = z
  .enum(['container', 'virtual-machine', 'vm'])
  .transform((type) => (type === 'vm' ? 'virtual-machine' : type))
  .default('container');

export const schema = z.strictObject({
  name: textLike(
    /^[a-z]([a-z\d-]{0,61}[a-z\d])?$/i,
    'An instance name is a host name: a letter, then up to 62 letters, digits and dashes.',
  ).describe('Its name, and its host name.'),
  type: instanceType.describe('What it is. vm is short for virtual-machine.'),
  image: reference('lxd.image', 'project')
    .optional()
    .describe('An alias, a fingerprint, or REMOTE:ALIAS such as images:debian/12. A VM without one has an empty disk.'),
  description: descriptionField,
  profiles: z
    .array(reference('lxd.profile', 'project'))
    .optional()
    .describe('Later ones override earlier ones. Defaults to [default].'),
  memory: size.optional().describe('Its limits.memory.'),
  vcpus: z.int().min(1).optional().describe('Its limits.cpu.'),
  config: configField('security.nesting'),
  devices: devicesField,
  files: filesField,
  running: z.boolean().default(true).describe('Whether it runs.'),
  autostart: z.boolean().optional().describe('Whether it starts with the host. By default it does if it was running.'),
  ephemeral: z.boolean().default(false).describe('Whether the server deletes it when it stops.'),
  shutdown_timeout: duration
    .optional()
    .describe('How long a clean shutdown may take before it is forced. Defaults to 60s.'),
  project: projectField,
  target: targetField,
  ...machineFields,
});

export type InstanceSpec = Omit<z.output<typeof schema>, 'devices' | 'files'> &
  Omit<GuestSpec, 'ignition'> &
  FilesSpec & { devices: Devices; acls?: Reference[] };

/** The config keys that hold first-boot data. Servers without the extension `cloud_init` have only those under `user`. */
export const FIRST_BOOT_KEYS = [
  ...['user-data', 'vendor-data', 'network-config'].flatMap((name) => [`cloud-init.${name}`, `user.${name}`]),
  'user.meta-data',
];

/** Maps each config key that the spec sets through a dedicated field, such as `memory`, to that field. */
export function keysWithFields(spec: Partial<Record<keyof InstanceSpec, unknown>>): Config {
  const ifSet = (field: keyof InstanceSpec) => (spec[field] === undefined ? undefined : field);
  return compact({
    'limits.memory': ifSet('memory'),
    'limits.cpu': ifSet('vcpus'),
    'boot.autostart': ifSet('autostart'),
    ...Object.fromEntries(FIRST_BOOT_KEYS.map((key) => [key, ifSet('cloud_init')])),
  });
}

export function configOf(spec: InstanceSpec): Config {
  const { memory, vcpus, autostart } = spec;
  return compact({
    'limits.memory': memory === undefined ? undefined : lxdSize(memory),
    'limits.cpu': vcpus?.toString(),
    'boot.autostart': autostart?.toString(),
    ...spec.config,
  });
}

export function expand(spec: Planned<InstanceSpec>, tools: ExpandTools): Planned<InstanceSpec> {
  const refuse = (field: string, message: string, remedy: string) => tools.refuse({ path: [field], message, remedy });
  if (spec.type === 'container' && spec.image === undefined)
    refuse('image', 'a container needs an image', 'Add one, such as "image: images:debian/12".');
  if (spec.running === false && spec.ephemeral === true)
    refuse('running', 'an ephemeral instance is deleted when it stops', 'Remove running or ephemeral.');
  return {
    ...expandGuest(spec, tools, { shell: true }),
    ...expandFiles(spec, tools),
    config: expandConfig(spec.config, tools, keysWithFields(spec)),
    devices: expandDevices(spec.devices, tools),
    acls: declaredAcls(Object.values(known(spec.devices) ?? {}), tools),
  };
}
