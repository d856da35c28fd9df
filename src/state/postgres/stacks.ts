/**
 * The stacks of a database. That of a named project has the key `PROJECT/STACK`. One that is older than its project's name
 * keeps the key `STACK`, and its `Home` says whose it is, so a checkout from before the name still finds it.
 */
import { UNDO_ROW } from '../backend.ts';
import { HAS_HOME, type Home, homeIn } from '../history.ts';
import type { Query } from './connection.ts';

export interface StackEntry {
  readonly project?: string;
  readonly stack: string;
}

/** Whether a stack that no project has named is this project's. It is given the addresses in it. */
export type Claim = (home: Home | undefined, addresses: readonly string[]) => Promise<boolean>;

/** For a query on `vmctl_stacks`. */
export const HOME = `(SELECT by FROM vmctl_runs WHERE stack = vmctl_stacks.stack AND ${HAS_HOME} ORDER BY id DESC LIMIT 1)`;

export async function keyOf(query: Query, project: string, stack: string, claim?: Claim): Promise<string> {
  const named = `${project}/${stack}`;
  const rows = await query<{ stack: string; home: string | null }>(
    `SELECT stack, ${HOME} AS home FROM vmctl_stacks WHERE stack IN ($1, $2)`,
    [named, stack],
  );
  const [older] = rows;
  if (!older || rows.some((row) => row.stack === named)) return named;
  const home = homeIn(older.home);
  if (home?.project) return home.project === project ? stack : named;
  const objects = await query<{ address: string }>(
    "SELECT DISTINCT address FROM vmctl_objects WHERE stack = $1 AND address <> '' AND NOT starts_with(address, $2)",
    [stack, UNDO_ROW],
  );
  return (await claim?.(
    home,
    objects.map(({ address }) => address),
  ))
    ? stack
    : named;
}

export async function listStacks(query: Query): Promise<StackEntry[]> {
  const rows = await query<{ stack: string; home: string | null }>(
    `SELECT stack, ${HOME} AS home FROM vmctl_stacks WHERE moved_to IS NULL`,
  );
  return rows.map(({ stack: key, home }) => {
    const [stack = key, project = homeIn(home)?.project] = key.split('/').reverse();
    return { project, stack };
  });
}
