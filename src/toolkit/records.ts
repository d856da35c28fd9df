import type { Recorded } from '../sdk/index.ts';
import { groupBy } from '../util/json.ts';

const indexes = new WeakMap<readonly Recorded[], ReadonlyMap<string | undefined, readonly Recorded[]>>();

/** Returns this state's record of an object, if it has one. Give `kind` where objects of two kinds can share an id. */
export function recordOf(
  host: { recorded(): readonly Recorded[] },
  id: string | null | undefined,
  kind?: string,
): Recorded | undefined {
  if (!id) return undefined;
  const all = host.recorded();
  const index = indexes.get(all) ?? groupBy(all, (record) => record.id);
  indexes.set(all, index);
  return index.get(id)?.findLast((record) => kind === undefined || record.kind === kind);
}
