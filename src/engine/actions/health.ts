/** `vmctl doctor`. */

import { Diagnostics } from '../../model/diagnostic.ts';
import type { HealthNote } from '../../sdk/index.ts';
import type { Connection } from '../../state/records.ts';
import { Interrupted, messageOf, remedyOf } from '../../util/errors.ts';
import { orAbort } from '../../util/wait.ts';
import type { Session } from '../desired/session.ts';
import { hostOf } from '../providers/providers.ts';
import { type ActionContext, openProject, withSession } from './context.ts';

export interface Health {
  readonly provider: string;
  readonly endpoint: string;
  readonly notes: readonly HealthNote[];
  /** True if no note is fatal. */
  readonly ok: boolean;
}

/** Returns the connections that the manifest declares or uses by default, and those that are only in the state. */
function connectionsOf({ providers, recorded, snapshot, project }: Session): Connection[] {
  const ignored = new Diagnostics();
  const resources = recorded.root.resources(undefined, (work) => ignored.attempt(work));
  const all = [
    ...providers.all().map(({ connection }) => connection),
    ...resources.flatMap((resource) => project.diagnostics.attempt(() => providers.choose(resource)) ?? []),
    ...snapshot.objects.map(({ connection }) => providers.successorOf(connection)?.connection ?? connection),
  ];
  project.diagnostics.throwIfFailed();
  return [...new Map(all.map((connection) => [`${connection.provider} ${hostOf(connection)}`, connection])).values()];
}

async function checkConnections(session: Session): Promise<Health[]> {
  const { project, snapshot, hosts } = session;
  project.diagnostics.throwIfFailed();
  await project.catalog.load(snapshot.objects.map(({ connection }) => connection.driver));
  const examine = async (connection: Connection): Promise<readonly HealthNote[]> => {
    try {
      const { client, signal } = await hosts.context(connection, true);
      const notes = project.catalog.driver(connection.driver).diagnose?.(client);
      return notes ? await orAbort(notes, signal) : [];
    } catch (error) {
      if (error instanceof Interrupted) throw error;
      return [{ message: messageOf(error), remedy: remedyOf(error), fatal: true }];
    }
  };
  return Promise.all(
    connectionsOf(session).map(async (connection) => {
      const notes = await examine(connection);
      return {
        provider: connection.provider,
        endpoint: connection.endpoint,
        notes,
        ok: notes.every(({ fatal }) => !fatal),
      };
    }),
  );
}

/** Tries every connection of a project. Changes nothing, and reports only through its result. */
export async function checkHealth(context: ActionContext): Promise<Health[]> {
  return withSession({ ...context, notice() {} }, await openProject(context), checkConnections);
}
