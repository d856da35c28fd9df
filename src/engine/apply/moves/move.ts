/** Copies an object, or a machine with all that it carries, and then switches the records to the copies in one commit. */

import { randomUUID } from 'node:crypto';
import type { LockRequest, Observation } from '../../../sdk/index.ts';
import type { StoredObject } from '../../../state/records.ts';
import { messageOf, UserError } from '../../../util/errors.ts';
import type { JsonObject } from '../../../util/json.ts';
import { compare, formerSpecs } from '../../desired/compare.ts';
import type { Desired } from '../../desired/desired.ts';
import { revert } from '../../desired/diff.ts';
import { DEFAULT_FETCH_MS } from '../../desired/lifecycle.ts';
import type { Spec } from '../../desired/resource-values.ts';
import { secrecyOf, storedSpec } from '../../desired/stored-form.ts';
import { impactOfMove } from '../../plan/moves/assess.ts';
import { withFormerReferences, withWantedReferences } from '../../plan/moves/follow.ts';
import { changesHost, isInside, type Moving } from '../../plan/moves/sources.ts';
import type { Move } from '../../plan/order/operations.ts';
import { track } from '../../providers/hosts.ts';
import { settleTakeover, switchTo, withKeys } from '../../records/moves.ts';
import { withObservation } from '../../records/reconcile-records.ts';
import { observationOf } from '../../records/refresh.ts';
import { withUnfinished } from '../../records/transitions.ts';
import { make, nameWasTaken, newRecord } from '../create.ts';
import { remove } from '../delete.ts';
import type { Attempt } from '../reporter.ts';
import type { Resolver } from '../resolve.ts';
import type { Run } from '../run.ts';
import { StepRunner } from '../step-runner.ts';
import { APPLY_AGAIN, inPlace } from '../update.ts';
import { putBackInService, serviceOf } from './service.ts';

interface Member {
  readonly moving: Moving;
  readonly source: StepRunner;
  readonly seen: Observation;
}

export class Mover {
  /** Those that have been begun, in the order in which they are made. */
  private readonly copies: StepRunner[] = [];
  private readonly live: boolean;

  constructor(
    private readonly run: Run,
    private readonly resolver: Resolver,
    private readonly move: Move,
    private readonly attempt: Attempt,
  ) {
    this.live = impactOfMove(move) === 'live';
  }

  async execute(): Promise<void> {
    const { move, run, resolver } = this;
    const members: Member[] = [];
    const inTurn = [...move.carried.filter((one) => !isInside(one)), move.decision, ...move.carried.filter(isInside)];
    for (const moving of inTurn) members.push(await this.read(moving));
    const first = members[inTurn.indexOf(move.decision)] as Member;
    this.checkPower(first);
    try {
      await this.standDown(first);
      for (const member of members) await this.copy(member, members);
      await run.commit({
        put: switchTo(
          this.copies.map(({ record }) => record),
          run.records,
        ),
      });
    } catch (error) {
      if (!(await this.recover(first, error))) {
        for (const { moving } of members) resolver.foresee(moving.desired, undefined);
        throw error;
      }
    }
  }

  /** A copy takes as long as its data does, so only `timeouts.update` limits it. */
  private runnerFor({ desired }: Moving, record: StoredObject): StepRunner {
    const ms = desired.timeouts.update ?? DEFAULT_FETCH_MS;
    const runner = new StepRunner(
      this.run,
      desired.kind,
      record,
      'move',
      { create: ms, update: ms },
      this.move.address,
    );
    this.attempt.runner = runner;
    return runner;
  }

  private async read(moving: Moving): Promise<Member> {
    const source = this.runnerFor(moving, moving.prior);
    const seen = observationOf(await source.observeIfStillOurs());
    if (!seen) throw new UserError(`${moving.desired.address} cannot be read any more`, APPLY_AGAIN);
    return { moving, source, seen };
  }

  private checkPower({ source, seen }: Member): void {
    const isOff = source.kind.machine?.isStopped(seen);
    if (isOff === false && impactOfMove(this.move) === 'none')
      throw new UserError('it has been started since the plan was made', APPLY_AGAIN);
    if (isOff && this.live) throw new UserError('it has been stopped since the plan was made', APPLY_AGAIN);
  }

  private standDown({ moving, source, seen }: Member): Promise<void> {
    // No update would undo it in a field that `ignore_changes` lists, so the record says what that field had.
    const ignored = Object.entries(serviceOf(seen)).filter(([field]) =>
      moving.desired.lifecycle.ignore_changes.includes(field),
    );
    const owed = { ...Object.fromEntries(ignored), ...source.record.unfinished?.owed };
    if (ignored.length > 0) source.stage({ unfinished: withUnfinished(source.record, { owed }) });
    return source.perform(
      'update',
      () => ({ id: seen.id, spec: source.record.spec, live: this.live }),
      (context) => source.kind.relocation?.standDown?.(context),
    );
  }

  /** The record of the copy, and the spec that it is made from. */
  private draft({ moving, source, seen }: Member, desired: Desired): { record: StoredObject; spec: Spec } {
    const { kind } = desired;
    const { followed = [] } = moving;
    const { record: original } = source;
    // An earlier move of this run may have changed the references of the record, so those of the plan are compared.
    const { spec: unmoved, changes } = compare(
      { ...desired, spec: withFormerReferences(desired.spec, followed) },
      moving.prior,
      seen,
    );
    const spec = withWantedReferences(unmoved, followed, desired.spec);
    const made = changes.filter(({ copies }) => copies).map((change) => ({ ...change, before: change.after }));
    const applied = formerSpecs(moving.prior).map(
      (former) => withWantedReferences(revert(kind, former, made), followed, desired.spec) as JsonObject,
    );
    const local: readonly string[] = kind.relocation?.localNotes ?? [];
    const record: StoredObject = {
      ...newRecord({ ...desired, spec, triggers: undefined }, this.run.records),
      ...secrecyOf(desired, original, () => true),
      key: this.move.spareKeys.get(original.key) as string,
      ...{ token: randomUUID(), openCalls: 0, lateUntil: undefined, deposed: true, copyOf: original.key },
      notes: Object.fromEntries(Object.entries(original.notes).filter(([name]) => !local.includes(name))),
      unfinished: {
        specs: applied.map((one) => storedSpec(kind, one)),
        fields: [...(original.unfinished?.fields ?? []), ...inPlace(changes.filter(({ copies }) => !copies))],
        restart: original.unfinished?.restart,
        owed: original.unfinished?.owed,
      },
    };
    const together = new Map(this.copies.map(({ record: { key, copyOf = '' } }) => [copyOf, key]));
    return { record: withKeys(record, together), spec };
  }

  private async copy(member: Member, members: readonly Member[]): Promise<void> {
    const { moving, source, seen } = member;
    const { lineage } = this.run.session.snapshot;
    const desired = await this.resolver.resolve(moving);
    const { record, spec } = this.draft(member, desired);
    const isCarried = moving !== this.move.decision;
    const carried = (isCarried ? [] : this.copies).map(({ record: copy }, at) => ({
      kind: copy.kind,
      source: track((members[at] as Member).source.record, lineage),
      copy: track(copy, lineage),
    }));
    const copy = this.runnerFor(moving, record);
    this.copies.push(copy);
    const expectTakeover = () =>
      source.save({ awaitsTakeover: this.copies.map((one) => one.record.key) }, { put: [copy.record] });
    await source.perform(
      'update',
      () => ({ id: seen.id, spec: source.record.spec }),
      (sourceContext) =>
        copy.perform(
          'create',
          (signal) => ({
            ...{ source: sourceContext, spec: spec as JsonObject, carried, isCarried, expectTakeover },
            live: this.live,
            sameHost: !changesHost(moving),
            make: (name: string, work: () => Promise<string>, locks?: readonly LockRequest[]) =>
              make(copy, signal, name, work, locks),
          }),
          (context) => desired.kind.relocation?.copy(context),
        ),
    );
    // A live move fills its disks only as its machine takes over.
    await copy.save({
      ...withObservation(copy.record, await copy.observeAfterChange()),
      createFinished: !this.live || undefined,
    });
    this.resolver.foresee(desired, { ...copy.record, key: source.record.key });
  }

  /**
   * After a failure: returns whether the copy has taken over all the same. If it has not, the source goes back into
   * service and the copies are deleted. Whatever fails here is left to the next apply.
   */
  private async recover({ source, seen }: Member, cause: unknown): Promise<boolean> {
    const { run } = this;
    const { key, address } = source.record;
    const refused = this.copies.at(-1)?.record;
    if (refused && !run.broken && nameWasTaken(refused, cause)) await run.commit({ remove: [refused.key] });
    if (run.signal.aborted) return false;
    const { notice } = run.session.hosts.environment;
    try {
      if (source.record.awaitsTakeover) {
        await run.commit({ put: await settleTakeover(source.record, run.records, run.session.refreshContext) });
        if (run.records.get(this.move.spareKeys.get(key) ?? '')?.movedTo) {
          notice(`${address} has moved, although its last step reported: ${messageOf(cause)}`);
          return true;
        }
      }
      if (source.kind.machine) await putBackInService(this.runnerOf(source), seen);
      for (const copy of this.copies.toReversed())
        if (run.records.get(copy.record.key)) await remove(this.runnerOf(copy), { action: 'delete' });
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      notice(`The move of ${address} is not yet taken back: ${messageOf(error)}`);
    }
    return false;
  }

  /** A runner of its own, so that the failure still names the step that failed. */
  private runnerOf({ kind, record }: StepRunner): StepRunner {
    return new StepRunner(this.run, kind, record, 'move', {}, this.move.address);
  }
}
