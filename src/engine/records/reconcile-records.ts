import type { Observation } from '../../sdk/index.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import type { JsonObject } from '../../util/json.ts';
import { sameHost } from '../providers/providers.ts';
import { RecordIndex, reinstate, retire } from './record-index.ts';
import type { Observed, ObservedRecord } from './refresh.ts';

/** How long a host that cannot be asked is still tried, for the sake of a create that may have landed there. */
const SILENT_HOST_MS = 7 * 24 * 3_600_000;

/** The state as the hosts say it is. Apply commits this before anything else; plan only reads it. */
export interface Reconciled {
  readonly records: RecordIndex;
  /** By key. */
  readonly observations: ReadonlyMap<string, Observed>;
  /** By address: what existed and was deleted behind our back. */
  readonly vanished: ReadonlyMap<string, StoredObject>;
}

export function withObservation(object: StoredObject, { id, values, attributes }: Observation): StoredObject {
  // Finding the object by its token accounts for one unanswered call.
  const openCalls = object.id === undefined ? Math.max(0, object.openCalls - 1) : object.openCalls;
  return { ...object, id, openCalls, attributes, seen: values as JsonObject };
}

/** Pure. Decides what every record means now that its host has been asked. */
export function reconcileRecords(observedRecords: readonly ObservedRecord[], now: number): Reconciled {
  const records = new RecordIndex(observedRecords.map(({ object }) => object));
  const observations = new Map(observedRecords.map(({ object, observed }) => [object.key, observed]));
  const vanished = new Map<string, StoredObject>();
  const duplicateObservations = new Map<string, Observed>();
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
      observations.set(key, { state: 'present', observation: { ...observation, id } });
    }
    return { ...object, openCalls: object.openCalls - twins.length };
  };

  const reconcileOne = (key: string, observed: Observed) => {
    const object = records.get(key) as StoredObject;
    const abandoned = object.phase === 'abandoned';
    // Without a mark to go by, a kind may mistake another record's object for this one's.
    const mistaken =
      observed.state === 'present' && object.id === undefined && isTracked(object, observed.observation.id);
    if (abandoned && (observed.state === 'failed' || observed.state === 'hidden')) {
      if (now > (object.lateUntil ?? 0) + SILENT_HOST_MS) records.remove(key);
      return;
    }
    if (observed.state === 'absent' || mistaken) {
      if (object.id !== undefined && isCurrent(object) && !object.deleting) vanished.set(object.address, object);
      const twin = observed.state === 'absent' ? observed.twin : undefined;
      records.apply(retire(twin ? { ...object, lateUntil: now + 1 } : object, records, now));
      if (twin) duplicateObservations.set(key, { state: 'present', observation: twin });
      return;
    }
    if (observed.state === 'traces' && object.id !== undefined && !object.deleting) {
      if (isCurrent(object)) vanished.set(object.address, object);
      // The record stays only to clear them. Without its id, it cannot take a successor of the same name along.
      const { id, everReady, taint, unfinished, ...kept } = object;
      return records.put({ ...kept, phase: 'creating', deposed: true, spent: true, done: [] });
    }
    let found = observed.state === 'present' ? withObservation(object, observed.observation) : object;
    if (abandoned)
      found = {
        ...found,
        phase: 'creating',
        deposed: object.spent || records.at(object.address).some((other) => other.phase !== 'abandoned'),
      };
    records.put(found);
    if (observed.state === 'present' && found.openCalls > 0) records.put(adoptTwins(found, observed.observation));
  };

  const rank = ({ object }: ObservedRecord) => (object.phase === 'abandoned' ? 2 : object.id === undefined ? 1 : 0);
  for (const { object, observed } of observedRecords.toSorted((a, b) => rank(a) - rank(b)))
    reconcileOne(object.key, observed);
  for (const [key, observed] of duplicateObservations) {
    observations.set(key, observed);
    reconcileOne(key, observed);
  }

  for (const { address, deposed } of records.all()) {
    const current = deposed ? records.current(address) : undefined;
    if (deposed && (!current || current.taint === 'failed')) records.apply({ put: reinstate(address, records) });
  }
  return { records, observations, vanished };
}
