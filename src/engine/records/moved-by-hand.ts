/** Follows an object that somebody has moved to another declared host. */
import type { Planned } from '../../sdk/index.ts';
import { type Connection, isCurrent, type StoredObject } from '../../state/records.ts';
import { Interrupted } from '../../util/errors.ts';
import { type JsonObject, own } from '../../util/json.ts';
import { sameHost } from '../providers/providers.ts';
import { observationOf, observeRecord, type RefreshContext, type RefreshedRecord } from './refresh.ts';

/** Returns the object and the parts that it has on that host, or nothing if it is not there. */
async function findOn(
  connection: Connection,
  record: StoredObject,
  parts: readonly RefreshedRecord[],
  context: RefreshContext,
): Promise<RefreshedRecord[]> {
  const presence = await observeRecord(record, connection, context);
  const { notice } = context.hosts.environment;
  if (presence.state === 'failed')
    notice(`${record.address} has gone, and ${connection.provider} could not be asked whether it was moved there.`);
  const seen = observationOf(presence);
  if (seen?.mark?.token !== record.token) return [];
  const host = await context.hosts.context(connection, true);
  const adoption = await context.catalog
    .kind(record.kind)
    .adoption?.adopt?.(host, seen, record.spec as Planned<JsonObject>);
  const movedParts = parts.map(async ({ record: part, presence: onOldHost }) => {
    // The disks may have other ids there, and the notes that identified them are those of the old host.
    const listed = own(adoption?.parts, part.address.slice(record.address.length + 1));
    if (!listed) return [];
    if (onOldHost.state === 'present')
      notice(
        `${part.address} is followed to ${connection.provider}. ${part.id} on ${part.connection.provider} is no longer tracked.`,
      );
    const moved = { ...part, connection, id: listed.id, notes: listed.notes ?? {}, done: listed.done ?? part.done };
    return [{ record: moved, presence: await observeRecord(moved, connection, context) }];
  });
  return [
    { record: { ...record, connection, movedByHand: true }, presence },
    ...(await Promise.all(movedParts)).flat(),
  ];
}

/** Only the token in its mark proves that it is the same object. One that is also on its own host is a copy. */
export async function followMovedByHand(
  refreshed: readonly RefreshedRecord[],
  context: RefreshContext,
): Promise<RefreshedRecord[]> {
  const gone = refreshed.filter(
    ({ record, presence }) =>
      presence.state === 'absent' && record.everReady && isCurrent(record) && !record.deleting && !record.owner,
  );
  const hasMark = ({ record }: RefreshedRecord) => context.catalog.kind(record.kind).write.rewriteMark !== undefined;
  const followed = new Map<string, RefreshedRecord>();
  const follow = async ({ record }: RefreshedRecord) => {
    for (const { connection } of context.providers.all()) {
      if (connection.driver !== record.connection.driver || sameHost(connection, record.connection)) continue;
      const parts = refreshed.filter((one) => one.record.owner === record.address && isCurrent(one.record));
      const found = await findOn(connection, record, parts, context).catch((error) => {
        if (error instanceof Interrupted) throw error;
        return [{ record, presence: { state: 'failed', error } } as const];
      });
      for (const one of found) followed.set(one.record.key, one);
      if (found.length > 0) return;
    }
  };
  await Promise.all(gone.filter(hasMark).map(follow));
  return refreshed.map((one) => followed.get(one.record.key) ?? one);
}
