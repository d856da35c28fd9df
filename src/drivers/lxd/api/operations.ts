/** Waiting for operations that are already running. They outlive a killed client, and cannot be cancelled. */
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

const MOVES = {
  instance: /^(Migrating|Renaming) instance$/,
  volume: /^(Creating|Migrating|Moving) storage volume$/,
};

/** Waits for all the moves of one kind in a project, since LXD 5.0 does not say which volume it moves. */
export async function outlastMoves(
  watcher: Watcher & { notice(message: string): void },
  project: string,
  kind: keyof typeof MOVES,
): Promise<void> {
  for (const operation of await watcher.client.running(project)) {
    if (!MOVES[kind].test(operation.description)) continue;
    watcher.notice(`Waiting until the server has finished a move in the project ${project}.`);
    await watcher.client.outlast(operation, project, watcher);
  }
}
