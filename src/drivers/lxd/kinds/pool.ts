import * as z from 'zod';
import { claim, defineKind, growOnly, known, size } from '../../../sdk/index.ts';
import type { LxdClient } from '../api/client.ts';
import { routeOf } from '../api/route.ts';
import { instancesIn } from './instance/read.ts';
import { checkMembers, defineOnMembers, membersField } from './shared/cluster.ts';
import { bytesIn, type Config, compact, configField, expandConfig, lxdSize, pick, sameSize } from './shared/config.ts';
import { entitySchema } from './shared/entity.ts';
import { Entries } from './shared/entries.ts';
import { descriptionField, objectName } from './shared/fields.ts';
import type { EntryNotes } from './shared/notes.ts';
import { type Host, idOf } from './shared/scope.ts';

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

const MEMBER_KEY = /^(source|source\.wipe|size|zfs\.pool_name|lvm\.(thinpool|vg)_name)$/;

function configOf(spec: Spec): Config {
  return compact({ ...spec.config, size: spec.size === undefined ? undefined : lxdSize(spec.size) });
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
      config: pick(config, (key) => !/^(source|size|volatile\..*|user\.vmctl)$/.test(key)),
    },
    attributes: { location: config.source ?? null },
  }),
});

/** The instances and custom volumes in it, with their ids. */
async function contentsOf(host: Host, spec: Spec): Promise<{ id: string | undefined; label: string }[]> {
  const routes = ((await pools.findByName(host, spec))?.used_by ?? []).map(routeOf);
  const contents = routes.map(async ({ path, project = 'default' }) => {
    const name = path.at(-1) ?? '';
    if (path.includes('snapshots')) return [];
    if (path[3] === 'custom') return [{ id: idOf(host, project, spec.name, name), label: `volume ${name}` }];
    if (path[0] !== 'instances') return [];
    const instance = (await instancesIn(host, project)).find((item) => item.name === name);
    return [{ id: instance?.config['volatile.uuid'], label: `instance ${name}` }];
  });
  return (await Promise.all(contents)).flat();
}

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
      const { action, object, client, spec, leaving, refuse } = context;
      if (action !== 'delete') await checkMembers(context, 'members', Object.keys(known(spec.members) ?? {}));
      const canGrow = client.has('storage_pool_loop_resize') && !client.server.server_clustered;
      if (action === 'update' && context.changed('size') && !canGrow) {
        const message = 'this server would store the new size, but not grow the pool';
        refuse({ path: ['size'], message, remedy: 'Keep the size, and grow the pool on the host.' });
      }
      if (!object || action === 'update') return;
      const contents = await contentsOf(context, object.spec);
      const blockers = action === 'replace' ? contents : contents.filter(({ id }) => !id || !leaving.has(id));
      if (blockers.length === 0) return;
      const message = `the pool cannot be ${action}d while it holds ${blockers.map(({ label }) => label).join(', ')}`;
      refuse({ path: [], message, remedy: 'Move or delete those first, or declare a second pool.' });
    },
  },

  write: {
    ...pools.writers(),

    async create(context) {
      const { name, driver, source } = context.spec;
      const config = compact({ ...configOf(context.spec), source });
      if (!context.client.server.server_clustered) return pools.create(context, config);
      const perMember = pick(config, (key) => MEMBER_KEY.test(key));
      await defineOnMembers(context, pools.collectionOf(context, context.spec), { name, driver }, perMember);
      await pools.create(
        context,
        pick(config, (key) => !MEMBER_KEY.test(key)),
      );
    },
  },

  adoption: pools.adoption(),
});
