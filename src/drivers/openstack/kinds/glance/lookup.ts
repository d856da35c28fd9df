/** Finds images by a pattern, tags or properties. */

import * as z from 'zod';
import type { LookupCapability, Observation } from '../../../../sdk/index.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { findByNameOrId, type Host, list } from '../../api/collection.ts';
import { isInService } from '../shared/observation.ts';
import { type GlanceImage, images } from './collection.ts';

const schema = z.object({
  name_pattern: z
    .string()
    .min(1)
    .max(255)
    .optional()
    .describe('Its whole name, where * is any text and ? one character.'),
  tags: z.array(z.string().min(1).max(255)).optional().describe('Tags that it must have, perhaps among others.'),
  owner: z.string().min(1).optional().describe('The id of the project that published it.'),
  most_recent: z.boolean().optional().describe('Takes the newest, if several images match.'),
});

type Query = z.output<typeof schema> & { id?: string; name?: string; visibility?: string };

/** A name or an id alone means one image, and the lookup follows it. Anything else is a search. */
function isSearch({ id, name, name_pattern, most_recent }: Query): boolean {
  return id === undefined && (name === undefined || name_pattern !== undefined || most_recent === true);
}

async function nameMatcher(pattern = '*'): Promise<(name: string) => boolean> {
  const { RE2JS } = await import('re2js');
  const source = pattern.replace(/[^*?]+|./g, (run) => (run === '*' ? '.*' : run === '?' ? '.' : RE2JS.quote(run)));
  const compiled = RE2JS.compile(source, RE2JS.DOTALL);
  return (name) => compiled.matches(name);
}

async function find(host: Host, query: Query): Promise<GlanceImage[]> {
  const { id, name, tags = [], owner, visibility } = query;
  // Glance lists community images only when it is asked for them.
  const filter = { ...(name !== undefined && images.byName?.(name)), visibility, owner, status: 'active' };
  const listed =
    isSearch(query) || (id === undefined && visibility === 'community')
      ? await host.once(`images ${JSON.stringify(filter)}`, () => list(host, images, filter))
      : await findByNameOrId(host, images, id ?? name ?? '');
  const hasName = await nameMatcher(query.name_pattern);
  return listed
    .filter((one) => !isSearch(query) || isInService(images, one))
    .filter(
      (one) => hasName(one.name) && tags.every((tag) => one.tags.includes(tag)) && (owner ?? one.owner) === one.owner,
    );
}

export function imageLookup<Spec extends { tags?: string[] }>(
  observe: (host: Host, image: GlanceImage) => Observation<Spec> | Promise<Observation<Spec>>,
): LookupCapability<OpenStackClient, Spec, Query> {
  return {
    schema,
    isPinned: isSearch,
    find: async (host, query) => Promise.all((await find(host, query)).map((image) => observe(host, image))),
    narrow(matches, { most_recent, tags }) {
      const createdAt = ({ attributes }: Observation<Spec>) => Date.parse(String(attributes.created_at));
      const newest = matches.reduce((latest, one) => Math.max(latest, createdAt(one)), 0);
      const best = most_recent
        ? matches.filter((one) => createdAt(one) === newest)
        : matches.filter(({ values }) => tags && values.tags?.length === new Set(tags).size);
      return best.length > 0 ? best : matches;
    },
    remedy: ({ most_recent }) =>
      most_recent
        ? 'They were created in the same second. Add a field, or give the id.'
        : 'Add "most_recent: true" or another field, or give the id.',
  };
}
