import { isWithin } from '../model/address.ts';
import { UserError } from '../util/errors.ts';
import { equal } from '../util/json.ts';
import { isManaged, type StoredObject } from './records.ts';

const SEGMENT = String.raw`[\p{L}_][\p{L}\p{M}\d_]*(\[(0|[1-9]\d*|"([^"\\]|\\.)*")\])?`;
const ADDRESS = new RegExp(`^${SEGMENT}(\\.${SEGMENT})*$`, 'u');

/**
 * Renames the address `from`, and every address within it, to `to`. Returns the records that change: the renamed ones
 * and their dependents. The next apply rewrites the marks on the host.
 */
export function move(objects: readonly StoredObject[], from: string, to: string): StoredObject[] {
  const renamed = (address: string) => (isWithin(address, from) ? to + address.slice(from.length) : address);
  const moving = objects.filter(({ address }) => isWithin(address, from));
  const staying = objects.filter((object) => !isWithin(object.address, from) && isManaged(object));
  const taken = new Set(staying.map(({ address }) => address));
  if (from === to) throw new UserError(`it is already at ${to}`, 'Give the old address first, then the new.');

  for (const { address, owner } of moving) {
    const target = renamed(address);
    if (!ADDRESS.test(to) || !ADDRESS.test(renamed(owner ?? address))) {
      const remedy = 'Write it like web, web[0], web["db"] or cluster.web. Move instances one at a time to give keys.';
      throw new UserError(`${ADDRESS.test(to) ? target : `"${to}"`} is not an address`, remedy);
    }
    if (taken.has(target))
      throw new UserError(`the state already has ${target}`, 'Move that away first, or forget it with "state rm".');
    if (owner && !isWithin(owner, from) && !target.startsWith(`${owner}.`))
      throw new UserError(`${address} is a part of ${owner}, and cannot leave it`, `Move ${owner} instead.`);
    const host = owner ? undefined : staying.find((other) => target.startsWith(`${other.address}.`));
    if (host) throw new UserError(`${host.address} is a ${host.kind}, not a module`, 'Choose another address.');
  }

  return objects.flatMap((object) => {
    const changed = {
      ...object,
      address: renamed(object.address),
      owner: object.owner && renamed(object.owner),
      edges: object.edges.map((edge) => ({ ...edge, address: renamed(edge.address) })),
    };
    return equal(changed, object) ? [] : [changed];
  });
}
