/** What an object has that its spec does not describe, such as snapshots. A delete takes it along. */
import type { Client, Extra, HostContext, Kind, Observation } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';
import { track } from '../providers/hosts.ts';

/** By the key of each record that the plan deletes, if it has any. */
export type ExtrasByKey = ReadonlyMap<string, readonly Extra[]>;

export async function extrasOf(
  host: HostContext<Client>,
  kind: Kind,
  record: StoredObject,
  seen: Observation,
  lineage: string,
): Promise<Extra[]> {
  const extras = (await kind.read.extras?.(host, track(record, lineage), seen)) ?? [];
  // The firmware or TPM state of a machine that was never finished holds nobody's data.
  return extras.filter(({ own }) => !own || record.phase !== 'creating');
}

/** Names the extras that somebody has added, other than the `known` ones. */
export function addedByOthers(extras: readonly Extra[], known: readonly string[] = []): string[] {
  return extras.flatMap(({ what, own }) => (own || known.includes(what) ? [] : what));
}

/** Names what a delete would take along, and was not `known` when it was approved. */
export function gainedSince(known: readonly string[] | undefined, extras: readonly Extra[]): string[] {
  return addedByOthers(
    extras.filter(({ stays }) => !stays),
    known,
  );
}
