/** `state recover`: rebuilds a lost state from the marks on the hosts and the manifest. */
import { compareAddresses } from '../../model/address.ts';
import { Diagnostics } from '../../model/diagnostic.ts';
import type { Mark, Observation } from '../../sdk/index.ts';
import type { Connection } from '../../state/records.ts';
import type { Commit } from '../../state/store.ts';
import { Interrupted, UserError } from '../../util/errors.ts';
import { groupBy } from '../../util/json.ts';
import { declarationOf } from '../desired/addresses.ts';
import type { Session } from '../desired/session.ts';
import type { Unproved } from '../plan/imports/find.ts';
import { hostOf, sameHost } from '../providers/providers.ts';
import type { RecordIndex } from '../records/record-index.ts';
import { planAdoption } from './adoption.ts';
import { type ActionContext, openProject, withLock, withSessionOn } from './context.ts';
import { findKept, recordKept } from './undo/recover-trash.ts';

export interface RecoverRequest {
  /** The lineage of the lost state. It is needed only if the marks name several. */
  readonly lineage?: string;
  show(recovery: Recovery): void;
  /** Throws unless the user approves. Is not called if there is nothing to record. */
  confirm(): Promise<void>;
}

export interface Recovery {
  /** The lineage of the lost state, as the marks name it. */
  readonly lineage: string | undefined;
  readonly recovered: readonly { address: string; kind: string; id: string; proof: string }[];
  readonly unproved: readonly (Unproved & { address: string; kind: string })[];
  /** Objects that carry the lost state's mark, but match no resource in the manifest. */
  readonly strays: readonly { address: string; kind: string; id: string }[];
  /** Returns the commit that records `recovered` in a state with this lineage. */
  commit(lineage: string): Commit;
}

/** Returns the one other state that the marks name, or else `own` if they name it. Throws if they name several. */
function soleLineage(marks: readonly Mark[], own: string): string | undefined {
  const foreign = [...groupBy(marks, ({ state }) => state)].filter(([state]) => state !== own);
  if (foreign.length <= 1) return foreign[0]?.[0] ?? marks[0]?.state;
  const choices = foreign.map(([state, all]) => {
    const examples = all.slice(0, 3).map(({ address }) => address);
    return `${state} (${examples.join(', ')})`;
  });
  throw new UserError(
    `these objects were made by different states: ${choices.join('; ')}`,
    'Name the one that was lost with --lineage ID.',
  );
}

/** One for each host that a resource of the manifest is on. */
function connectionsOf({ providers, recorded }: Session): Connection[] {
  const ignored = new Diagnostics();
  const resources = recorded.root.resources(undefined, (work) => ignored.attempt(work));
  const used = resources.flatMap((resource) => ignored.attempt(() => providers.choose(resource)) ?? []);
  return [...new Map(used.map((connection) => [hostOf(connection), connection])).values()];
}

async function findStrays(session: Session, connections: readonly Connection[], records: RecordIndex, lineage: string) {
  const { hosts, project } = session;
  const searches = connections.flatMap((connection) =>
    project.catalog.driver(connection.driver).kinds.map(async (kind) => {
      if (!kind.read.search || kind.meta.partOnly) return [];
      const host = await hosts.context(connection, true);
      const all = await kind.read.search(host, undefined, {}).catch((error: unknown): Observation[] => {
        // A host may lack the service for this kind, or may not let this user list it.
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

/** Reads the hosts, and finds the resources whose objects can be proved to be ours. Writes nothing. */
export async function planRecovery(session: Session, wanted: string | undefined): Promise<Recovery> {
  session.project.diagnostics.throwIfFailed();
  const connections = connectionsOf(session);
  const allKept = await findKept(session, connections);
  const except = new Set(allKept.map(({ object }) => object.id));
  const { adopter, decisions, records, toCommit } = await planAdoption(session, {
    by: 'proof',
    lineage: wanted,
    except,
  });
  const found = [...adopter.adopted.values()];
  const marks = found.flatMap(({ observation }) => observation.mark ?? []);
  // After a destroy, only kept objects tell the lineage. Those of other projects have other addresses.
  const declared = new Set([...decisions.keys()].map(declarationOf));
  const keptMarks = allKept
    .map(({ object }) => object.mark)
    .filter(({ address }) => declared.has(declarationOf(address)));
  const own = session.snapshot.lineage;
  const lineage = soleLineage(marks, own) ?? wanted ?? soleLineage(keptMarks, own);
  // Their marks are not rewritten, so they can belong only to the state that the marks name.
  const ours = allKept.filter(({ object }) => object.mark.state === (own || lineage));
  const kept = await recordKept(session, ours, records);
  const inOrder = <T extends { address: string }>(items: T[]) =>
    items.sort((a, b) => compareAddresses(a.address, b.address));
  const recovered = found.flatMap(({ newRecords, observation }) =>
    newRecords.map(({ address, kind, id = '', owner }) => {
      const proof = owner ? `listed by ${owner}` : observation.mark ? 'its mark' : 'its content';
      return { address, kind, id, proof };
    }),
  );
  const unproved = [...adopter.unproved].map(([address, details]) => ({
    address,
    kind: decisions.get(address)?.desired.kind.meta.name ?? '',
    ...details,
  }));
  const listed = new Set(unproved.flatMap(({ candidates }) => candidates));
  const strays = lineage ? await findStrays(session, connections, records, lineage) : [];
  return {
    lineage,
    recovered: inOrder([
      ...recovered,
      ...kept.map(({ address, kind, id = '' }) => ({ address, kind, id, proof: 'its mark, in the trash' })),
    ]),
    unproved: inOrder(unproved),
    strays: inOrder(strays.filter(({ id }) => !listed.has(id))),
    // A mark that already names this state and this address needs no rewriting by the next apply.
    commit: (actual) =>
      toCommit((record, { observation: { mark }, newRecords }) =>
        mark?.state === actual && mark.address === newRecords[0]?.address
          ? { ...record, markedAddress: record.address }
          : record,
      ),
  };
}

/** Changes no host. Returns what it found, of which `recovered` is now recorded. */
export async function recoverState(context: ActionContext, request: RecoverRequest): Promise<Recovery> {
  const project = await openProject(context);
  return context.withStore(async (store) => {
    // Search before locking: locking gives a new state its lineage, and that must be the one in the marks.
    const snapshot = await store.read();
    const recovery = await withSessionOn(context, { project, store, snapshot }, (session) =>
      planRecovery(session, request.lineage),
    );
    request.show(recovery);
    if (recovery.recovered.length === 0) return recovery;
    await request.confirm();

    await withLock(store, { ...context.lockOptions('state recover'), lineage: recovery.lineage }, async (state) => {
      const { serial, lineage } = await state.read();
      if (serial !== snapshot.serial)
        throw new UserError('the state changed meanwhile, so nothing was recorded', 'Run "vmctl state recover" again.');
      await state.commit({ ...recovery.commit(lineage), result: 'succeeded' });
    });
    return recovery;
  });
}
