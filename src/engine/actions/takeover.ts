/** `vmctl import` and `state recover`: they record existing objects, and leave all other changes to the next apply. */
import { compareAddresses } from '../../model/address.ts';
import type { Observation } from '../../sdk/index.ts';
import type { Connection, StoredObject } from '../../state/records.ts';
import type { Commit, LockedState } from '../../state/store.ts';
import { Interrupted, UserError } from '../../util/errors.ts';
import { groupBy } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import { rewriteMark } from '../apply/mark.ts';
import { Run } from '../apply/run.ts';
import { StepRunner } from '../apply/step-runner.ts';
import type { Session } from '../desired/session.ts';
import type { Decision } from '../plan/decide.ts';
import type { Adopted, AdoptionRequest } from '../plan/imports/adopter.ts';
import type { Found, Unproved } from '../plan/imports/find.ts';
import { caveatsOf } from '../plan/imports/import-keys.ts';
import { decideAll } from '../plan/plan.ts';
import { hostOf, sameHost } from '../providers/providers.ts';
import { RecordIndex } from '../records/record-index.ts';
import { isTombstone } from '../records/tombstones.ts';

async function survey(session: Session, request: AdoptionRequest) {
  const { adopter, decisions, reconciled, planner } = await decideAll(session, {}, request);
  /** `amend` has the last word on each new record. */
  const commitWith = (amend: (record: StoredObject, found: Adopted) => StoredObject): Commit => {
    for (const found of adopter.adopted.values()) {
      for (const record of found.newRecords) {
        // Only now are the edges known that drivers add.
        const needs = [...(decisions.get(record.address)?.desired.dependencies.keys() ?? [])];
        reconciled.records.put(amend({ ...record, edges: needs.sort().map((address) => ({ address })) }, found));
      }
    }
    return reconciled.records.since(session.snapshot.objects.filter((object) => !isTombstone(object)));
  };
  return { adopter, decisions, records: reconciled.records, lookups: planner.lookups, commitWith };
}

export interface Imported {
  /** What the next apply would do to each record that was taken. */
  readonly decisions: readonly Decision[];
  readonly caveats: readonly string[];
}

/** Records one object at an address that the manifest declares, and marks it. */
export async function importObject(
  session: Session,
  state: LockedState,
  address: string,
  nameOrId: string,
): Promise<Imported> {
  const { adopter, decisions, records, lookups, commitWith } = await survey(session, {
    by: 'command',
    address,
    nameOrId,
  });
  const found = adopter.adopted.get(address);
  if (!found) {
    const owner = decisions.get(address)?.desired.owner;
    if (owner) throw new UserError(`${address} is a part of ${owner}`, `Import ${owner}, and its parts come along.`);
    if (lookups.has(address))
      throw new UserError(`${address} is a lookup, which manages nothing`, 'Give it fields instead.');
    if (!decisions.has(address))
      throw new UserError(`the manifest does not declare ${address}`, suggest(address, decisions.keys()));
    throw new UserError(
      `${address} already stands for ${records.current(address)?.id ?? 'an object'}`,
      'To put another in its place, use "vmctl state rm" first.',
    );
  }
  const run = new Run(session, new RecordIndex(session.snapshot.objects), state, () => {});
  await run.commit(commitWith((record) => record));
  const taken = found.newRecords.flatMap((record) => decisions.get(record.address) ?? []);
  for (const { desired, prior } of found.verdict?.is === 'broken' ? [] : taken)
    if (prior) await rewriteMark(new StepRunner(run, desired.kind, prior, 'import', desired.timeouts));
  await run.commit({ result: 'succeeded' });
  return { decisions: taken, caveats: caveatsOf(found, session.snapshot.lineage) };
}

export interface Recovery {
  /** That of the marks. */
  readonly lineage: string | undefined;
  readonly recovered: readonly { address: string; kind: string; id: string; proof: string }[];
  readonly unproved: readonly (Unproved & { address: string; kind: string })[];
  /** Marked by the lost state, but described by nothing in the manifest. */
  readonly strays: readonly { address: string; kind: string; id: string }[];
  /** For the lineage that the state turns out to have. */
  commit(lineage: string): Commit;
}

function soleLineage(found: readonly Found[], own: string): string | undefined {
  const marks = found.flatMap(({ observation }) => observation.mark ?? []);
  const foreign = [...groupBy(marks, ({ state }) => state)].filter(([state]) => state !== own);
  if (foreign.length <= 1) return foreign[0]?.[0] ?? marks[0]?.state;
  const choices = foreign.map(
    ([state, all]) =>
      `${state} (${all
        .slice(0, 3)
        .map(({ address }) => address)
        .join(', ')})`,
  );
  throw new UserError(
    `these objects were made by different states: ${choices.join('; ')}`,
    'Name the one that was lost with --lineage ID.',
  );
}

async function findStrays(session: Session, connections: readonly Connection[], records: RecordIndex, lineage: string) {
  const { hosts, project } = session;
  const searches = [...groupBy(connections, hostOf).values()].flatMap(([connection]) =>
    (connection ? project.catalog.driver(connection.driver).kinds : []).map(async (kind) => {
      if (!connection || !kind.read.search || kind.meta.partOnly) return [];
      const host = await hosts.context(connection, true);
      const all = await kind.read.search(host, undefined, {}).catch((error: unknown): Observation[] => {
        // A cloud need not run every service, nor let every user list it.
        if (!(error instanceof UserError) || error instanceof Interrupted) throw error;
        host.notice(`Objects of the kind ${kind.meta.name} could not be listed: ${error.message}`);
        return [];
      });
      const isTracked = (id: string) =>
        records.withId(kind.meta.name, id).some((it) => sameHost(it.connection, connection));
      return all.flatMap(({ id, mark }) =>
        mark?.state === lineage && !isTracked(id) ? [{ address: mark.address, kind: kind.meta.name, id }] : [],
      );
    }),
  );
  return (await Promise.all(searches)).flat();
}

/** Reads the hosts, and says what of the manifest can be proved to be ours. Writes nothing. */
export async function planRecovery(session: Session, wanted: string | undefined): Promise<Recovery> {
  const { adopter, decisions, records, commitWith } = await survey(session, { by: 'proof', lineage: wanted });
  const found = [...adopter.adopted.values()];
  const lineage = soleLineage(found, session.snapshot.lineage) ?? wanted;
  const inOrder = <T extends { address: string }>(items: T[]) =>
    items.sort((a, b) => compareAddresses(a.address, b.address));
  const recovered = found.flatMap(({ newRecords, observation }) =>
    newRecords.map(({ address, kind, id = '', owner }) => {
      const proof = owner ? `listed by ${owner}` : observation.mark ? 'its mark' : 'its content';
      return { address, kind, id, proof };
    }),
  );
  const unproved = [...adopter.unproved].map(([address, finding]) => ({
    address,
    kind: decisions.get(address)?.desired.kind.meta.name ?? '',
    ...finding,
  }));
  const listed = new Set(unproved.flatMap(({ candidates }) => candidates));
  const connections = [...decisions.values()].map(({ desired }) => desired.connection);
  const strays = lineage ? await findStrays(session, connections, records, lineage) : [];
  return {
    lineage,
    recovered: inOrder(recovered),
    unproved: inOrder(unproved),
    strays: inOrder(strays.filter(({ id }) => !listed.has(id))),
    commit: (actual) =>
      commitWith((record, { observation: { mark }, newRecords }) =>
        mark?.state === actual && mark.address === newRecords[0]?.address
          ? { ...record, markedAddress: record.address }
          : record,
      ),
  };
}
