/** For `state recover`: finds the kept objects of a lost state by their labels. */
import type { KeptObject, Kind } from '../../../sdk/index.ts';
import type { Connection, StoredObject } from '../../../state/records.ts';
import { Interrupted, UserError } from '../../../util/errors.ts';
import type { Session } from '../../desired/session.ts';
import { keysOf } from '../../plan/trash/keeping.ts';
import { versionOf } from '../../providers/catalog.ts';
import { withObservation } from '../../records/reconcile-records.ts';
import { type KeptRecord, RecordIndex } from '../../records/record-index.ts';
import { observationOf, presenceOf } from '../../records/refresh.ts';

export interface FoundKept {
  readonly object: KeptObject;
  readonly kind: Kind;
  readonly connection: Connection;
}

/** All that any state has kept on these hosts, except what this one has a record of. */
export async function findKept(session: Session, connections: readonly Connection[]): Promise<FoundKept[]> {
  const { catalog } = session.project;
  const stored = new RecordIndex(session.snapshot.objects);
  const searches = connections.flatMap((connection) =>
    catalog.driver(connection.driver).kinds.map(async (kind) => {
      if (!kind.trash?.find) return [];
      const host = await session.hosts.context(connection, true);
      const all = await kind.trash.find(host).catch((error: unknown) => {
        if (!(error instanceof UserError) || error instanceof Interrupted) throw error;
        host.notice(`Kept objects of the kind ${kind.meta.name} could not be listed: ${error.message}`);
        return [];
      });
      return all.map((object) => ({ object, connection, kind: object.kind ? catalog.kind(object.kind) : kind }));
    }),
  );
  return (await Promise.all(searches))
    .flat()
    .filter(({ object, kind, connection }) => stored.onHost(connection, kind.meta.name, object.id).length === 0);
}

function draft({ object, kind, connection }: FoundKept): KeptRecord {
  const { id, mark, owner, until, spec, bytes, vacated, notes = {}, done = [] } = object;
  const { address, token } = mark;
  return {
    ...{ key: `${token}:${id}`, token, id, address, markedAddress: address, owner, connection, spec, notes, done },
    ...{ kind: kind.meta.name, version: versionOf(kind), phase: 'ready', everReady: true, openCalls: 0 },
    ...{ seen: {}, attributes: {}, sensitive: [], edges: [] },
    lifecycle: { protect: false, retain: false, createFirst: false },
    kept: { since: Date.now(), until, bytes, vacated, needs: [], was: { seen: {}, attributes: {} }, recovered: true },
  };
}

/** Adds a record for each to `records`, and returns those. */
export async function recordKept(
  { hosts, project }: Session,
  found: readonly FoundKept[],
  records: RecordIndex,
): Promise<StoredObject[]> {
  const observe = async (one: FoundKept) => {
    const record = draft(one);
    const host = await hosts.context(one.connection, true);
    const seen = observationOf(await presenceOf(host, one.kind, record, one.object.mark.state));
    return seen ? [{ ...one, record: { ...withObservation(record, seen), kept: record.kept } }] : [];
  };
  const present = (await Promise.all(found.map(observe))).flat();
  records.apply({ put: present.map(({ record }) => record) });
  const linked = present.map(({ object, record }) => {
    const needs = keysOf(object.needs ?? [], record, records, project.catalog);
    return { ...record, edges: records.edgesTo(needs), kept: { ...record.kept, needs } };
  });
  records.apply({ put: linked });
  return linked;
}
