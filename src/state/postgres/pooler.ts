/** What vmctl must find out about a pooler, such as PgBouncer, between it and the server. */

import { randomBytes } from 'node:crypto';
import { Connection, type Query } from './connection.ts';
import { sharesSessions } from './errors.ts';
import type { Server } from './url.ts';

/** A second connection that has to wait this long is queued for a full pool. */
const PROBE_MS = 2000;

/** Some poolers, such as RDS Proxy, give a client its own server process once it takes a lock. This takes and frees one. */
const PIN = 'SELECT CASE WHEN pg_try_advisory_lock($1) THEN pg_advisory_unlock($1) END';

/**
 * Throws if the pooler lends the server process of `connection` to others between transactions, and with it its locks.
 * A second connection then either gets that process, or frees another that this connection gets next.
 * Returns the process's id, so that each later use of a lock can check it.
 */
export async function assertOwnSession(connection: Connection, server: Server, label: string, signal: AbortSignal) {
  await connection.query(PIN, [randomBytes(8).readBigInt64BE().toString()]);
  const pid = await connection.serverPid();
  const other = new Connection(server);
  const giveUp = () => other.destroy();
  const timer = setTimeout(giveUp, PROBE_MS);
  signal.addEventListener('abort', giveUp);
  try {
    const probe = async () => {
      await other.open();
      return other.serverPid();
    };
    // A pool that has no second process to give proves nothing.
    const otherPid = await probe().catch(() => undefined);
    // Ask twice, since a pooler may hand out its processes in rotation.
    if (otherPid === pid || (await connection.serverPid()) !== pid || (await connection.serverPid()) !== pid)
      throw sharesSessions(label);
    return pid;
  } finally {
    await other.close();
    clearTimeout(timer);
    signal.removeEventListener('abort', giveUp);
  }
}

/** Applies the settings from the URL's `options`, to the session or only to the transaction. */
export async function applySettings(query: Query, { settings }: Server, scope: 'session' | 'transaction') {
  for (const [name, value] of settings)
    await query('SELECT set_config($1, $2, $3)', [name, value, scope === 'transaction']);
}
