/** What Neutron's kinds share. Their mark lives in the description, the only free text that a create accepts. */

import * as z from 'zod';
import { cidr, ipAddress } from '../../../../sdk/index.ts';
import { type Collection, put } from '../../api/collection.ts';
import { retryOnConflict } from '../../api/waits.ts';
import type { Update } from '../shared/contexts.ts';
import { type Described, withMark } from '../shared/description.ts';

export const description = z
  .string()
  .trim()
  .max(170)
  .optional()
  .describe('Free text of up to 170 characters. The ownership mark follows it.');
export const enabled = z.boolean().default(true).describe('Its administrative state. Disabled, it passes no traffic.');

export const routes = z.array(
  z.strictObject({
    destination: cidr.describe('The subnet to reach.'),
    nexthop: ipAddress.describe('The address to reach it through.'),
  }),
);

/** Sends, in one step, Neutron's words for each field that changed. */
export async function updateFields<Spec extends { name?: string; description?: string }>(
  context: Update<Spec>,
  collection: Collection<Described>,
  words: { readonly [Field in keyof Spec]?: () => object | Promise<object> },
): Promise<void> {
  const { spec, object, id } = context;
  const all = {
    name: () => ({ name: spec.name ?? '' }),
    description: () => ({ description: withMark(spec.description, object.mark) }),
    ...words,
  };
  const changed = Object.entries(all).filter(([field]) => context.changed(field as keyof Spec));
  const fields: object = Object.assign({}, ...(await Promise.all(changed.map(([, say]) => say?.()))));
  if (Object.values(fields).every((value) => value === undefined)) return;
  await context.step('update', () => retryOnConflict(context, () => put(context, collection, id, fields)));
}
