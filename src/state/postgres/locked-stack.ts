import { randomUUID } from 'node:crypto';
import {
  advancesSerial,
  type Batch,
  type LockedBackend,
  RUNS_KEPT,
  type StateDump,
  type StateRows,
} from '../backend.ts';
import type { Holder } from '../store.ts';
import type { Query } from './connection.ts';
import { raiseVersionFor } from './schema.ts';
import { type Claim, type Session, transaction } from './session.ts';
import { columns, keepBackup, writeDump } from './tables.ts';

/** A server restart frees every advisory lock, so a claim from before the restart stays valid until its lease ends. */
export const OUTLIVED_RESTART = 'claim.server_started <> pg_postmaster_start_time() AND claim.expires > now()';

const RENEWED = `pid = pg_backend_pid(), server_started = pg_postmaster_start_time(),
  expires = now() + $3 * interval '1 ms'`;

/**
 * Writes a batch in one statement, and so one round trip. `gate` is empty, and nothing is written, if the claim is lost
 * or an earlier attempt already wrote this batch.
 */
const WRITE = `WITH
  gate AS (UPDATE vmctl_claims SET written = $3 WHERE stack = $1 AND fence = $2 AND written < $3 RETURNING stack),
  removed AS (DELETE FROM vmctl_objects WHERE stack IN (TABLE gate) AND key = ANY ($9)),
  put AS (
    INSERT INTO vmctl_objects SELECT gate.stack, row.* FROM gate, unnest($10::text[], $11::text[], $12::text[]) AS row
    ON CONFLICT (stack, key) DO UPDATE
    SET address = excluded.address, record = excluded.record, position = excluded.position),
  journalled AS (
    INSERT INTO vmctl_steps (stack, run, time, address, operation, step, event, detail)
    SELECT gate.stack, $4, $5, row.* FROM gate, unnest($13::text[], $14::text[], $15::text[], $16::text[], $17::text[]) AS row),
  ended AS (UPDATE vmctl_runs SET ended = $5, result = $6 WHERE stack IN (TABLE gate) AND id = $4 AND $6::text IS NOT NULL),
  advanced AS (UPDATE vmctl_stacks SET serial = serial + 1, outputs = coalesce($7, outputs) WHERE stack IN (TABLE gate) AND $8)
  SELECT 1 FROM vmctl_claims WHERE stack = $1 AND fence = $2`;

/**
 * A stack whose advisory lock this session has. The run also writes a claim: a row with a random fencing token. Every
 * write checks the token, so a run that has lost the lock cannot write.
 */
export class LockedStack implements LockedBackend, Claim {
  readonly lost: AbortSignal;
  private readonly fence = randomUUID();
  /** The number of batches that the server has confirmed. */
  private written = 0;
  private run?: number;

  constructor(
    private readonly session: Session,
    private readonly stack: string,
    private readonly holder: Holder,
    private readonly leaseMs: number,
    private readonly unlock: () => Promise<void>,
  ) {
    this.lost = session.lost;
  }

  /** Writes this run's claim. Returns false while a holder from before a server restart may still reconnect. */
  takeClaim(): Promise<boolean> {
    return this.session.run(async (query) => {
      const claimed = await query(
        `INSERT INTO vmctl_claims AS claim
         VALUES ($1, $2, $4, pg_backend_pid(), now() + $3 * interval '1 ms', pg_postmaster_start_time(), 0)
         ON CONFLICT (stack) DO UPDATE SET fence = $2, holder = $4, written = 0, ${RENEWED}
         WHERE claim.fence = $2 OR NOT (${OUTLIVED_RESTART}) RETURNING 1`,
        [this.stack, this.fence, this.leaseMs, JSON.stringify(this.holder)],
      );
      if (claimed.length > 0) this.session.claim = this;
      return claimed.length > 0;
    });
  }

  private assertOurs(rows: readonly unknown[]): void {
    if (rows.length === 0) throw this.session.lose('another run has had it since');
  }

  async verify(query: Query): Promise<void> {
    const rows = await query<{ written: number }>(
      'SELECT written FROM vmctl_claims WHERE stack = $1 AND fence = $2 FOR UPDATE',
      [this.stack, this.fence],
    );
    this.assertOurs(rows);
    // This can happen after a failover to a replica that was behind.
    if (rows.some(({ written }) => written < this.written))
      throw this.session.lose('the server has lost writes that it had confirmed');
  }

  async renew(query: Query): Promise<void> {
    const text = `UPDATE vmctl_claims SET ${RENEWED} WHERE stack = $1 AND fence = $2 RETURNING 1`;
    this.assertOurs(await query(text, [this.stack, this.fence, this.leaseMs]));
  }

  private fenced<T>(work: (query: Query) => Promise<T>): Promise<T> {
    return this.session.run((query) => transaction(query, () => this.verify(query).then(() => work(query))));
  }

  startRun(command: string, by: string): Promise<void> {
    const { stack, holder } = this;
    return this.fenced(async (query) => {
      const [last] = await query<{ id: number | null }>('SELECT max(id) AS id FROM vmctl_runs WHERE stack = $1', [
        stack,
      ]);
      this.run ??= (last?.id ?? 0) + 1;
      await query('INSERT INTO vmctl_runs VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING', [
        ...[stack, this.run, command, by, holder.since],
      ]);
      await query('DELETE FROM vmctl_runs WHERE stack = $1 AND id <= $2', [stack, this.run - RUNS_KEPT]);
    });
  }

  async write(batch: Batch): Promise<void> {
    const { put, remove, outputs = null, steps, result = null } = batch;
    const values = [
      ...[this.stack, this.fence, this.written + 1],
      ...[this.run, new Date().toISOString(), result],
      ...[outputs, advancesSerial(batch), remove],
      ...columns(put, 'key', 'address', 'record'),
      ...columns(steps, 'address', 'operation', 'step', 'event', 'detail'),
    ];
    await this.session.run(async (query) => {
      await raiseVersionFor(query, put);
      this.assertOurs(await query(WRITE, values));
    });
    this.written++;
  }

  replace(dump: StateDump): Promise<void> {
    return this.fenced((query) => writeDump(query, this.stack, dump));
  }

  restore(dump: StateDump): Promise<string | undefined> {
    return this.fenced(async (query) => {
      const id = await keepBackup(query, this.stack, true);
      await writeDump(query, this.stack, dump);
      return id === undefined ? undefined : `backup-${id}`;
    });
  }

  rewriteBackups(change: (dump: StateDump) => StateDump | undefined): Promise<void> {
    const { stack } = this;
    return this.fenced(async (query) => {
      const text = 'SELECT id, contents::json FROM vmctl_backups WHERE stack = $1';
      for (const { id, contents } of await query<{ id: number; contents: StateRows }>(text, [stack])) {
        const changed = change({ ...contents, runs: [] });
        if (changed)
          await query('UPDATE vmctl_backups SET contents = $3 WHERE stack = $1 AND id = $2', [stack, id, changed]);
      }
    });
  }

  /** Ignores a failure to delete the claim, because the claim expires anyway. */
  async release(): Promise<void> {
    const withdraw = (query: Query) => {
      this.session.claim = undefined;
      return query('DELETE FROM vmctl_claims WHERE stack = $1 AND fence = $2', [this.stack, this.fence]);
    };
    if (this.session.isConnected) await this.session.run(withdraw).catch(() => undefined);
    this.session.claim = undefined;
    await this.unlock();
  }
}
