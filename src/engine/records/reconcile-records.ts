import type { Observation } from '../../sdk/kind.ts';
import { isCurrent, type StoredObject } from '../../state/records.ts';
import type { JsonObject } from '../../util/json.ts';
import { sameHost } from '../providers/providers.ts';
import { Ledger, reinstate, retire } from './record-index.ts';
import type { Sighted, Sighting } from './refresh.ts';

/** How long a host that cannot be asked is still tried, for the sake of a create that may have landed there. */
const SILENT_HOST_MS = 7 * 24 * 3_600_000;

/** The state as the hosts say it is. Apply commits this before anything else; plan only reads it. */
export interface Settled {
  readonly ledger: Ledger;
  /** By key. */
  readonly sightings: ReadonlyMap<string, Sighting>;
  /** By address: what existed and was deleted behind our back. */
  readonly vanished: ReadonlyMap<string, StoredObject>;
}

export function withObservation(object: StoredObject, { id, values, attributes }: Observation): StoredObject {
  // Finding the object by its token accounts for one unanswered call.
  const openCalls = object.id === undefined ? Math.max(0, object.openCalls - 1) : object.openCalls;
  return { ...object, id, openCalls, attributes, seen: values as JsonObject };
}

/** Pure. Decides what every record means now that its host has been asked. */
export function settle(sighted: readonly Sighted[], now: number): Settled {
  const ledger = new Ledger(sighted.map(({ object }) => object));
  const sightings = new Map(sighted.map(({ object, sighting }) => [object.key, sighting]));
  const vanished = new Map<string, StoredObject>();
  const twinSightings = new Map<string, Sighting>();
  const isTracked = (object: StoredObject, id: string) =>
    ledger.withId(object.kind, id).some((other) => sameHost(other.connection, object.connection));

  const adoptTwins = (object: StoredObject, observation: Observation): StoredObject => {
    const twins = (observation.surplus ?? [])
      .filter((id) => id !== object.id && !isTracked(object, id))
      .slice(0, object.openCalls);
    for (const id of twins) {
      const key = `${object.token}:${id}`;
      const lifecycle = { protect: false, retain: false, createFirst: false };
      ledger.put({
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
      sightings.set(key, { state: 'present', observation: { ...observation, id } });
    }
    return { ...object, openCalls: object.openCalls - twins.length };
  };

  const settleOne = (key: string, sighting: Sighting) => {
    const object = ledger.get(key) as StoredObject;
    const abandoned = object.phase === 'abandoned';
    // Without a mark to go by, a kind may mistake another record's object for this one's.
    const mistaken =
      sighting.state === 'present' && object.id === undefined && isTracked(object, sighting.observation.id);
    if (abandoned && (sighting.state === 'failed' || sighting.state === 'hidden')) {
      if (now > (object.lateUntil ?? 0) + SILENT_HOST_MS) ledger.remove(key);
      return;
    }
    if (sighting.state === 'absent' || mistaken) {
      if (object.id !== undefined && isCurrent(object) && !object.deleting) vanished.set(object.address, object);
      const twin = sighting.state === 'absent' ? sighting.twin : undefined;
      ledger.apply(retire(twin ? { ...object, lateUntil: now + 1 } : object, ledger, now));
      if (twin) twinSightings.set(key, { state: 'present', observation: twin });
      return;
    }
    if (sighting.state === 'traces' && object.id !== undefined && !object.deleting) {
      if (isCurrent(object)) vanished.set(object.address, object);
      // The record stays only to clear them. Without its id, it cannot take a successor of the same name along.
      const { id, everReady, taint, unfinished, ...kept } = object;
      return ledger.put({ ...kept, phase: 'creating', deposed: true, spent: true, done: [] });
    }
    let found = sighting.state === 'present' ? withObservation(object, sighting.observation) : object;
    if (abandoned)
      found = {
        ...found,
        phase: 'creating',
        deposed: object.spent || ledger.at(object.address).some((other) => other.phase !== 'abandoned'),
      };
    ledger.put(found);
    if (sighting.state === 'present' && found.openCalls > 0) ledger.put(adoptTwins(found, sighting.observation));
  };

  const rank = ({ object }: Sighted) => (object.phase === 'abandoned' ? 2 : object.id === undefined ? 1 : 0);
  for (const { object, sighting } of sighted.toSorted((a, b) => rank(a) - rank(b))) settleOne(object.key, sighting);
  for (const [key, sighting] of twinSightings) {
    sightings.set(key, sighting);
    settleOne(key, sighting);
  }

  for (const { address, deposed } of ledger.all()) {
    const current = deposed ? ledger.current(address) : undefined;
    if (deposed && (!current || current.taint === 'failed')) ledger.apply({ put: reinstate(address, ledger) });
  }
  return { ledger, sightings, vanished };
}
