import { createHash } from 'node:crypto';
import { messageOf, UserError } from '../../util/errors.ts';
import type { LockRequest } from '../../util/named-locks.ts';
import { formatDuration } from '../../util/units.ts';
import { sleep } from '../../util/wait.ts';
import { Connection, type Query } from './connection.ts';
import { explain, isTransient, sharesSessions } from './errors.ts';
import { applySettings, assertOwnSession } from './pooler.ts';
import type { Server } from './url.ts';

const RECONNECT_PAUSE_MS = 200;
const BEATS_PER_LEASE = 6;
/** After an interrupt, how long the server has for each request that records a result or frees a lock. */
const GRACE_MS = 5000;

/**
 * Proves that no other run has locked the state while this one was disconnected. If one has, each method throws the
 * result of `Session.lose`.
 */
export interface Claim {
  verify(query: Query): Promise<void>;
  renew(query: Query): Promise<void>;
}

/**
 * Makes the server end a session that is silent for a whole lease, which frees its locks, and keeps commits durable.
 */
const SETTINGS = `SELECT set_config('idle_session_timeout', $1, false),
  set_config('idle_in_transaction_session_timeout', $1, false), set_config('tcp_user_timeout', $1, false),
  set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)`;

export function lockKey(name: string): string {
  return createHash('sha256').update(`vmctl ${name}`).digest().readBigInt64BE().toString();
}

export async function transaction<T>(query: Query, work: () => Promise<T>, mode = ''): Promise<T> {
  await query(`BEGIN ${mode}`);
  const result = await work().catch(async (error: unknown) => {
    if (!isTransient(error)) await query('ROLLBACK');
    throw error;
  });
  await query('COMMIT');
  return result;
}

/**
 * One connection and its advisory locks. If the connection breaks, the session reconnects and takes the locks again. If
 * the server does not answer for a whole lease, another run may have the locks, so the session ends permanently.
 */
export class Session {
  private readonly ending = new AbortController();
  readonly lost = this.ending.signal;
  claim?: Claim;

  private connection?: Connection;
  /** Set once locks are wanted. Until then the session leaves nothing on the server, so any pooler can serve it. */
  private isForLocks = false;
  /** The server process that has this session's locks and settings. */
  private pid?: number;
  private busy = false;
  private grace?: NodeJS.Timeout;
  private everConnected = false;
  private queue: Promise<unknown> = Promise.resolve();
  private readonly locks = new Set<LockRequest>();
  /**
   * When the lease ends, on the monotonic clock. It is counted from the sending of a request, so it always ends before
   * the server's own timeout.
   */
  private leaseEndsAt = 0;
  private watchdog?: NodeJS.Timeout;
  private heartbeat?: NodeJS.Timeout;
  private lastError?: unknown;

  constructor(
    private readonly server: Server,
    private readonly label: string,
    private readonly notice: (message: string) => void,
    private readonly interrupt?: AbortSignal,
  ) {
    interrupt?.addEventListener('abort', () => this.hurry(), { signal: this.lost });
  }

  get isConnected(): boolean {
    return this.connection !== undefined;
  }

  /** Runs one `work` at a time. `work` is retried if the connection breaks, so it must be safe to repeat. */
  run<T>(work: (query: Query) => Promise<T>): Promise<T> {
    const result = this.queue.then(() => {
      this.busy = true;
      this.hurry();
      return this.runWithRetry(work).finally(() => {
        this.busy = false;
        clearTimeout(this.grace);
      });
    });
    this.queue = result.catch(() => undefined);
    return result;
  }

  /** Like `run`, in a transaction. It needs no lock. */
  transact<T>(work: (query: Query) => Promise<T>, mode = ''): Promise<T> {
    return this.run((query) => {
      const configured = async () => {
        if (this.pid === undefined) await applySettings(query, this.server, 'transaction');
        return work(query);
      };
      return transaction(query, configured, mode);
    });
  }

  /** Like `run`, for work that takes a lock. */
  runLocking<T>(work: (query: Query) => Promise<T>): Promise<T> {
    this.isForLocks = true;
    return this.run(async (query) => {
      await this.prepareForLocks();
      return work(query);
    });
  }

  /** Call it inside `run`. */
  async isPooled(): Promise<boolean> {
    return (await this.connection?.isPooled()) ?? false;
  }

  /** After an interrupt, a request ends at once. With a lock held it may be recording a result, so it gets some time. */
  private hurry(): void {
    if (!this.busy || !this.interrupt?.aborted) return;
    if (this.locks.size === 0) {
      this.end(this.interrupt.reason);
      return;
    }
    const why = `the server did not answer within ${formatDuration(GRACE_MS)} of the interrupt`;
    this.grace = setTimeout(() => this.lose(why), GRACE_MS);
  }

  private async runWithRetry<T>(work: (query: Query) => Promise<T>): Promise<T> {
    const giveUpAt = performance.now() + this.server.leaseMs;
    for (;;) {
      this.assertLeaseValid();
      try {
        const result = await work(this.connection?.query ?? (await this.connect()));
        // Check again: the process may have been paused beyond its lease while the reply was waiting.
        this.assertLeaseValid();
        return result;
      } catch (error) {
        this.assertLeaseValid();
        if (!isTransient(error)) throw explain(this.label, error);
        this.drop(error);
        if (!this.everConnected || performance.now() > giveUpAt) throw explain(this.label, error);
        await sleep(RECONNECT_PAUSE_MS, this.lost);
      }
    }
  }

  private async prepareForLocks(): Promise<void> {
    const { connection, server } = this;
    if (this.pid !== undefined) return;
    if (!connection) throw this.lastError;
    const pid = (await connection.isPooled())
      ? await assertOwnSession(connection, server, this.label, this.lost)
      : await connection.serverPid();
    await applySettings(connection.query, server, 'session');
    await connection.query(SETTINGS, [String(server.leaseMs)]);
    this.pid = pid;
  }

  private async takeLock(query: Query, { name, mode }: LockRequest): Promise<boolean> {
    const call = mode === 'shared' ? 'pg_try_advisory_lock_shared' : 'pg_try_advisory_lock';
    const text = `SELECT ${call}($1) AS taken WHERE pg_backend_pid() = $2`;
    const [row] = await query<{ taken: boolean }>(text, [lockKey(name), this.pid]);
    if (!row) throw sharesSessions(this.label);
    return row.taken;
  }

  private async connect(): Promise<Query> {
    const connection = new Connection(this.server, (error) => {
      if (this.connection !== connection) return;
      this.drop(error);
      this.beat();
    });
    this.connection = connection;
    const { query } = connection;
    try {
      await connection.open();
      if (this.isForLocks) await this.prepareForLocks();
      this.everConnected = true;
      await this.claim?.verify(query);
      for (const lock of this.locks)
        if (!(await this.takeLock(query, lock))) throw new Error('its lock is held elsewhere');
      await this.renew(query);
    } catch (error) {
      this.drop(error);
      throw error;
    }
    if (this.lastError && this.locks.size > 0) this.notice('The connection to the state is back.');
    this.lastError = undefined;
    return query;
  }

  private drop(error?: unknown): void {
    if (error && !this.lastError && this.locks.size > 0 && !this.isOverdue() && !this.lost.aborted) {
      const lease = formatDuration(this.server.leaseMs);
      this.notice(`The connection to the state broke (${messageOf(error)}). Trying again for up to ${lease}.`);
    }
    this.lastError = error ?? this.lastError;
    this.connection?.destroy();
    this.connection = undefined;
    this.pid = undefined;
  }

  private async renew(query: Query): Promise<void> {
    if (this.locks.size === 0) return;
    const sentAt = performance.now();
    const [own] = await query('SELECT WHERE pg_backend_pid() = $1', [this.pid]);
    if (!own) throw this.end(sharesSessions(this.label));
    await this.claim?.renew(query);
    this.assertLeaseValid();
    this.extend(sentAt);
  }

  private extend(sentAt: number): void {
    const { leaseMs } = this.server;
    this.leaseEndsAt = sentAt + leaseMs;
    this.stopTimers();
    this.heartbeat = setTimeout(() => this.beat(), leaseMs / BEATS_PER_LEASE).unref();
    this.watchdog = setTimeout(
      () => this.locks.size > 0 && this.expire(),
      this.leaseEndsAt - performance.now(),
    ).unref();
  }

  private stopTimers(): void {
    clearTimeout(this.heartbeat);
    clearTimeout(this.watchdog);
  }

  /** Renews the lease. A failure is ignored here: the lease then expires, which aborts `lost`. */
  private beat(): void {
    if (this.locks.size > 0) this.run((query) => this.renew(query)).catch(() => undefined);
  }

  private isOverdue(): boolean {
    return this.locks.size > 0 && performance.now() >= this.leaseEndsAt;
  }

  private assertLeaseValid(): void {
    if (this.isOverdue()) this.expire();
    this.lost.throwIfAborted();
  }

  private expire(): void {
    const cause = this.lastError ? ` (${messageOf(this.lastError)})` : '';
    this.lose(`it was out of touch with the server for ${formatDuration(this.server.leaseMs)}${cause}`);
  }

  /** Ends the session because its locks are lost, and returns the error to throw. */
  lose(why: string): unknown {
    const message = `this run has lost its lock on ${this.label}: ${why}`;
    return this.end(new UserError(message, 'Another run may have taken over.'));
  }

  private end(reason: unknown): unknown {
    this.ending.abort(reason);
    this.stopTimers();
    this.drop();
    return this.lost.reason;
  }

  /** Returns a function that releases the lock and never fails, or undefined if another session has the lock. */
  tryLock(request: LockRequest): Promise<(() => Promise<void>) | undefined> {
    return this.runLocking(async (query) => {
      const sentAt = performance.now();
      if (!(await this.takeLock(query, request))) return undefined;
      if (this.locks.size === 0) this.extend(sentAt);
      const lock = { ...request };
      this.locks.add(lock);
      return () => this.unlock(lock);
    });
  }

  private async unlock(lock: LockRequest): Promise<void> {
    const call = lock.mode === 'shared' ? 'pg_advisory_unlock_shared' : 'pg_advisory_unlock';
    this.locks.delete(lock);
    if (this.connection)
      await this.run((query) => query(`SELECT ${call}($1)`, [lockKey(lock.name)])).catch(() => this.drop());
  }

  async close(): Promise<void> {
    const { connection } = this;
    this.connection = undefined;
    this.end(new Error('the state is closed'));
    await connection?.close();
  }
}
