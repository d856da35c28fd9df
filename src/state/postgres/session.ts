import { createHash } from 'node:crypto';
import pg from 'pg';
import { messageOf, UserError } from '../../util/errors.ts';
import type { LockRequest } from '../../util/named-locks.ts';
import { formatDuration } from '../../util/units.ts';
import { sleep } from '../../util/wait.ts';
import { explain, isPassing } from './errors.ts';
import type { Server } from './url.ts';

const RECONNECT_PAUSE_MS = 200;
const BEATS_PER_LEASE = 6;

export type Query = <Row = unknown>(text: string, values?: unknown[]) => Promise<Row[]>;

/** The proof that nobody else has had the state in between. Each method throws `Session.lose` if somebody has. */
export interface Claim {
  verify(query: Query): Promise<void>;
  renew(query: Query): Promise<void>;
}

/** The server itself ends a session that has gone silent, and that frees its locks. */
const SETTINGS = `SELECT set_config('idle_session_timeout', $1, false),
  set_config('idle_in_transaction_session_timeout', $1, false), set_config('tcp_user_timeout', $1, false),
  set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)`;

export function lockKey(name: string): string {
  return createHash('sha256').update(`vmctl ${name}`).digest().readBigInt64BE().toString();
}

async function takeLock(query: Query, { name, mode }: LockRequest): Promise<boolean> {
  const call = mode === 'shared' ? 'pg_try_advisory_lock_shared' : 'pg_try_advisory_lock';
  const [row] = await query<{ taken: boolean }>(`SELECT ${call}($1) AS taken`, [lockKey(name)]);
  return row?.taken === true;
}

export async function transaction<T>(query: Query, work: () => Promise<T>, mode = ''): Promise<T> {
  await query(`BEGIN ${mode}`);
  const result = await work().catch(async (error: unknown) => {
    if (!isPassing(error)) await query('ROLLBACK');
    throw error;
  });
  await query('COMMIT');
  return result;
}

/**
 * One connection and its advisory locks. When it breaks, it is made again and the locks are taken again. If a whole
 * lease passes without word from the server, others may have them, and the session is over for good.
 */
export class Session {
  private readonly ending = new AbortController();
  readonly lost = this.ending.signal;
  claim?: Claim;

  private client?: pg.Client;
  private everConnected = false;
  private turn: Promise<unknown> = Promise.resolve();
  private readonly locks = new Set<LockRequest>();
  /** On the monotonic clock. It is counted from before the server's own timer starts, so it always comes first. */
  private safeUntil = 0;
  private watchdog?: NodeJS.Timeout;
  private heartbeat?: NodeJS.Timeout;
  private fault?: unknown;

  constructor(
    private readonly server: Server,
    private readonly label: string,
    private readonly notice: (message: string) => void,
  ) {}

  get isConnected(): boolean {
    return this.client !== undefined;
  }

  /** One piece of work at a time. It is done again if the connection breaks, so it must be safe to repeat. */
  run<T>(work: (query: Query) => Promise<T>): Promise<T> {
    const result = this.turn.then(() => this.persist(work));
    this.turn = result.catch(() => undefined);
    return result;
  }

  private async persist<T>(work: (query: Query) => Promise<T>): Promise<T> {
    const giveUpAt = performance.now() + this.server.leaseMs;
    for (;;) {
      this.assertSafe();
      try {
        const result = await work(this.client ? this.queryOn(this.client) : await this.connect());
        // The process may have been paused while the answer waited.
        this.assertSafe();
        return result;
      } catch (error) {
        this.assertSafe();
        if (!isPassing(error)) throw explain(this.label, error);
        this.drop(error);
        if (!this.everConnected || performance.now() > giveUpAt) throw explain(this.label, error);
        await sleep(RECONNECT_PAUSE_MS, this.lost);
      }
    }
  }

  private queryOn(client: pg.Client): Query {
    return async <Row>(text: string, values?: unknown[]) => (await client.query(text, values)).rows as Row[];
  }

  private async connect(): Promise<Query> {
    const { config, leaseMs } = this.server;
    const client = new pg.Client({ ...config, query_timeout: Math.max(leaseMs, 15_000), keepAlive: true });
    this.client = client;
    client.on('error', (error) => {
      if (this.client !== client) return;
      this.drop(error);
      this.beat();
    });
    const query = this.queryOn(client);
    try {
      await client.connect();
      await query(SETTINGS, [String(leaseMs)]);
      this.everConnected = true;
      await this.claim?.verify(query);
      for (const lock of this.locks) if (!(await takeLock(query, lock))) throw new Error('its lock is held elsewhere');
      await this.renew(query);
    } catch (error) {
      this.drop(error);
      throw error;
    }
    if (this.fault && this.locks.size > 0) this.notice('The connection to the state is back.');
    this.fault = undefined;
    return query;
  }

  private drop(fault?: unknown): void {
    if (fault && !this.fault && this.locks.size > 0 && !this.isOverdue() && !this.lost.aborted) {
      const patience = formatDuration(this.server.leaseMs);
      this.notice(`The connection to the state broke (${messageOf(fault)}). Trying again for up to ${patience}.`);
    }
    this.fault = fault ?? this.fault;
    this.client?.connection.stream.destroy();
    this.client = undefined;
  }

  private async renew(query: Query): Promise<void> {
    if (this.locks.size === 0) return;
    const sentAt = performance.now();
    await (this.claim ? this.claim.renew(query) : query('SELECT 1'));
    this.assertSafe();
    this.extend(sentAt);
  }

  private extend(sentAt: number): void {
    const { leaseMs } = this.server;
    this.safeUntil = sentAt + leaseMs;
    this.stopTimers();
    this.heartbeat = setTimeout(() => this.beat(), leaseMs / BEATS_PER_LEASE).unref();
    this.watchdog = setTimeout(() => this.locks.size > 0 && this.expire(), this.safeUntil - performance.now()).unref();
  }

  private stopTimers(): void {
    clearTimeout(this.heartbeat);
    clearTimeout(this.watchdog);
  }

  /** If it fails, the lease runs out, and that is how others hear of it. */
  private beat(): void {
    if (this.locks.size > 0) this.run((query) => this.renew(query)).catch(() => undefined);
  }

  private isOverdue(): boolean {
    return this.locks.size > 0 && performance.now() >= this.safeUntil;
  }

  private assertSafe(): void {
    if (this.isOverdue()) this.expire();
    this.lost.throwIfAborted();
  }

  private expire(): void {
    const cause = this.fault ? ` (${messageOf(this.fault)})` : '';
    this.lose(`it was out of touch with the server for ${formatDuration(this.server.leaseMs)}${cause}`);
  }

  lose(why: string): unknown {
    const message = `this run has lost its lock on ${this.label}: ${why}`;
    this.ending.abort(new UserError(message, 'Another run may have taken over.'));
    this.stopTimers();
    this.drop();
    return this.lost.reason;
  }

  /** Undefined if it is held elsewhere. The result releases it, and never fails. */
  tryLock(request: LockRequest): Promise<(() => Promise<void>) | undefined> {
    return this.run(async (query) => {
      const sentAt = performance.now();
      if (!(await takeLock(query, request))) return undefined;
      if (this.locks.size === 0) this.extend(sentAt);
      const lock = { ...request };
      this.locks.add(lock);
      return () => this.unlock(lock);
    });
  }

  private async unlock(lock: LockRequest): Promise<void> {
    const call = lock.mode === 'shared' ? 'pg_advisory_unlock_shared' : 'pg_advisory_unlock';
    this.locks.delete(lock);
    if (this.client)
      await this.run((query) => query(`SELECT ${call}($1)`, [lockKey(lock.name)])).catch(() => this.drop());
  }

  async close(): Promise<void> {
    const { client } = this;
    this.client = undefined;
    this.ending.abort(new Error('the state is closed'));
    this.stopTimers();
    // A server that has gone would never answer the goodbye.
    const impatience = setTimeout(() => client?.connection.stream.destroy(), 1000);
    await client?.end().catch(() => undefined);
    clearTimeout(impatience);
  }
}
