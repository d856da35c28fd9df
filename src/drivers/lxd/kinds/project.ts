import * as z from 'zod';
import { claim, defineKind } from '../../../sdk/index.ts';
import type { LxdClient } from '../api/client.ts';
import { unlessMissing } from '../api/errors.ts';
import { routeOf } from '../api/route.ts';
import { imagesIn } from './image/read.ts';
import { profilesIn } from './instance/profiles.ts';
import { pools } from './pool.ts';
import { configField, expandConfig, sameSize } from './shared/config.ts';
import { type Dependent, dependentsAt } from './shared/dependents.ts';
import { type Entity, entitySchema, markOf, retryWrite } from './shared/entity.ts';
import { Entries } from './shared/entries.ts';
import { addedDevices, addedKeys } from './shared/extras.ts';
import { descriptionField, objectName } from './shared/fields.ts';
import type { EntryNotes } from './shared/notes.ts';
import { declarable, type Host, isTrue } from './shared/scope.ts';
import { heldInTrash } from './trash/held.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name on the server.'),
  description: descriptionField,
  config: configField('features.images or limits.instances'),
});

type Spec = z.output<typeof schema>;

/** The features that a new project has unless it says otherwise. */
const DEFAULT_FEATURE = /^features\.(images|profiles|storage\.(volumes|buckets))$/;

/** LXD 5.0 leaves some volumes out of `used_by`, and would delete the project and lose track of their data. */
async function contentsOf(host: Host, { name, config, used_by }: Entity): Promise<Dependent[]> {
  const inPools = (await pools.all(host)).flatMap((pool) => pool.used_by);
  const images = isTrue(config['features.images']) ? await imagesIn(host, name) : [];
  const hasZones = isTrue(config['features.networks.zones']) || isTrue(config['features.networks']);
  const zones = hasZones ? await host.client.find({ path: ['network-zones'], project: name }, z.array(z.string())) : [];
  const staysBehind = (url: string) => {
    const { path, project } = routeOf(url);
    if (project !== name || path.join('/') === 'profiles/default') return false;
    return path[0] !== 'images' || images.some(({ fingerprint, cached }) => fingerprint === path[1] && !cached);
  };
  const all = await dependentsAt(host, [...used_by, ...inPools, ...(zones ?? [])].filter(staysBehind));
  return [...new Map(all.map((item) => [item.ids[0] ?? item.label, item])).values()];
}

const projects = new Entries<Spec, Entity>({
  reply: entitySchema,
  path: () => ['projects'],
  nameOf: ({ name }) => name,
  createBody: ({ name }) => ({ name }),
  read: ({ name }) => ({ values: { name }, attributes: {} }),
  contents: (entity, { host }) => contentsOf(host, entity),
  usedBy: () => [],
  isFilledIn: (key, { config }) => DEFAULT_FEATURE.test(key) && isTrue(config[key]),

  // Its default profile goes with it.
  async extras({ name, config }, { mark }, host) {
    if (!isTrue(config['features.profiles'])) return [];
    const profile = (await profilesIn(host, name)).find((item) => item.name === 'default');
    if (!profile || markOf(profile)?.state === mark.state) return [];
    const added = [...addedDevices(profile.devices, []), ...addedKeys(profile.config, [])];
    return added.map(({ what }) => ({ what: `${what} of its default profile` }));
  },
});

export const project = defineKind<LxdClient, Spec, EntryNotes>({
  meta: {
    name: 'lxd.project',
    description: 'A project, which keeps instances, and by its features also images, profiles and volumes, apart.',
    schema,
    attributes: {},
    rules: { name: 'replace', description: 'none', config: { effect: 'live', same: sameSize } },
    removal: 'none',
  },

  plan: {
    expand: (spec, tools) => ({ ...spec, config: expandConfig(spec.config, tools) }),
    claims: ({ name }) => [claim('project name', 'name', name)],
  },

  read: projects.readers(),

  write: {
    ...projects.writers(),

    // The images that LXD cached for the project's instances would block the delete.
    delete: (context) =>
      projects.delete(context, async ({ name, config }) => {
        if (!isTrue(config['features.images'])) return;
        for (const { fingerprint, cached } of await imagesIn(context, name)) {
          const route = { path: ['images', fingerprint], project: name };
          if (cached)
            await context.step('delete cached image', () => unlessMissing(retryWrite(context, 'DELETE', route)));
        }
      }),
  },

  trash: heldInTrash(projects),
  adoption: {
    ...projects.adoption(),
    declare: async (host, found) => (found.id === 'default' ? undefined : { fields: declarable(host, found) }),
  },
});
