import { groupBy } from '../../util/json.ts';
import { BACKUPS_KEPT, type ObjectRow, type StateDump, type StateRows } from '../backend.ts';
import { type RunRecord, withoutNulls } from '../records.ts';
import type { Query } from './connection.ts';
import { raiseVersionFor } from './schema.ts';
import { HOME } from './stacks.ts';

type Step = RunRecord['steps'][number];

/** Transposes rows into one array per column, as `unnest` takes them. */
export function columns<Row>(rows: readonly Row[], ...names: (keyof Row)[]): unknown[][] {
  return names.map((name) => rows.map((row) => row[name] ?? null));
}

/** Selects one stack as JSON in the shape of `StateRows`. */
const ROWS = `SELECT json_build_object('lineage', lineage, 'serial', serial, 'outputs', outputs, 'keyring', keyring,
    'movedTo', moved_to, 'home', ${HOME}, 'objects', (
      SELECT coalesce(json_agg(json_build_object('key', key, 'address', address, 'record', record) ORDER BY position), '[]')
      FROM vmctl_objects WHERE stack = $1)) AS contents
  FROM vmctl_stacks WHERE stack = $1`;

export async function readRows(query: Query, stack: string): Promise<StateRows | undefined> {
  return (await query<{ contents: StateRows }>(ROWS, [stack]))[0]?.contents;
}

/** Newest first. */
export async function readRuns(query: Query, stack: string, limit: number): Promise<RunRecord[]> {
  const runs = await query<RunRecord>(
    'SELECT id, command, by, started, ended, result FROM vmctl_runs WHERE stack = $1 ORDER BY id DESC LIMIT $2',
    [stack, limit],
  );
  const steps = await query<Step & { run: number }>(
    `SELECT run, time, address, operation, step, event, detail FROM vmctl_steps
     WHERE stack = $1 AND run = ANY ($2) ORDER BY position`,
    [stack, runs.map(({ id }) => id)],
  );
  const byRun = groupBy(steps, ({ run }) => run);
  return runs.map((run) => ({
    ...withoutNulls<RunRecord>(run),
    steps: (byRun.get(run.id) ?? []).map((step) => withoutNulls<Step>({ ...step, run: null })),
  }));
}

/** Replaces the whole stack. Call it inside a transaction. */
export async function writeDump(query: Query, stack: string, dump: StateDump): Promise<void> {
  const { lineage, serial, outputs, keyring, movedTo, objects, runs } = dump;
  const steps = runs.flatMap(({ id, steps }) => steps.map((step) => ({ ...step, run: id })));
  await raiseVersionFor(query, objects);
  await query('DELETE FROM vmctl_stacks WHERE stack = $1', [stack]);
  await query('INSERT INTO vmctl_stacks VALUES ($1, $2, $3, $4, $5, $6)', [
    ...[stack, lineage, serial, outputs, keyring, movedTo],
  ]);
  await query('INSERT INTO vmctl_objects SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[])', [
    stack,
    ...columns<ObjectRow>(objects, 'key', 'address', 'record'),
  ]);
  await query(
    'INSERT INTO vmctl_runs SELECT $1, * FROM unnest($2::int[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[])',
    [stack, ...columns(runs, 'id', 'command', 'by', 'started', 'ended', 'result')],
  );
  await query(
    `INSERT INTO vmctl_steps (stack, run, time, address, operation, step, event, detail)
     SELECT $1, * FROM unnest($2::int[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[])`,
    [stack, ...columns(steps, 'run', 'time', 'address', 'operation', 'step', 'event', 'detail')],
  );
}

/**
 * Backs up the stack on the server, without its history. Returns the backup's number, or undefined if there is no such
 * stack. A `displaced` backup is the state that a restore replaced, and is never rotated out.
 */
export async function keepBackup(query: Query, stack: string, displaced: boolean): Promise<number | undefined> {
  const [row] = await query<{ id: number }>(
    `INSERT INTO vmctl_backups (stack, id, displaced, contents)
     SELECT $1, (SELECT coalesce(max(id), 0) + 1 FROM vmctl_backups WHERE stack = $1), $2, contents::text
     FROM (${ROWS}) AS state ON CONFLICT (stack, id) DO UPDATE SET taken = now() RETURNING id`,
    [stack, displaced],
  );
  await query(
    `DELETE FROM vmctl_backups WHERE stack = $1 AND id IN
       (SELECT id FROM vmctl_backups WHERE stack = $1 AND NOT displaced ORDER BY id DESC OFFSET $2)`,
    [stack, BACKUPS_KEPT],
  );
  return row?.id;
}
