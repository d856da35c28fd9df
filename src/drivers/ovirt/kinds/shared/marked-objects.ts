/** The steps that are alike for all kinds whose id the engine chooses. */
import type { ObjectContext, StepContext } from '../../../../sdk/index.ts';
import { change, listed, remove } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import { type MarkField, ours, withMark } from './marks.ts';

/** A kind's `remark`. `root` names its element. */
export function markRewriter(collection: string, root: string, field: MarkField, namesId = false) {
  return async (context: ObjectContext<OvirtClient, unknown>): Promise<void> => {
    const { id, client, object } = context;
    const path = `${collection}/${id}`;
    const text = withMark((await client.get(path))?.text(field), object.mark, namesId ? id : undefined);
    await context.step('mark', () => change(context, 'PUT', path, { [root]: { [field]: text } }));
  };
}

/** A kind's `delete`, for an object that goes at once. */
export function deleting(collection: string, field: MarkField) {
  return async (context: StepContext<OvirtClient, unknown>): Promise<void> => {
    const entity = ours(await listed(context, collection), context.object, field);
    if (entity) await context.step('delete', () => remove(context, `${collection}/${entity.id}`));
  };
}
