import { formatFor, NEWEST_FORMAT, type ObjectRow } from '../backend.ts';
import { stateIsNewer } from '../store.ts';
import type { Query } from './connection.ts';
import { lockKey, transaction } from './session.ts';

const TABLES = `
   CREATE TABLE vmctl_format (version integer NOT NULL);
   INSERT INTO vmctl_format VALUES (1);
   CREATE TABLE vmctl_stacks (stack text PRIMARY KEY, lineage text NOT NULL, serial bigint NOT NULL,
     outputs text NOT NULL, keyring text, moved_to text);
   CREATE TABLE vmctl_objects (stack text REFERENCES vmctl_stacks ON DELETE CASCADE, key text, address text NOT NULL,
     record text NOT NULL, position bigserial, PRIMARY KEY (stack, key));
   CREATE TABLE vmctl_runs (stack text REFERENCES vmctl_stacks ON DELETE CASCADE, id integer, command text NOT NULL,
     by text NOT NULL, started text NOT NULL, ended text, result text, PRIMARY KEY (stack, id));
   CREATE TABLE vmctl_steps (stack text, run integer, position bigserial, time text NOT NULL, address text NOT NULL,
     operation text NOT NULL, step text NOT NULL, event text NOT NULL, detail text, PRIMARY KEY (stack, run, position),
     FOREIGN KEY (stack, run) REFERENCES vmctl_runs ON DELETE CASCADE);
   CREATE TABLE vmctl_backups (stack text, id integer, taken timestamptz NOT NULL DEFAULT now(),
     displaced boolean NOT NULL, contents text NOT NULL, PRIMARY KEY (stack, id));
   CREATE TABLE vmctl_claims (stack text PRIMARY KEY, fence uuid NOT NULL, holder json NOT NULL, pid integer NOT NULL,
     expires timestamptz NOT NULL, server_started timestamptz NOT NULL, written integer NOT NULL);`;

/** Returns 0 if vmctl has never written to this schema. */
export async function versionOf(query: Query, label: string): Promise<number> {
  const [table] = await query<{ found: boolean }>("SELECT to_regclass('vmctl_format') IS NOT NULL AS found");
  const [row] = table?.found ? await query<{ version: number }>('SELECT version FROM vmctl_format') : [];
  const version = row?.version ?? 0;
  if (version > NEWEST_FORMAT) throw stateIsNewer(label, version, NEWEST_FORMAT);
  return version;
}

/**
 * Creates the tables if need be. Returns an id that distinguishes them from vmctl's tables in another schema, because
 * advisory locks are shared by the whole database.
 */
export async function prepareTables(query: Query, label: string): Promise<string> {
  if ((await versionOf(query, label)) === 0) {
    // Lock before the transaction begins, so that it sees any tables that another runner has just created.
    await query('SELECT pg_advisory_lock($1)', [lockKey('tables')]);
    await transaction(query, async () => {
      if ((await versionOf(query, label)) === 0) await query(TABLES);
    });
    await query('SELECT pg_advisory_unlock($1)', [lockKey('tables')]);
  }
  const [row] = await query<{ id: string }>("SELECT 'vmctl_format'::regclass::oid::text AS id");
  return row?.id ?? '';
}

/** Call it before `rows` are written. All stacks of a schema share the version, so it rises only if it has to. */
export async function raiseVersionFor(query: Query, rows: readonly ObjectRow[]): Promise<void> {
  const version = formatFor(rows);
  if (version === 1) return;
  // Look first, because an UPDATE needs its privilege even if it changes no row.
  const [behind] = await query('SELECT FROM vmctl_format WHERE version < $1', [version]);
  if (behind) await query('UPDATE vmctl_format SET version = $1 WHERE version < $1', [version]);
}
