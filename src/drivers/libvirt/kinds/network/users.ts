/** The running guests of a network, and the change that they take only at a start. */
import type { FieldChange, User } from '../../../../sdk/index.ts';
import { append } from '../../../../util/json.ts';
import { attributeAt, find, findAll } from '../../../../util/xml.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { domains } from '../../api/rpc/procedures.ts';
import { readOutline } from '../domain/outline.ts';
import { type Host, listing } from '../shared/lookup.ts';

const DEFAULT_MTU = 1500;

interface NetworkUser extends User {
  /** One of its interfaces on this network sets no MTU of its own. */
  readonly inheritsMtu: boolean;
}

/** By network name. A plan reads the definitions of its own domains anyway, so only other people's cost a call. */
async function usersByNetwork(host: Host): Promise<Map<string, NetworkUser[]>> {
  const users = new Map<string, NetworkUser[]>();
  const running = (await listing(host, domains)).all.filter(({ id }) => id !== -1);
  const definitions = await Promise.all(running.map((domain) => unlessMissing(readOutline(host, domain))));
  for (const [at, { uuid, name }] of running.entries()) {
    const nics = new Map<string, boolean>();
    for (const nic of findAll(definitions[at], 'devices/interface')) {
      const network = attributeAt(nic, 'source', 'network');
      if (network) nics.set(network, nics.get(network) || !find(nic, 'mtu'));
    }
    for (const [network, inheritsMtu] of nics) append(users, network, { id: uuid, name, running: true, inheritsMtu });
  }
  return users;
}

/** Only a plan needs them. */
export async function usersOf(host: Host, network: string): Promise<User[] | undefined> {
  return host.bulk ? (await host.once('network users', () => usersByNetwork(host))).get(network) : undefined;
}

/** A guest's tap device takes the network's MTU when the domain starts, and keeps it through a restart of the network. */
export function keepsOldMtu({ before, after }: FieldChange, user: User): boolean {
  return (user as NetworkUser).inheritsMtu && (before ?? DEFAULT_MTU) !== (after ?? DEFAULT_MTU);
}
