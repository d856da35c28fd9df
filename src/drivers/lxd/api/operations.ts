/** Waiting for operations that are already running. They outlive a killed client, and cannot be cancelled. */
import { groupBy } from '../../../util/json.ts';
import type { LxdClient, Operation, Waiting } from './client.ts';
import { pathOf, type Route, routeOf } from './route.ts';

type Watcher = Waiting & { readonly client: LxdClient };

/** Only these operations are awaited. Commands, consoles and backups may run indefinitely. */
const CHANGE =
  /^(Creating|Starting|Stopping|Restarting|Updating|Renaming|Deleting|Snapshotting|Downloading|Migrating|Moving)/;

export async function outlastAll(
  watcher: Watcher,
  project: string | undefined,
  matters: (operation: Operation) => boolean,
) {
  for (const operation of await watcher.client.running(project)) {
    if (CHANGE.test(operation.description) && matters(operation))
      await watcher.client.outlast(operation, project, watcher);
  }
}

function concerns({ resources, metadata }: Operation, route: Route): boolean {
  return [...Object.values(resources ?? {}).flat(), metadata?.entity_url].some(
    (url) => typeof url === 'string' && `${pathOf(routeOf(url))}/`.startsWith(`${pathOf(route)}/`),
  );
}

/** Waits for the running operations that change an object or its snapshots. */
export function outlastChanges(watcher: Watcher, route: Route): Promise<void> {
  return outlastAll(watcher, route.project, (operation) => concerns(operation, route));
}

/** Waits for the starts and restarts of these instances. Returns whether there was one, even one that has just ended. */
export async function outlastStarts(watcher: Watcher, project: string, routes: readonly Route[]): Promise<boolean> {
  const starts = (await watcher.client.operations(project)).filter(
    (operation) => /^(Res|S)tarting/.test(operation.description) && routes.some((route) => concerns(operation, route)),
  );
  for (const operation of starts) await watcher.client.outlast(operation, project, watcher);
  return starts.length > 0;
}

type Announcer = Watcher & { notice(message: string): void };

async function outlastMoves(watcher: Announcer, project: string | undefined, matters: (move: Operation) => boolean) {
  for (const operation of (await watcher.client.running(project)).filter(matters)) {
    watcher.notice(`Waiting until the server has finished a move in the project ${project}.`);
    await watcher.client.outlast(operation, project, watcher);
  }
}

/** Waits for the moves and renames that began at one of these routes. */
export async function outlastInstanceMoves(watcher: Announcer, routes: readonly Route[]): Promise<void> {
  for (const [project, starts] of groupBy(routes, (route) => route.project))
    await outlastMoves(
      watcher,
      project,
      (move) => /^(Migrating|Renaming) instance$/.test(move.description) && starts.some((one) => concerns(move, one)),
    );
}

/** Waits for all those of a project, since LXD 5.0 does not say which volume it moves. */
export function outlastVolumeMoves(watcher: Announcer, project: string): Promise<void> {
  return outlastMoves(watcher, project, (move) =>
    /^(Creating|Migrating|Moving) storage volume$/.test(move.description),
  );
}
