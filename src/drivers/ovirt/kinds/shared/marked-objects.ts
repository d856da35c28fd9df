/** The steps shared by the kinds whose id the engine chooses, and which are therefore found by their mark. */
import { type Mark, type ObjectContext, type StepContext, shortToken } from '../../../../sdk/index.ts';
import { change, listed, remove } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import { type MarkField, oursAmong, withMark } from './marks.ts';

/** Returns a kind's `rewriteMark`. `root` is the name of its XML element. */
export function markRewriter(collection: string, root: string, field: MarkField, namesId = false) {
  return async (context: ObjectContext<OvirtClient, unknown>): Promise<void> => {
    const { id, client, object } = context;
    const path = `${collection}/${id}`;
    const text = withMark((await client.get(path))?.text(field), object.mark, namesId ? id : undefined);
    await context.step('mark', () => change(context, 'PUT', path, { [root]: { [field]: text } }));
  };
}

/** Returns a kind's `delete`, for an object that the engine removes at once. */
export function deleter(collection: string, field: MarkField) {
  return async (context: StepContext<OvirtClient, unknown>): Promise<void> => {
    const entity = oursAmong(await listed(context, collection), context.object, field);
    if (entity) await context.step('delete', () => remove(context, `${collection}/${entity.id}`));
  };
}

/** The name that an object has while another takes its old one, until its own update gives it the new one. */
export const interimName = ({ token }: Mark) => `vmctl-${shortToken(token)}`;

/** Returns the `release` of a kind whose only claim is its name. */
export function nameReleaser(collection: string, root: string) {
  return (context: ObjectContext<OvirtClient, unknown>): Promise<void> =>
    context.step('release name', () =>
      change(context, 'PUT', `${collection}/${context.id}`, { [root]: { name: interimName(context.object.mark) } }),
    );
}
