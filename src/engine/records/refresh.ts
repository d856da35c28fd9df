import type { Observation, ObserveResult } from '../../sdk/index.ts';
import type { Connection, StoredObject } from '../../state/records.ts';
import { Interrupted, UserError } from '../../util/errors.ts';
import { groupBy, type JsonObject } from '../../util/json.ts';
import { Semaphore } from '../../util/semaphore.ts';
import { isUuidLike } from '../../util/uuid.ts';
import type { Catalog } from '../providers/catalog.ts';
import { type Hosts, track } from '../providers/hosts.ts';
import { hostOf, type Providers, sameHost } from '../providers/providers.ts';

export const READS_IN_FLIGHT = 128;

export type Presence =
  | { readonly state: 'present'; readonly observation: Observation }
  /** `twin` is what an unanswered create call has made besides. */
  | { readonly state: 'absent'; readonly twin?: Observation }
  | { readonly state: 'traces' }
  | { readonly state: 'hidden'; readonly why: string }
  | { readonly state: 'failed'; readonly error: unknown };

export function presenceOf(finding: ObserveResult<JsonObject>): Presence {
  if (!finding) return { state: 'absent' };
  if ('hidden' in finding) return { state: 'hidden', why: finding.hidden };
  return 'traces' in finding ? { state: 'traces' } : { state: 'present', observation: finding };
}

export function observationOf(presence: Presence | undefined): Observation | undefined {
  return presence?.state === 'present' ? presence.observation : undefined;
}

export interface RefreshedRecord {
  /** With the connection that it was looked for on. */
  readonly object: StoredObject;
  readonly presence: Presence;
}

export interface Refreshing {
  readonly catalog: Catalog;
  readonly providers: Providers;
  readonly hosts: Hosts;
  readonly lineage: string;
}

/** An id such as a path may repeat on another host, so objects known by those prove something only all together. */
function provesSameHost(refreshed: readonly RefreshedRecord[]): boolean {
  const isUnmistakable = ({ object: { token }, presence }: RefreshedRecord) => {
    const seen = observationOf(presence);
    return !!seen && (seen.mark?.token === token || seen.id.includes(token.slice(-12)) || isUuidLike(seen.id));
  };
  const made = refreshed.filter(({ object }) => object.id !== undefined);
  return (
    refreshed.some(isUnmistakable) || (made.length > 0 && made.every(({ presence }) => presence.state === 'present'))
  );
}

/** Asks the hosts about every record. One that cannot answer fails only its own. */
export async function refresh(objects: readonly StoredObject[], context: Refreshing): Promise<RefreshedRecord[]> {
  const { catalog, providers, hosts, lineage } = context;
  const reads = new Semaphore(READS_IN_FLIGHT);

  const look = async (object: StoredObject, connection: Connection): Promise<Presence> => {
    try {
      const host = await hosts.context(connection, true);
      host.signal.throwIfAborted();
      const observe = async (record: StoredObject) =>
        presenceOf(await catalog.kind(object.kind).read.observe(host, track(record, lineage)));
      const presence = await observe(object);
      if (presence.state !== 'absent' || object.id === undefined || object.openCalls === 0) return presence;
      return { state: 'absent', twin: observationOf(await observe({ ...object, id: undefined, done: [] })) };
    } catch (error) {
      if (error instanceof Interrupted) throw error;
      return { state: 'failed', error };
    }
  };

  const lookAtGroup = async (group: StoredObject[]): Promise<RefreshedRecord[]> => {
    const stored = (group[0] as StoredObject).connection;
    const connection = providers.successorOf(stored)?.connection ?? stored;
    const refreshed = await Promise.all(
      group.map(async (object) => ({ object, presence: await reads.run(() => look(object, connection)) })),
    );
    if (sameHost(stored, connection)) return refreshed;
    if (provesSameHost(refreshed)) {
      return refreshed.map(({ object, presence }) => ({ object: { ...object, connection }, presence }));
    }
    const error = new UserError(
      `provider ${stored.provider} now points at ${connection.endpoint}, where none of the objects made on ${stored.endpoint} is`,
      'Point it back. To move hosts, give the new one another provider key. If the old host is gone, use "vmctl state rm".',
    );
    return refreshed.map(({ object, presence }) => ({
      object,
      presence: presence.state === 'failed' ? presence : { state: 'failed', error },
    }));
  };

  const groups = groupBy(objects, ({ connection }) => `${connection.provider} ${hostOf(connection)}`);
  return (await Promise.all([...groups.values()].map(lookAtGroup))).flat();
}
