import { type Mark, shortToken } from '../../model/mark.ts';
import { referencesIn } from '../../model/reference.ts';
import type { Client, HostContext, Kind, Observation } from '../../sdk/index.ts';
import type { Connection, StoredObject } from '../../state/records.ts';
import { Interrupted, UserError } from '../../util/errors.ts';
import { groupBy } from '../../util/json.ts';
import { Semaphore } from '../../util/semaphore.ts';
import { isUuidLike } from '../../util/uuid.ts';
import type { Catalog } from '../providers/catalog.ts';
import { type Hosts, track } from '../providers/hosts.ts';
import { hostOf, type Providers, sameHost } from '../providers/providers.ts';
import { foreignMark } from './ownership.ts';

export const READS_IN_FLIGHT = 128;

/** Whether a record's object is on its host. `traces` and `hidden` are as in `ObserveResult`. */
export type Presence =
  | { readonly state: 'present'; readonly observation: Observation }
  /** `duplicate` is another object with the same token, made by a create call that got no answer. */
  | { readonly state: 'absent'; readonly duplicate?: Observation }
  /** The object is there, with the mark of another state. */
  | { readonly state: 'foreign'; readonly mark: Mark }
  | { readonly state: 'traces' }
  | { readonly state: 'hidden'; readonly why: string }
  | { readonly state: 'failed'; readonly error: unknown };

export async function presenceOf(
  host: HostContext<Client>,
  kind: Kind,
  record: StoredObject,
  lineage: string,
): Promise<Presence> {
  const result = await kind.read.observe(host, track(record, lineage));
  if (!result) return { state: 'absent' };
  if ('hidden' in result) return { state: 'hidden', why: result.hidden };
  if ('traces' in result) return { state: 'traces' };
  const mark = foreignMark(kind, record, result, lineage);
  return mark ? { state: 'foreign', mark } : { state: 'present', observation: result };
}

export function observationOf(presence: Presence | undefined): Observation | undefined {
  return presence?.state === 'present' ? presence.observation : undefined;
}

export interface RefreshedRecord {
  /** If its provider has a new endpoint for the same host, the record has the new connection. */
  readonly record: StoredObject;
  readonly presence: Presence;
}

export interface RefreshContext {
  readonly catalog: Catalog;
  readonly providers: Providers;
  readonly hosts: Hosts;
  readonly lineage: string;
}

/**
 * Whether a provider's new endpoint is the host that the records were made on. One object proves it if its mark has the
 * record's token, if its id contains the token's last 12 characters (`shortToken`), or if its id is a UUID. The last
 * two are a contract with drivers: an id of either form must not occur on another host. Other ids, such as paths, can
 * repeat across hosts, so they are proof only if every object is found, and still refers to the same ids, as a volume
 * does to the UUID of its pool.
 */
function provesSameHost(refreshed: readonly RefreshedRecord[]): boolean {
  const isUniquelyIdentified = ({ record: { token }, presence }: RefreshedRecord) => {
    const seen = observationOf(presence);
    return !!seen && (seen.mark?.token === token || seen.id.includes(shortToken(token)) || isUuidLike(seen.id));
  };
  const idsIn = (values: unknown) => referencesIn(values).map(({ $to }) => $to);
  const isAsLastSeen = ({ record, presence }: RefreshedRecord) => {
    const seen = observationOf(presence);
    return !!seen && idsIn(record.seen).every((id) => idsIn(seen.values).includes(id));
  };
  const created = refreshed.filter(({ record }) => record.id !== undefined);
  return refreshed.some(isUniquelyIdentified) || (created.length > 0 && created.every(isAsLastSeen));
}

function refuseIfHandedOver({ handOver }: StoredObject): void {
  if (handOver)
    throw new UserError('its move to another stack was interrupted', `Finish that with "vmctl ${handOver}".`);
}

export async function observeRecord(
  record: StoredObject,
  connection: Connection,
  context: RefreshContext,
): Promise<Presence> {
  const { catalog, hosts, lineage } = context;
  try {
    refuseIfHandedOver(record);
    const host = await hosts.context(connection, true);
    host.signal.throwIfAborted();
    const observe = (subject: StoredObject) => presenceOf(host, catalog.kind(record.kind), subject, lineage);
    const presence = await observe(record);
    if (presence.state !== 'absent' || record.id === undefined || record.openCalls === 0) return presence;
    // The recorded object is gone, but an unanswered create call may have made another. Look for it by token.
    return { state: 'absent', duplicate: observationOf(await observe({ ...record, id: undefined, done: [] })) };
  } catch (error) {
    if (error instanceof Interrupted) throw error;
    return { state: 'failed', error };
  }
}

/**
 * Moves the records to their provider's new endpoint if that is the same host. Otherwise fails them all, since a wrong
 * endpoint would read as if every object had vanished.
 */
function followEndpoint(refreshed: readonly RefreshedRecord[], stored: Connection, connection: Connection) {
  if (provesSameHost(refreshed))
    return refreshed.map(({ record, presence }): RefreshedRecord => ({ record: { ...record, connection }, presence }));
  const error = new UserError(
    `provider ${stored.provider} now points at ${connection.endpoint}, where none of the objects made on ${stored.endpoint} is`,
    'Point it back. To move hosts, give the new one another provider key. If the old host is gone, use "vmctl state rm".',
  );
  return refreshed.map(
    ({ record, presence }): RefreshedRecord => ({
      record,
      presence: presence.state === 'failed' ? presence : { state: 'failed', error },
    }),
  );
}

/** Asks the hosts about every record. A host that cannot answer fails only its own records. */
export async function refresh(records: readonly StoredObject[], context: RefreshContext): Promise<RefreshedRecord[]> {
  const reads = new Semaphore(READS_IN_FLIGHT);
  const refreshGroup = async (group: StoredObject[]): Promise<RefreshedRecord[]> => {
    const stored = (group[0] as StoredObject).connection;
    const connection = context.providers.successorOf(stored)?.connection ?? stored;
    const refreshed = await Promise.all(
      group.map(async (record) => ({
        record,
        presence: await reads.run(() => observeRecord(record, connection, context)),
      })),
    );
    return sameHost(stored, connection) ? refreshed : followEndpoint(refreshed, stored, connection);
  };

  const groups = groupBy(records, ({ connection }) => `${connection.provider} ${hostOf(connection)}`);
  return (await Promise.all([...groups.values()].map(refreshGroup))).flat();
}
