import * as z from 'zod';
import { claim, defineKind, growOnly, known, size } from '../../../sdk/index.ts';
import { recordOf } from '../../../toolkit/records.ts';
import type { LxdClient } from '../api/client.ts';
import { routeOf } from '../api/route.ts';
import { checkMembers, defineOnMembers, membersField } from './shared/cluster.ts';
import { bytesIn, type Config, compact, configField, expandConfig, lxdSize, pick, sameSize } from './shared/config.ts';
import { type Dependent, dependentsAt, labelsOf } from './shared/dependents.ts';
import { type Entity, entitySchema } from './shared/entity.ts';
import { Entries } from './shared/entries.ts';
import { descriptionField, objectName } from './shared/fields.ts';
import { unpackedImagesLock } from './shared/locks.ts';
import type { EntryNotes } from './shared/notes.ts';
import type { Host } from './shared/scope.ts';
import { heldInTrash } from './trash/held.ts';
import { sizeField } from './trash/label.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name on the server.'),
  driver: z.string().default('dir').describe('Such as dir, btrfs, zfs, lvm or ceph.'),
  source: z.string().optional().describe('A folder, device or dataset on the host. It is used at creation only.'),
  size: size.optional().describe('The size of its loop file.'),
  description: descriptionField,
  config: configField('volume.size'),
  members: membersField('source'),
});

type Spec = z.output<typeof schema>;

const reply = entitySchema.extend({ driver: z.string() });

/** The keys that a cluster takes from each member, and refuses for the pool as a whole. */
function isMemberKey({ server }: LxdClient, driver: string | undefined, key: string): boolean {
  if (key === 'size') return driver !== 'lvmcluster';
  if (key === 'lvm.vg.force_reuse') return server.server === 'incus';
  return /^(source(\.wipe|\.recover)?|zfs\.pool_name|lvm\.(thinpool|vg)_name)$/.test(key);
}

function configOf(spec: Spec): Config {
  return compact({ ...spec.config, size: spec.size === undefined ? undefined : lxdSize(spec.size) });
}

/** Where the pool is, and how the server reaches it. */
const FILLED_IN_KEY =
  /^(source|size|zfs\.pool_name|lvm\.(thinpool|vg)_name|ceph\.(cluster_name|user\.name|osd\.(pg_num|pool_name))|ceph(fs|object)\.(cluster_name|user\.name|path))$/;

const isProfile = (url: string) => routeOf(url).path[0] === 'profiles';

/** The server removes the images that it has unpacked there by itself. */
function contentsOf(host: Host, { used_by }: Entity): Promise<Dependent[]> {
  const isImage = (url: string) => routeOf(url).path[0] === 'images' || routeOf(url).path[3] === 'image';
  return dependentsAt(
    host,
    used_by.filter((url) => !isProfile(url) && !isImage(url)),
  );
}

export const pools = new Entries<Spec, z.output<typeof reply>>({
  reply,
  path: () => ['storage-pools'],
  nameOf: ({ name }) => name,
  configOf,
  createBody: ({ name, driver }) => ({ name, driver }),
  // A cluster neither shows a pool's size nor accepts one in an update.
  revise: (next, current) => ({
    ...next,
    config: pick(next.config, (key) => key !== 'size' || 'size' in current.config),
  }),
  // The server rewrites the source, such as a device to the name of its volume group, so it is not compared.
  read: ({ name, driver, config }) => ({
    values: {
      name,
      driver,
      size: bytesIn(config.size),
      config: pick(config, (key) => !/^(source|size|volatile\..*|user\.vmctl(\..*)?)$/.test(key)),
    },
    attributes: { location: config.source ?? null },
  }),
  contents: (entity, { host }) => contentsOf(host, entity),
  usedBy: ({ used_by }) => used_by.filter(isProfile),
  isAmong: ({ devices }, { name }) => Object.values(devices).some((device) => device.pool === name),
  isFilledIn: (key) => FILLED_IN_KEY.test(key),
  locks: (host) => [unpackedImagesLock(host, 'shared')],
});

export const pool = defineKind<LxdClient, Spec, EntryNotes>({
  meta: {
    name: 'lxd.pool',
    description: 'A storage pool.',
    schema,
    attributes: { location: 'Its source, as the server has it now.' },
    rules: {
      name: 'replace',
      driver: 'replace',
      source: 'replace',
      size: growOnly,
      description: 'none',
      config: { effect: 'live', same: sameSize },
      members: 'replace',
    },
    removal: 'none',
  },

  plan: {
    expand: (spec, tools) => ({
      ...spec,
      config: expandConfig(spec.config, tools, { source: 'source', size: 'size' }),
    }),
    claims: ({ name }) => [claim('pool name', 'name', name)],
  },

  read: {
    ...pools.readers(),

    async check(context) {
      const { action, object, client, spec, refuse } = context;
      if (action === 'delete') return pools.checkDelete(context);
      await checkMembers(context, 'members', Object.keys(known(spec.members) ?? {}));
      // A cluster does not show these keys, so in `config` they would be planned again for ever.
      const keys = client.server.server_clustered && context.changed('config') ? (known(spec.config) ?? {}) : {};
      for (const key of Object.keys(keys).filter((one) => isMemberKey(client, known(spec.driver), one))) {
        const message = `in a cluster, each member has its own ${key}`;
        refuse({ path: ['config', key], message, remedy: 'Move it under members.' });
      }
      const canGrow = client.has('storage_pool_loop_resize') && !client.server.server_clustered;
      if (action === 'update' && context.changed('size') && !canGrow) {
        const message = 'this server would store the new size, but not grow the pool';
        refuse({ path: ['size'], message, remedy: 'Keep the size, and grow the pool on the host.' });
      }
      const replaced = action === 'replace' && object && (await pools.findByName(context, object.spec));
      // What stays in the trash keeps the old pool there too.
      const staysKept = (id: string) => recordOf(context, id)?.kept && context.inTrash.has(id);
      const contents = (replaced ? await contentsOf(context, replaced) : []).filter(({ ids }) => !ids.some(staysKept));
      if (contents.length === 0) return;
      const message = `the pool cannot be replaced while it holds ${labelsOf(contents)}`;
      refuse({ path: [], message, remedy: 'Move or delete those first, or declare a second pool.' });
    },
  },

  write: {
    ...pools.writers(),

    async create(context) {
      const { name, driver, source } = context.spec;
      const config = compact({ ...configOf(context.spec), source });
      if (!context.client.server.server_clustered) return pools.create(context, config);
      const perMember = pick(config, (key) => isMemberKey(context.client, driver, key));
      await defineOnMembers(context, pools.collectionOf(context, context.spec), { name, driver }, perMember);
      await pools.create(
        context,
        pick(config, (key) => !Object.hasOwn(perMember, key)),
      );
    },
  },

  adoption: pools.adoption(),
  trash: heldInTrash(pools, ({ driver, config }) => ({ driver, ...sizeField(config) })),
});
