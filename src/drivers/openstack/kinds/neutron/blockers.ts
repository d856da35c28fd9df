/** Reports at plan which ports would keep a subnet or a network from being deleted. */

import { parseMark } from '../../../../sdk/index.ts';
import { shortList } from '../../../../toolkit/checks.ts';
import { get, listAll } from '../../api/collection.ts';
import { servers } from '../nova/collections.ts';
import type { Check } from '../shared/contexts.ts';
import { type Port, ports, routers } from './collections.ts';
import { isRouterInterface } from './devices.ts';

type Context = Omit<Check<unknown>, 'spec' | 'changed'>;

/** Names what holds the port, for a message. Returns undefined if the port will not block the delete. */
async function blockerName(context: Context, port: Port): Promise<string | undefined> {
  const { leaving, object, action } = context;
  const own = parseMark(port.description);
  if (leaving.has(port.id) || (!own && leaving.has(port.device_id))) return undefined;
  const onDelete = (name: string) => (action === 'delete' ? name : undefined);
  const isOurs = (mark: typeof own) => mark?.state === object?.mark.state;
  if (isRouterInterface(port)) {
    const router = await get(context, routers, port.device_id);
    return isOurs(parseMark(router?.description))
      ? undefined
      : onDelete(`the router ${router?.name || port.device_id}`);
  }
  if (port.device_owner.startsWith('network:')) return undefined;
  if (own || !port.device_owner.startsWith('compute:'))
    return onDelete(own && isOurs(own) ? own.address : `the port ${`${port.name} (${port.id})`.trim()}`);
  const server = await get(context, servers, port.device_id);
  const mark = server && servers.markOf?.(server);
  if (!isOurs(mark)) return server && onDelete(`the server ${server.name}`);
  // A server of ours detaches from a network that is replaced, but not when only one of its subnets is.
  return action === 'replace' && !leaving.has(port.network_id) ? mark?.address : undefined;
}

export async function refuseIfInUse(context: Context, what: string, holds: (port: Port) => boolean): Promise<void> {
  if (context.action !== 'delete' && context.action !== 'replace') return;
  const held = (await listAll(context, ports)).filter(holds);
  const names = (await Promise.all(held.map((port) => blockerName(context, port)))).flatMap((name) => name ?? []);
  if (names.length === 0) return;
  context.refuse({
    path: [],
    message: `the ${what} cannot be deleted while it is used by ${shortList(names)}`,
    remedy:
      'Detach or remove those first. A port that names its subnet in fixed_ips follows it unasked. --replace works too, but a server then loses its data.',
  });
}
