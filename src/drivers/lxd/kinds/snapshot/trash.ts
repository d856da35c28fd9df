/** Keeps a declared snapshot where it is, under another name. Its config cannot change, so its parent has the label. */
import { formatMark, type KeptObject, type Need, parseMark, type TrashCapability } from '../../../../sdk/index.ts';
import { parseTrashLabel, trashLabel, trashName } from '../../../../toolkit/trash.ts';
import { UserError } from '../../../../util/errors.ts';
import type { JsonObject } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import { ensure } from '../../api/errors.ts';
import { outlastChanges } from '../../api/operations.ts';
import { below } from '../../api/route.ts';
import { pick } from '../shared/config.ts';
import { retryWrite } from '../shared/entity.ts';
import { lockOn } from '../shared/locks.ts';
import type { Host } from '../shared/scope.ts';
import { importedKey } from '../shared/snapshot-marks.ts';
import { LABEL_KEY, labelKey } from '../trash/label.ts';
import { allParents, type Parent, snapshotsOf } from './parents.ts';
import { type Context, editParent, find, mayBeOfCopy, type Notes, parentFor, type Spec } from './read.ts';

function needsOf({ values: { instance, volume } }: Parent): Need[] {
  return [{ kind: volume ? 'lxd.volume' : 'lxd.instance', id: (volume ?? instance)?.$to ?? '' }];
}

async function locate(context: Context) {
  const parent = await parentFor(context, context.object);
  if (parent) await outlastChanges(context, parent.route);
  const ours = parent && (await find(context, parent, context.object));
  if (!ours) throw new UserError('it has gone from the server', 'Apply again.');
  return { parent, name: ours.found.name };
}

async function rename(context: Context, parent: Parent, from: string, name: string): Promise<void> {
  if (from === name) return;
  const isRenamed = async () => (await find(context, parent, context.object))?.found.name === name;
  const work = () => ensure(retryWrite(context, 'POST', below(parent.route, 'snapshots', from), { name }), isRenamed);
  await context.step('rename', work, [lockOn(context, parent.route)]);
}

async function keptIn(host: Host, parent: Parent): Promise<KeptObject[]> {
  const found: KeptObject[] = [];
  for (const [key, value] of Object.entries(parent.config)) {
    const [mark, label] = [parseMark(value), parseTrashLabel(value)];
    if (!mark || !label || key !== labelKey(mark)) continue;
    const snapshot = (await snapshotsOf(host, parent)).find(({ name }) => name === trashName(label.name, mark));
    if (!snapshot) continue;
    // The spec names its parent as that was before it was kept.
    const field = parent.values.volume ? 'volume' : 'instance';
    const was = {
      ...parent.values[field],
      ...pick(parseTrashLabel(parent.config[LABEL_KEY]) ?? {}, (one) => one === 'name'),
    };
    const spec = { ...parent.values, [field]: was, name: label.name, stateful: snapshot.stateful === true };
    found.push({
      ...{ id: `${parent.id}/${snapshot.name}`, mark, until: label.until, needs: needsOf(parent) },
      spec: spec as unknown as JsonObject,
      notes: { unmarked: importedKey(mark) in parent.config },
    });
  }
  return found;
}

export const trash: TrashCapability<LxdClient, Spec, Notes> = {
  inside: true,

  async assess(host, object) {
    const parent = await parentFor(host, object);
    return parent && !mayBeOfCopy(parent, object)
      ? { needs: needsOf(parent) }
      : { refusal: 'its parent may be a copy' };
  },

  async keep(context) {
    const { spec, object, until } = context;
    const { parent, name } = await locate(context);
    const label = { [labelKey(object.mark)]: `${formatMark(object.mark)} ${trashLabel(spec.name, until)}` };
    const work = () => editParent(context, parent, (now) => ({ ...now, ...label }));
    await context.step('label its parent', work, [lockOn(context, parent.route)]);
    await rename(context, parent, name, trashName(spec.name, object.mark));
  },

  async restore(context) {
    const { spec, object } = context;
    const { parent, name } = await locate(context);
    await rename(context, parent, name, spec.name);
    const work = () => editParent(context, parent, (now) => pick(now, (key) => key !== labelKey(object.mark)));
    await context.step('unlabel its parent', work, [lockOn(context, parent.route)]);
  },

  find: async (host) => (await Promise.all((await allParents(host)).map((parent) => keptIn(host, parent)))).flat(),
};
