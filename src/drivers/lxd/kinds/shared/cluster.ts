import * as z from 'zod';
import type { CheckContext, CreateContext } from '../../../../sdk/index.ts';
import { listOf } from '../../../../transport/reply.ts';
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

const memberSchema = z.object({ server_name: z.string(), status: z.string().optional(), groups: listOf(z.string()) });

const membersOf = (host: Host) => listed(host, { path: ['cluster', 'members'] }, memberSchema);

async function memberNames(host: Host): Promise<string[]> {
  return (await membersOf(host)).map(({ server_name }) => server_name);
}

/** The member that an object on `current` must move to, if any. LXD 5.0 takes no group as the target of a move. */
export async function memberFor(host: Host, target: string | undefined, current: string | undefined) {
  if (!target?.startsWith('@')) return target === current ? undefined : target;
  const group = (await membersOf(host)).filter(({ groups }) => groups.includes(target.slice(1)));
  if (group.some(({ server_name }) => server_name === current)) return undefined;
  const online = group.find(({ status }) => status === 'Online');
  if (!online) throw new Refusal(`the group ${target} has no member that is online`, undefined, 'Name another target.');
  return online.server_name;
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
