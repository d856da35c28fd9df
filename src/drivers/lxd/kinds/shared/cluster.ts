import * as z from 'zod';
import type { CheckContext, CreateContext } from '../../../../sdk/index.ts';
import { type JsonObject, own } from '../../../../util/json.ts';
import { suggest } from '../../../../util/suggest.ts';
import type { LxdClient } from '../../api/client.ts';
import { Refusal, says } from '../../api/errors.ts';
import { below, type Route } from '../../api/route.ts';
import type { Config } from './config.ts';
import { entitySchema, markOf, retryWrite } from './entity.ts';
import type { EntryNotes } from './notes.ts';
import { type Host, listed } from './scope.ts';

export function membersField(example: string) {
  return z
    .record(z.string(), z.record(z.string(), z.string()))
    .optional()
    .describe(`In a cluster: by member, the keys that each must be given apart, such as ${example}.`);
}

async function memberNames(host: Host): Promise<string[]> {
  const members = await listed(host, { path: ['cluster', 'members'] }, z.object({ server_name: z.string() }));
  return members.map(({ server_name }) => server_name);
}

type Checking = Host & Pick<CheckContext<LxdClient, unknown>, 'refuse'>;

export async function checkMembers(context: Checking, field: string, names: readonly unknown[]): Promise<void> {
  for (const name of names) {
    // A name that starts with @ is a group of members.
    if (typeof name !== 'string' || (name.startsWith('@') && context.client.server.server_clustered)) continue;
    if (!context.client.server.server_clustered) {
      return context.refuse({ path: [field], message: 'the server is not in a cluster', remedy: `Remove ${field}.` });
    }
    const members = await memberNames(context);
    if (members.includes(name)) continue;
    context.refuse({ path: [field], message: `the cluster has no member "${name}"`, remedy: suggest(name, members) });
  }
}

/**
 * A cluster needs a pool or bridge to be defined on each member before it is created. `shared` goes to every member.
 */
export async function defineOnMembers(
  context: CreateContext<LxdClient, { name: string; members?: Record<string, Config> }, EntryNotes>,
  collection: Route,
  body: JsonObject,
  shared: Config,
): Promise<void> {
  const { spec, object } = context;
  if (object.id !== undefined) return;
  if (!object.notes.drafting) {
    const present = await context.client.find(below(collection, spec.name), entitySchema);
    if (present && markOf(present)?.token !== object.mark.token) throw new Refusal(`"${spec.name}" already exists`);
    await context.note({ drafting: true });
  }
  for (const target of await memberNames(context)) {
    const config = { ...shared, ...own(spec.members, target) };
    await context.step(`define on ${target}`, () =>
      retryWrite(context, 'POST', { ...collection, target }, { ...body, config }).catch((error: unknown) => {
        if (!says(error, /already (defined|exists)/i)) throw error;
      }),
    );
  }
}
