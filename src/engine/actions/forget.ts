/** `vmctl state rm`: which records go, and which spares of a move take their places. */
import { isWithin } from '../../model/address.ts';
import { isManaged, type Snapshot, type StoredObject } from '../../state/records.ts';
import type { Commit } from '../../state/store.ts';
import { UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import { switchTo } from '../records/moves.ts';
import { RecordIndex } from '../records/record-index.ts';
import { recordsWithin } from './find-records.ts';

function chosenIn(snapshot: Snapshot, address: string | undefined, provider: string | undefined): StoredObject[] {
  const within = address === undefined ? snapshot.objects : recordsWithin(snapshot, address);
  const chosen = within.filter(({ connection }) => provider === undefined || isWithin(connection.provider, provider));
  if (chosen.length > 0) return chosen;
  const providers = new Set(within.map(({ connection }) => connection.provider));
  throw new UserError(
    `the state has nothing${address ? ` at ${address}` : ''} on ${provider}`,
    suggest(provider ?? '', providers),
  );
}

/** The objects of a cut-off live move count as one, since only its machine can tell which side is the newer. */
function withWholeMoves(
  chosen: readonly StoredObject[],
  records: RecordIndex,
  provider: string | undefined,
): Set<StoredObject> {
  const all = new Set(chosen);
  for (const { address, awaitsTakeover = [] } of records.all()) {
    const copies = awaitsTakeover.flatMap((key) => records.get(key) ?? []);
    const sources = copies.flatMap(({ copyOf = '' }) => records.get(copyOf) ?? []);
    const sides = [sources, copies].filter((side) => side.some((one) => all.has(one)));
    if (sides.length > 0 && provider === undefined)
      throw new UserError(
        `the move of ${address} was cut off`,
        'Run "vmctl apply" first. If a host is lost for good, name it with --provider.',
      );
    for (const record of sides.flat()) all.add(record);
  }
  return all;
}

/** If an object is forgotten and a whole spare of it is not, that spare becomes the object. */
export function forgetting(
  snapshot: Snapshot,
  address: string | undefined,
  provider: string | undefined,
): { commit: Commit; forgotten: StoredObject[] } {
  const records = new RecordIndex(snapshot.objects);
  const forgotten = [...withWholeMoves(chosenIn(snapshot, address, provider), records, provider)];
  const gone = new Set(forgotten.map(({ key }) => key));
  const mayHaveTakenOver = new Set(forgotten.flatMap(({ awaitsTakeover = [] }) => awaitsTakeover));
  const spares = records
    .all()
    .filter(
      (one) => isManaged(one) && !one.deleting && !gone.has(one.key) && gone.has(one.copyOf ?? one.movedTo ?? ''),
    );
  const copies = spares.filter(
    ({ key, copyOf, createFinished }) => copyOf && (createFinished || mayHaveTakenOver.has(key)),
  );

  // The switch swaps the keys, so the sources are then under those of their copies.
  records.apply({ put: copies.length > 0 ? switchTo(copies, records) : [] });
  records.apply({
    remove: [...gone].map((key) => copies.find(({ copyOf }) => copyOf === key)?.key ?? key),
    put: spares.flatMap((source) => (source.movedTo ? { ...source, movedTo: undefined, deposed: undefined } : [])),
  });
  return { commit: records.since(snapshot.objects), forgotten: forgotten.filter(({ phase }) => phase !== 'abandoned') };
}
