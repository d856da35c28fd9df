/** A change goes on after the client that asked for it has died, and cannot be cancelled. */
import type { LxdClient, Operation, Waiting } from './client.ts';
import { pathOf, type Route, routeOf } from './route.ts';

type Watcher = Waiting & { readonly client: LxdClient };

/** Commands, consoles and backups may run for ever, and are none of our business. */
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

/** Waits for the changes under way on an object, or on its snapshots. */
export function outlastChanges(watcher: Watcher, route: Route): Promise<void> {
  return outlastAll(watcher, route.project, ({ resources, metadata }) =>
    [...Object.values(resources ?? {}).flat(), metadata?.entity_url].some(
      (url) => typeof url === 'string' && `${pathOf(routeOf(url))}/`.startsWith(`${pathOf(route)}/`),
    ),
  );
}
