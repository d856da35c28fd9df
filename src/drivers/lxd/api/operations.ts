/** Waiting for operations that are already running. They outlive a killed client, and cannot be cancelled. */
import type { LxdClient, Operation, Waiting } from './client.ts';
import { pathOf, type Route, routeOf } from './route.ts';

type Watcher = Waiting & { readonly client: LxdClient };

/** Only these operations are awaited. Commands, consoles and backups may run indefinitely. */
const CHANGE = /^(Creating|Starting|Stopping|Restarting|Updating|Deleting|Snapshotting|Downloading)/;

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

/** Waits for the running operations that change an object or its snapshots. */
export function outlastChanges(watcher: Watcher, route: Route): Promise<void> {
  return outlastAll(watcher, route.project, ({ resources, metadata }) =>
    [...Object.values(resources ?? {}).flat(), metadata?.entity_url].some(
      (url) => typeof url === 'string' && `${pathOf(routeOf(url))}/`.startsWith(`${pathOf(route)}/`),
    ),
  );
}
