/**
 * The records of a move by a copy. While it runs, the copy has a record of its own. The switch swaps the two keys, so the
 * object keeps its incarnation, and the source is left as a deposed record under the key of the copy.
 */
import { mapReferences } from '../../model/reference.ts';
import type { StoredObject } from '../../state/records.ts';
import { Interrupted, messageOf, UserError } from '../../util/errors.ts';
import { distinct, equal } from '../../util/json.ts';
import { track } from '../providers/hosts.ts';
import { sameHost } from '../providers/providers.ts';
import { RecordIndex } from './record-index.ts';
import { observationOf, presenceOf, type RefreshContext } from './refresh.ts';

type Mapper = Parameters<typeof mapReferences>[1];

function withReferences(record: StoredObject, change: Mapper): StoredObject {
  const { spec, unfinished } = record;
  return {
    ...record,
    spec: mapReferences(spec, change),
    unfinished: unfinished && { ...unfinished, specs: mapReferences(unfinished.specs, change) },
  };
}

/** The record with its references and edges led to other records. `keys` maps the old keys to the new. */
export function withKeys(record: StoredObject, keys: ReadonlyMap<string, string>): StoredObject {
  return {
    ...withReferences(record, (one) => ({ ...one, incarnation: keys.get(one.incarnation ?? '') ?? one.incarnation })),
    edges: record.edges.map((edge) => ({ ...edge, key: keys.get(edge.key ?? '') ?? edge.key })),
  };
}

/** What the record of an object becomes once its copy has taken over. `keys` has the new key of each source. */
export function asSource(record: StoredObject, keys: ReadonlyMap<string, string>): StoredObject {
  const key = keys.get(record.key) as string;
  return { ...withKeys(record, keys), key, deposed: true, movedTo: record.key, awaitsTakeover: undefined };
}

/** A copy holds the specs that were applied to its source as those of an unfinished update. */
function asSuccessor(source: StoredObject, copy: StoredObject): StoredObject {
  const { specs: [spec = copy.spec, ...others] = [], fields = [], ...rest } = copy.unfinished ?? {};
  const { key, phase, everReady, readyFailed, triggers, stopped, lifecycle } = source;
  return {
    ...copy,
    ...{ key, phase, everReady, readyFailed, triggers, stopped, spec },
    ...{ deposed: undefined, copyOf: undefined, intent: undefined, createFinished: undefined },
    firstToken: source.firstToken ?? source.token,
    done: distinct([...source.done, ...copy.done]),
    lifecycle: { ...lifecycle, keepData: true },
    unfinished: { specs: distinct([...others, copy.spec]), fields, ...rest },
  };
}

/** Returns the records that change when these copies, which are whole, take the places of their sources. */
export function switchTo(copies: readonly StoredObject[], records: RecordIndex): StoredObject[] {
  const toSource = new Map(copies.map(({ key, copyOf = '' }) => [copyOf, key]));
  const toObject = new Map(copies.map(({ key, copyOf = '' }) => [key, copyOf]));
  const sourceOf = (copy: StoredObject) => records.get(copy.copyOf ?? '') as StoredObject;
  const swapped = copies.flatMap((copy) => [
    asSource(sourceOf(copy), toSource),
    asSuccessor(sourceOf(copy), withKeys(copy, toObject)),
  ]);
  const [first] = copies as [StoredObject];
  const [from, to] = [sourceOf(first).connection, first.connection];
  // On one host the users of an object have followed it. Otherwise they are still with its source.
  const follow: Mapper = (reference) => {
    const { id, spec } = copies.find(({ copyOf }) => copyOf === reference.incarnation) ?? {};
    return id === undefined ? reference : { ...reference, $to: id, name: spec?.name as string | undefined };
  };
  const users = records.all().flatMap((record) => {
    if (toSource.has(record.key) || toObject.has(record.key)) return [];
    const changed = sameHost(from, to)
      ? withReferences(record, follow)
      : sameHost(record.connection, from) && withKeys(record, toSource);
    return changed && !equal(changed, record) ? [changed] : [];
  });
  return [...swapped, ...users];
}

/** For a source that `awaitsTakeover`: asks the hosts, and returns the records that change by the answer. */
export async function settleTakeover(
  source: StoredObject,
  records: RecordIndex,
  { catalog, hosts, lineage }: RefreshContext,
): Promise<StoredObject[]> {
  const copies = source.awaitsTakeover?.flatMap((key) => records.get(key) ?? []) ?? [];
  const copy = copies.find(({ copyOf }) => copyOf === source.key);
  const stays = [{ ...source, awaitsTakeover: undefined }];
  if (!copy) return stays;
  const kind = catalog.kind(source.kind);
  const locate = async (one: StoredObject) => ({
    ...(await hosts.context(one.connection, false)),
    object: track(one, lineage),
  });
  const target = await locate(copy);
  if (!(await kind.relocation?.hasTakenOver?.(await locate(source), target))) return stays;
  const seen = observationOf(await presenceOf(target, kind, copy, lineage));
  if (!seen) throw new UserError(`its copy has taken over, but cannot be read on ${copy.connection.provider}`);
  return switchTo(
    copies.map((one) => (one === copy ? { ...copy, id: seen.id } : one)),
    records,
  );
}

/** Settles the moves that were cut off as their copies took over. `inDoubt` has an error for each record of the rest. */
export async function settleMoves(
  stored: readonly StoredObject[],
  context: RefreshContext,
): Promise<{ records: readonly StoredObject[]; inDoubt: ReadonlyMap<string, unknown> }> {
  const inDoubt = new Map<string, unknown>();
  const waiting = stored.filter(({ awaitsTakeover }) => awaitsTakeover);
  if (waiting.length === 0) return { records: stored, inDoubt };
  const records = new RecordIndex(stored);
  for (const { key, address, awaitsTakeover = [] } of waiting) {
    try {
      records.apply({ put: await settleTakeover(records.get(key) as StoredObject, records, context) });
    } catch (cause) {
      if (cause instanceof Interrupted) throw cause;
      const error = new UserError(
        `the move of ${address} was cut off, and it is not known which copy has the newest data: ${messageOf(cause)}`,
        `Start neither, and apply again once both hosts answer. If one is lost for good, forget it with "vmctl state rm --provider KEY".`,
      );
      for (const copy of awaitsTakeover) inDoubt.set(copy, error).set(records.get(copy)?.copyOf ?? key, error);
    }
  }
  return { records: records.all(), inDoubt };
}
