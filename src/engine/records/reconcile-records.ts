import type { Observation } from '../../sdk/index.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import type { JsonObject } from '../../util/json.ts';
import { sameHost } from '../providers/providers.ts';
import { RecordIndex, reinstate, retire } from './record-index.ts';
import type { Presence, RefreshedRecord } from './refresh.ts';

/** How long a host that cannot be asked is still tried, for the sake of a create that may have landed there. */
const SILENT_HOST_MS = 7 * 24 * 3_600_000;

/** The state as the hosts say it is. Apply commits this before anything else; plan only reads it. */
export interface Reconciled {
  readonly records: RecordIndex;
  /** By key. */
  readonly presenceByKey: ReadonlyMap<string, Presence>;
  /** By address: what existed and was deleted behind our back. */
  readonly vanished: ReadonlyMap<string, StoredObject>;
}

export function withObservation(object: StoredObject, { id, values, attributes }: Observation): StoredObject {
  // Finding the object by its token accounts for one unanswered call.
  const openCalls = object.id === undefined ? Math.max(0, object.openCalls - 1) : object.openCalls;
  return { ...object, id, openCalls, attributes, seen: values as JsonObject };
}

/** Pure. Decides what every record means now that its host has been asked. */
export function reconcileRecords(refreshed: readonly RefreshedRecord[], now: number): Reconciled {
  const records = new RecordIndex(refreshed.map(({ object }) => object));
  const presenceByKey = new Map(refreshed.map(({ object, presence }) => [object.key, presence]));
  const vanished = new Map<string, StoredObject>();
  const duplicateObservations = new Map<string, Presence>();
  const isTracked = (object: StoredObject, id: string) =>
    records.withId(object.kind, id).some((other) => sameHost(other.connection, object.connection));

  const adoptTwins = (object: StoredObject, observation: Observation): StoredObject => {
    const twins = (observation.surplus ?? [])
      .filter((id) => id !== object.id && !isTracked(object, id))
      .slice(0, object.openCalls);
    for (const id of twins) {
      const key = `${object.token}:${id}`;
      const lifecycle = { protect: false, retain: false, createFirst: false };
      records.put({
        ...object,
        key,
        id,
        lifecycle,
        phase: 'creating',
        deposed: true,
        everReady: false,
        done: [],
        openCalls: 0,
      });
      presenceByKey.set(key, { state: 'present', observation: { ...observation, id } });
    }
    return { ...object, openCalls: object.openCalls - twins.length };
  };

  const reconcileOne = (key: string, presence: Presence) => {
    const object = records.get(key) as StoredObject;
    const abandoned = object.phase === 'abandoned';
    // Without a mark to go by, a kind may mistake another record's object for this one's.
    const mistaken =
      presence.state === 'present' && object.id === undefined && isTracked(object, presence.observation.id);
    if (abandoned && (presence.state === 'failed' || presence.state === 'hidden')) {
      if (now > (object.lateUntil ?? 0) + SILENT_HOST_MS) records.remove(key);
      return;
    }
    if (presence.state === 'absent' || mistaken) {
      if (object.id !== undefined && isCurrent(object) && !object.deleting) vanished.set(object.address, object);
      const twin = presence.state === 'absent' ? presence.twin : undefined;
      records.apply(retire(twin ? { ...object, lateUntil: now + 1 } : object, records, now));
      if (twin) duplicateObservations.set(key, { state: 'present', observation: twin });
      return;
    }
    if (presence.state === 'traces' && object.id !== undefined && !object.deleting) {
      if (isCurrent(object)) vanished.set(object.address, object);
      // The record stays only to clear them. Without its id, it cannot take a successor of the same name along.
      const { id, everReady, taint, unfinished, ...kept } = object;
      return records.put({ ...kept, phase: 'creating', deposed: true, spent: true, done: [] });
    }
    let found = presence.state === 'present' ? withObservation(object, presence.observation) : object;
    if (abandoned)
      found = {
        ...found,
        phase: 'creating',
        deposed: object.spent || records.at(object.address).some((other) => other.phase !== 'abandoned'),
      };
    records.put(found);
    if (presence.state === 'present' && found.openCalls > 0) records.put(adoptTwins(found, presence.observation));
  };

  const rank = ({ object }: RefreshedRecord) => (object.phase === 'abandoned' ? 2 : object.id === undefined ? 1 : 0);
  for (const { object, presence } of refreshed.toSorted((a, b) => rank(a) - rank(b)))
    reconcileOne(object.key, presence);
  for (const [key, presence] of duplicateObservations) {
    presenceByKey.set(key, presence);
    reconcileOne(key, presence);
  }

  for (const { address, deposed } of records.all()) {
    const current = deposed ? records.current(address) : undefined;
    if (deposed && (!current || current.taint === 'failed')) records.apply({ put: reinstate(address, records) });
  }
  return { records, presenceByKey, vanished };
}
