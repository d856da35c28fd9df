import * as z from 'zod';
import { claim, defineKind } from '../../../sdk/index.ts';
import type { LxdClient } from '../api/client.ts';
import { unlessMissing } from '../api/errors.ts';
import { configField, expandConfig, sameSize } from './shared/config.ts';
import { type Entity, entitySchema, retryWrite } from './shared/entity.ts';
import { Entries } from './shared/entries.ts';
import { descriptionField, objectName } from './shared/fields.ts';
import type { EntryNotes } from './shared/notes.ts';
import { declarable, isTrue } from './shared/scope.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name on the server.'),
  description: descriptionField,
  config: configField('features.images or limits.instances'),
});

type Spec = z.output<typeof schema>;

const projects = new Entries<Spec, Entity>({
  reply: entitySchema,
  path: () => ['projects'],
  nameOf: ({ name }) => name,
  createBody: ({ name }) => ({ name }),
  read: ({ name }) => ({ values: { name }, attributes: {} }),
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
        const reply = z.object({ fingerprint: z.string(), cached: z.boolean() });
        for (const { fingerprint, cached } of await context.client.list({ path: ['images'], project: name }, reply)) {
          const route = { path: ['images', fingerprint], project: name };
          if (cached)
            await context.step('delete cached image', () => unlessMissing(retryWrite(context, 'DELETE', route)));
        }
      }),
  },

  adoption: {
    ...projects.adoption(),
    declare: async (host, found) => (found.id === 'default' ? undefined : { fields: declarable(host, found) }),
  },
});
