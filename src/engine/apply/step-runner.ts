import { conceal } from '../../model/redaction.ts';
import type { Client, Kind, Observation, StepContext, Timeouts } from '../../sdk/index.ts';
import type { JournalEntry, OperationName, StoredObject } from '../../state/records.ts';
import type { Commit } from '../../state/store.ts';
import { HostError, isDefinite, messageOf, UserError } from '../../util/errors.ts';
import type { JsonObject } from '../../util/json.ts';
import type { LockRequest } from '../../util/named-locks.ts';
import { afterGrace, GRACE_MS, orAbort, type PauseClock, sleep, TimedOut, withDeadline } from '../../util/wait.ts';
import { DEFAULT_TIMEOUTS_MS } from '../desired/lifecycle.ts';
import { track } from '../providers/hosts.ts';
import { describeTakeover } from '../records/ownership.ts';
import { observationOf, type Presence, presenceOf } from '../records/refresh.ts';
import type { Activity } from './events.ts';
import type { Run } from './run.ts';

const OBSERVE_TIMEOUT_MS = 120_000;
export const OBSERVE_RETRY_MS = [50, 250, 1000, 3000];

type Patch = Partial<StoredObject>;

export interface Step<T> {
  readonly operation: OperationName;
  readonly name: string;
  readonly locks?: readonly LockRequest[];
  readonly signal: AbortSignal;
  work(): Promise<T>;
  /** Changes to the record that are committed with the intent, with a success, and with a definite failure. */
  readonly before?: () => Patch;
  readonly after?: (result: T) => Patch;
  readonly refused?: () => Patch;
}

/** Runs a kind's steps for one record, with a commit before and after each, so that a crash can be recovered from. */
export class StepRunner {
  /** The step that is running, or that failed. */
  step?: string;
  hasFinishedStep = false;
  private isNew = false;
  private staged: Patch = {};
  /** The steps between their two commits. */
  private readonly running = new Set<Promise<unknown>>();
  /** The work of the steps, which may go on after they were abandoned. */
  private readonly works: Promise<unknown>[] = [];

  constructor(
    readonly run: Run,
    readonly kind: Kind,
    private initial: StoredObject,
    private readonly action: Activity,
    private readonly timeouts: Timeouts,
    /** The address in its events, if that is not its own. */
    private readonly shownAt?: string,
  ) {}

  /** Read from the index each time, because other operations can change it: deleting an owner taints its parts. */
  get record(): StoredObject {
    return { ...(this.run.records.get(this.initial.key) ?? this.initial), ...this.staged };
  }

  /** Changes that are written with the next commit, if there is one. */
  stage(patch: Patch): void {
    this.staged = { ...this.staged, ...patch };
  }

  /** Stages a new record. The commit that first writes it also deposes the current record at its address. */
  stageNew(record: StoredObject): void {
    this.staged = record;
    this.isNew = true;
  }

  /** Commits the record, together with anything else in `commit`. */
  save(patch: Patch = {}, { put = [], ...rest }: Pick<Commit, 'put' | 'remove' | 'journal'> = {}): Promise<void> {
    const old = this.isNew ? this.run.records.current(this.record.address) : undefined;
    this.initial = { ...this.record, ...patch };
    this.staged = {};
    this.isNew = false;
    return this.run.commit({ put: [...(old ? [{ ...old, deposed: true }] : []), this.initial, ...put], ...rest });
  }

  async observe(): Promise<Presence> {
    const { hosts, snapshot } = this.run.session;
    const limit = this.timeouts[this.action === 'create' || this.action === 'delete' ? this.action : 'update'];
    const ms = Math.min(OBSERVE_TIMEOUT_MS, Math.max(limit ?? OBSERVE_TIMEOUT_MS, GRACE_MS));
    const expired = () => new TimedOut('reading it from its host', ms, 'Check the host, then apply again.');
    // Reading what a step did is part of recording it, so it has the grace period after an interrupt too.
    const presence = await withDeadline(ms, afterGrace(this.run.signal), expired, async (signal) =>
      presenceOf(await hosts.context(this.record.connection, false, signal), this.kind, this.record, snapshot.lineage),
    );
    conceal(this.kind.meta.secretAttributes?.map((name) => observationOf(presence)?.attributes[name]));
    return presence;
  }

  /** For just before a change, since another state may have imported the object after the plan was made. */
  async observeIfStillOurs(): Promise<Presence> {
    const presence = await this.observe();
    if (presence.state !== 'foreign') return presence;
    throw new UserError(describeTakeover(presence.mark), 'It is left alone. Apply again to see a new plan.');
  }

  /** Retries, because some hosts list a new object only a moment after they have confirmed it. */
  async observeAfterChange(): Promise<Observation> {
    for (const pauseMs of [...OBSERVE_RETRY_MS, undefined]) {
      const seen = observationOf(await this.observe());
      if (seen) return seen;
      if (pauseMs) await sleep(pauseMs, this.run.signal);
    }
    throw new HostError('the host accepted the change, but does not show the object', 'unknown', 'Apply again.');
  }

  /** Abandoned work may still change the host, so it keeps its locks until it ends or the connections are closed. */
  private withLocks<T>(locks: readonly LockRequest[], signal: AbortSignal, job: () => Promise<T>): Promise<T> {
    const { hosts } = this.run.session;
    const abandoned = afterGrace(signal);
    const held = hosts.environment.locks.hold(locks, signal, async () => {
      try {
        return await job();
      } finally {
        if (abandoned.aborted) await orAbort(Promise.allSettled(this.works), hosts.closed);
      }
    });
    return orAbort(held, abandoned);
  }

  /** Commits the step's intent, runs it, and commits its outcome. The intent stays if the outcome is unknown. */
  runStep<T>({ operation, name, locks = [], signal, work, before, after, refused }: Step<T>): Promise<T> {
    const { address } = this.record;
    const entry = (event: JournalEntry['event'], detail?: string) => ({
      journal: { address, operation, step: name, event, detail },
    });
    const journalled = async () => {
      signal.throwIfAborted();
      this.step = name;
      this.run.emit({ type: 'step', address: this.shownAt ?? address, action: this.action, step: name });
      await this.save({ intent: { operation, step: name }, ...before?.() }, entry('started'));
      let result: T;
      try {
        const working = Promise.resolve(work());
        this.works.push(working);
        result = await orAbort(working, afterGrace(signal));
      } catch (error) {
        if (isDefinite(error))
          await this.save({ intent: undefined, ...refused?.() }, entry('failed', messageOf(error)));
        else await this.run.commit(entry('unknown', messageOf(error)));
        throw error;
      }
      await this.save({ intent: undefined, ...after?.(result) }, entry('done'));
      this.step = undefined;
      this.hasFinishedStep = true;
      return result;
    };
    signal.throwIfAborted();
    return this.withLocks(locks, signal, () => {
      const step = journalled().finally(() => this.running.delete(step));
      this.running.add(step);
      return step;
    });
  }

  /**
   * Runs one of the kind's operations under its timeout. `extend` adds what that operation's context needs.
   * `beforeStep` runs outside the step's locks, which a read may need too.
   *
   * If the operation has not ended a grace period after its deadline or an interrupt, it is abandoned. As after a kill,
   * the outcome of its step is unknown, and it can record nothing more.
   */
  async perform<Extra extends object>(
    operation: OperationName,
    extend: (signal: AbortSignal, pauseClock: PauseClock) => Extra,
    call: (context: StepContext<Client, JsonObject> & Extra) => Promise<void> | undefined,
    beforeStep?: () => Promise<void> | undefined,
  ): Promise<void> {
    const { hosts, snapshot } = this.run.session;
    const ms = this.timeouts[operation] ?? this.kind.meta.timeouts?.[operation] ?? DEFAULT_TIMEOUTS_MS[operation];
    const what = operation === 'ready' ? 'waiting for it to be ready' : `the ${operation}`;
    const expired = () => new TimedOut(what, ms, `Apply again to carry on, or raise timeouts.${operation}.`);
    const resumable = operation === 'create' || operation === 'ready';
    const current = () => track(this.record, snapshot.lineage);

    await withDeadline(ms, this.run.signal, expired, async (signal, pauseClock) => {
      const abandoned = afterGrace(signal);
      const context = {
        ...(await hosts.context(this.record.connection, false, signal)),
        ...extend(signal, pauseClock),
        get object() {
          return current();
        },
        withLocks: <T>(locks: readonly LockRequest[], job: () => Promise<T>) => this.withLocks(locks, signal, job),
        step: async (name: string, work: () => Promise<unknown>, locks?: readonly LockRequest[]) => {
          if (resumable && this.record.done.includes(name)) return;
          await beforeStep?.();
          const after = () => (resumable ? { done: [...this.record.done, name] } : {});
          await this.runStep({ operation, name, locks, signal, work, after });
        },
        isRead: (attribute: string) => this.run.session.readByExpressions.has(`${this.record.address}.${attribute}`),
        note: async (notes: JsonObject) => {
          abandoned.throwIfAborted();
          await this.save({ notes: { ...this.record.notes, ...notes } });
        },
        progress: (message: string) => {
          if (abandoned.aborted) return;
          this.run.emit({
            type: 'progress',
            address: this.shownAt ?? this.record.address,
            action: this.action,
            message,
          });
        },
      };
      try {
        await orAbort(Promise.resolve(call(context)), abandoned);
      } finally {
        if (abandoned.aborted) await Promise.allSettled(this.running);
      }
    });
  }
}
