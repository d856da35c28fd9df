import * as z from 'zod';
import { parseMark } from '../../../../sdk/index.ts';
import { listOf } from '../../../../transport/reply.ts';
import { type Collection, text } from '../../api/collection.ts';
import { MARK_KEY, madeFrom, TRASH_KEY } from '../shared/ownership.ts';

/** Most fields are optional, because Nova returns little more than the id of a server in an unreachable cell. */
const server = z.object({
  id: z.string(),
  name: text,
  status: z.string(),
  description: text,
  metadata: z.record(z.string(), z.string()).default({}),
  tags: listOf(z.string()),
  key_name: text,
  locked: z.boolean().nullish(),
  flavor: z
    .object({
      original_name: text,
      vcpus: z.number(),
      ram: z.number(),
      disk: z.number(),
      ephemeral: z.number().default(0),
    })
    .optional()
    .catch(undefined),
  image: z.object({ id: z.string() }).optional().catch(undefined),
  fault: z.object({ message: text }).nullish(),
  /** Absent unless the user is an administrator. */
  'OS-EXT-SRV-ATTR:user_data': z.string().nullish(),
  'OS-EXT-STS:task_state': text,
  'OS-EXT-AZ:availability_zone': text,
  'os-extended-volumes:volumes_attached': listOf(
    z.object({ id: z.string(), delete_on_termination: z.boolean().optional() }),
  ),
});

const flavor = z.object({
  id: z.string(),
  name: text,
  description: text,
  vcpus: z.number(),
  ram: z.number(),
  disk: z.number(),
  'os-flavor-access:is_public': z.boolean().optional(),
  extra_specs: z.record(z.string(), z.string()).optional(),
});

const keypair = z.object({ name: z.string(), public_key: z.string(), fingerprint: text });

const serverGroup = z.object({ id: z.string(), name: text, policy: z.string(), members: listOf(z.string()) });

export type Server = z.output<typeof server>;
export type Flavor = z.output<typeof flavor>;

export const servers: Collection<Server> = {
  what: 'server',
  service: 'Nova',
  path: 'servers',
  one: 'server',
  many: 'servers',
  item: server,
  detailed: true,
  markOf: ({ metadata }) => parseMark(metadata[MARK_KEY]),
  labelOf: ({ metadata }) => metadata[TRASH_KEY],
  isBeingDeleted: (item) => item.status.endsWith('DELETED') || item['OS-EXT-STS:task_state'].endsWith('deleting'),
};

/** The image that it was made from. Undefined if it boots from a volume. */
export const sourceImageId = ({ image, metadata }: Server) => image && madeFrom(image.id, metadata);

export const flavors: Collection<Flavor> = {
  what: 'flavor',
  service: 'Nova',
  path: 'flavors',
  one: 'flavor',
  many: 'flavors',
  item: flavor,
  detailed: true,
  markOf: ({ description }) => parseMark(description),
};

/** The microversion from which a key pair's name may hold "@" and ".". */
export const WIDER_KEY_NAMES = 92;

/** A key pair's name is its id. In a list, each item has a further `keypair` wrapper. */
export const keypairs: Collection<z.output<typeof keypair> & { id: string }> = {
  what: 'key pair',
  service: 'Nova',
  path: 'os-keypairs',
  one: 'keypair',
  many: 'keypairs',
  newestNova: WIDER_KEY_NAMES,
  item: z
    .union([keypair, z.object({ keypair }).transform((wrapped) => wrapped.keypair)])
    .transform((item) => ({ ...item, id: item.name })),
};

export const serverGroups: Collection<z.output<typeof serverGroup>> = {
  what: 'server group',
  service: 'Nova',
  path: 'os-server-groups',
  one: 'server_group',
  many: 'server_groups',
  item: serverGroup,
};
