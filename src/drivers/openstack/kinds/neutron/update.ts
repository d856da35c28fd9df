import { type Collection, put } from '../../api/collection.ts';
import { retryOnConflict } from '../../api/waits.ts';
import type { Update } from '../shared/contexts.ts';
import { type Described, withMark } from '../shared/description.ts';

/** Updates the changed fields in one step. `requests` returns the part of the request body for each field. */
export async function updateFields<Spec extends { name?: string; description?: string }>(
  context: Update<Spec>,
  collection: Collection<Described>,
  requests: { readonly [Field in keyof Spec]?: () => object | Promise<object> },
): Promise<void> {
  const { spec, object, id } = context;
  const all = {
    name: () => ({ name: spec.name ?? '' }),
    description: () => ({ description: withMark(spec.description, object.mark) }),
    ...requests,
  };
  const changed = Object.entries(all).filter(([field]) => context.changed(field as keyof Spec));
  const fields: object = Object.assign({}, ...(await Promise.all(changed.map(([, request]) => request?.()))));
  if (Object.values(fields).every((value) => value === undefined)) return;
  await context.step('update', () => retryOnConflict(context, () => put(context, collection, id, fields)));
}
