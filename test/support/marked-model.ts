import type { ModelHost } from '../../fixtures/sim/host.ts';
import { importObject } from '../../src/engine/actions/import.ts';
import { planRecovery } from '../../src/engine/actions/recover.ts';
import type { Mark } from '../../src/model/mark.ts';
import type { Kind } from '../../src/sdk/index.ts';
import { amended, Model } from './model.ts';
import { locked, sessionOf } from './session.ts';

/** A model whose objects carry marks, list their parts, and can be read back. `world` shares another's host. */
export function adoptable(world?: { host: ModelHost; marks: Map<string, Mark> }, more = (kind: Kind) => kind) {
  const marks = world?.marks ?? new Map<string, Mark>();
  const adjust = (kind: Kind): Kind => {
    const markable = kind.meta.name !== 'model.unmarked';
    return amended(kind, {
      read: {
        async observe(...args) {
          const seen = await kind.read.observe(...args);
          return seen && { ...seen, mark: marks.get(seen.id) };
        },
        search: async (...args) =>
          ((await kind.read.search?.(...args)) ?? []).map((it) => ({ ...it, mark: marks.get(it.id) })),
      },
      write: {
        async create(context) {
          await kind.write.create(context);
          if (markable) marks.set(context.object.id ?? '', context.object.mark);
        },
        rewriteMark: async ({ id, object, step }) => step('mark', async () => markable && marks.set(id, object.mark)),
      },
      adoption: {
        async adopt({ client }, { id }) {
          const { part, extra } = client.host.get(id).holds;
          return {
            parts: { ...(part && { 'disks["root"]': { id: part } }), ...(extra && { 'disks["data"]': { id: extra } }) },
          };
        },
        async verify(_, { id }, { flavor }) {
          const { whole, values } = model.host.get(id);
          if (markable || flavor === undefined) return undefined;
          if (!whole) return { is: 'broken', why: 'its upload was cut short' };
          return values.flavor === flavor ? { is: 'proved' } : { is: 'different', why: 'it differs from its source' };
        },
      },
    });
  };
  const model: Model = new Model((kind) => more(adjust(kind)));
  for (const [id, object] of world?.host.objects ?? []) model.host.objects.set(id, object);
  const byHand = (name: string, values = {}, holds = {}, kind = 'model.chosen') =>
    model.host.add({ id: `id-of-${name}`, kind, name, values, holds, whole: true }, true);
  const runImport = (address: string, name: string) =>
    locked(model, async (state) => importObject(await sessionOf(model, undefined, state), state, address, name));
  const recover = async (lineage?: string) => {
    const recovery = await planRecovery(await sessionOf(model), lineage);
    await locked(model, async (state) => state.commit(recovery.commit((await state.read()).lineage)), recovery.lineage);
    return recovery;
  };
  return Object.assign(model, { marks, byHand, runImport, recover });
}
