/**
 * `state mv --to-stack`. The source flags its records, the target gets them, and the source drops them. A flagged record is
 * left alone by every run, so after a kill at most one stack manages the object, and the same command finishes the move.
 */
import { isWithin, normaliseAddress } from '../../../model/address.ts';
import { mapReferences } from '../../../model/reference.ts';
import { move } from '../../../state/move.ts';
import { isManaged, type Snapshot, type StoredObject, statusOf } from '../../../state/records.ts';
import { holdsSecret } from '../../../state/secrets/codec.ts';
import type { LockedState, LockOptions, StateStore } from '../../../state/store.ts';
import { Interrupted, messageOf, UserError } from '../../../util/errors.ts';
import { rewriteMark } from '../../apply/mark.ts';
import { Run } from '../../apply/run.ts';
import { StepRunner } from '../../apply/step-runner.ts';
import { Session } from '../../desired/session.ts';
import { describeTakeover } from '../../records/ownership.ts';
import { RecordIndex } from '../../records/record-index.ts';
import { observeRecord } from '../../records/refresh.ts';
import { type ActionContext, openProject, withLock, withLockedSession } from '../context.ts';
import type { Move } from '../edit-state.ts';
import { recordsWithin } from '../find-records.ts';

export interface HandOver extends Move {
  /** The flags that name the target, for the command that finishes an interrupted move. */
  readonly flags: string;
  /** For a target that is to be the same project's. */
  readonly ownTarget?: Pick<LockOptions, 'admit' | 'home'>;
  withTarget<T>(work: (store: StateStore) => Promise<T>): Promise<T>;
}

function checkMovable(moving: readonly StoredObject[], { objects }: Snapshot, from: string, command: string): void {
  for (const record of moving) {
    const { address, owner, key, handOver } = record;
    if (handOver && handOver !== command)
      throw new UserError(`${address} is on its way to another stack`, `Finish that with "vmctl ${handOver}".`);
    if (owner && !isWithin(owner, from))
      throw new UserError(`${address} is a part of ${owner}, and cannot leave it`, `Move ${owner} instead.`);
    if (record.kept)
      throw new UserError(`${address} is in the trash`, 'Bring it back with "vmctl apply --restore" first.');
    if (record.deposed || record.unfinished || record.awaitsTakeover || statusOf(record) === 'pending')
      throw new UserError(`${address} has unfinished work`, 'Run "vmctl apply" first.');
    const needer = objects.find(({ kept }) => kept?.needs.includes(key));
    if (needer)
      throw new UserError(
        `the kept ${needer.address} needs ${address}`,
        `Delete that with "vmctl trash empty '${needer.address}'".`,
      );
  }
}

/** What stays behind is from now on known by its id alone. The empty `markedAddress` says that the mark is not yet the target's. */
function asArrived(moving: readonly StoredObject[], target: Snapshot, { from, to }: Move): StoredObject[] {
  const keys = new Set([...moving, ...target.objects].map(({ key }) => key));
  const cut = moving.map((record) => ({
    ...record,
    ...{ handOver: undefined, markedAddress: '', startedWith: undefined },
    spec: mapReferences(record.spec, (one) =>
      keys.has(one.incarnation ?? '') ? one : { $to: one.$to, name: one.name },
    ),
    edges: record.edges.filter(({ key = '', address }) => keys.has(key) || isWithin(address, from)),
  }));
  const arrived = from === to ? cut : move(cut, from, to);
  const others = target.objects.filter((one) => isManaged(one) && !moving.some(({ key }) => key === one.key));
  for (const { address, owner = address, kind, id, connection } of arrived) {
    const isSame = (other: StoredObject) =>
      other.kind === kind && other.id === id && other.connection.endpoint === connection.endpoint;
    const clash = others.find(
      (other) => isWithin(other.address, owner) || isWithin(address, other.address) || isSame(other),
    );
    if (clash)
      throw new UserError(
        `the other stack already has ${clash.address}`,
        'Nothing was changed. Give it another address there, as in "state mv db old_db --to-stack S".',
      );
  }
  return arrived.filter(({ key }) => !target.objects.some((one) => one.key === key));
}

/** A host that does not answer is no obstacle, since the state has all that the other stack needs. */
async function refuseIfTakenOver(session: Session, moving: readonly StoredObject[]): Promise<void> {
  for (const record of moving.filter(({ handOver }) => !handOver)) {
    const presence = await observeRecord(
      session.project.catalog.upgrade(record),
      record.connection,
      session.refreshContext,
    );
    if (presence.state === 'foreign')
      throw new UserError(
        `${record.address}: ${describeTakeover(presence.mark)}`,
        "It is not this stack's to hand over.",
      );
  }
}

async function writeMarks(
  { project, hosts }: Session,
  snapshot: Snapshot,
  state: LockedState,
  keys: readonly string[],
): Promise<void> {
  const session = new Session(project, snapshot, hosts.environment);
  const run = new Run(session, new RecordIndex(snapshot.objects), state, () => {});
  session.hosts.setRecords(snapshot.objects, snapshot.lineage);
  try {
    for (const record of keys.flatMap((key) => run.records.get(key) ?? [])) {
      run.records.put(project.catalog.upgrade(record));
      await rewriteMark(new StepRunner(run, project.catalog.kind(record.kind), record, 'update', {}));
    }
  } catch (error) {
    if (!(error instanceof UserError) || error instanceof Interrupted || run.broken) throw error;
    hosts.environment.notice(
      `The marks on the host still name this stack (${messageOf(error)}). The other stack's next apply rewrites them.`,
    );
  } finally {
    await session.close();
  }
}

export async function handOverRecords(context: ActionContext, request: HandOver): Promise<Move[]> {
  const [from, to] = [normaliseAddress(request.from), normaliseAddress(request.to)];
  const command = `state mv '${from}'${from === to ? '' : ` '${to}'`} ${request.flags}`;
  const project = await openProject(context);

  const handOver = async (session: Session, source: LockedState, target: LockedState) => {
    const { snapshot } = session;
    const there = await target.read();
    const moving = recordsWithin(snapshot, from);
    await project.catalog.load([...snapshot.objects, ...there.objects].map(({ connection }) => connection.driver));
    checkMovable(moving, snapshot, from, command);
    const put = asArrived(moving, there, { from, to });
    if (holdsSecret({ put })) target.expectSecrets();
    session.hosts.setRecords(snapshot.objects, snapshot.lineage);
    await refuseIfTakenOver(session, moving);

    const keys = moving.map(({ key }) => key);
    const changes = (action: string, records: readonly StoredObject[]) =>
      records.map(({ address, kind }) => ({ address, kind, action, result: 'done' as const }));
    await source.commit({ put: moving.map((record) => ({ ...record, handOver: command })), undoLog: null });
    await target.commit({ put, undoLog: null, changes: changes('receive', put) });
    await source.commit({ remove: keys, changes: changes('hand over', moving), result: 'succeeded' });
    await writeMarks(session, { ...there, objects: [...there.objects, ...put] }, target, keys);
    await target.commit({ result: 'succeeded' });
    return moving.map(({ address }) => ({ from: address, to: to + address.slice(from.length) }));
  };

  return request.withTarget((store) =>
    withLockedSession(context, project, command, async (session, source) => {
      if (session.snapshot.lineage === (await store.read()).lineage)
        throw new UserError('that is the same stack', 'Drop --to-stack to give it another address.');
      const options = { ...context.lockOptions(command), admit: undefined, ...request.ownTarget };
      return withLock(store, options, (target) => handOver(session, source, target));
    }),
  );
}
