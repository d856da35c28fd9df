/** Resolves the names in a manifest to the engine's objects. */

import type { CheckContext } from '../../../../sdk/index.ts';
import { isReference, type Reference } from '../../../../sdk/index.ts';
import { reportingAt } from '../../../../toolkit/checks.ts';
import { UserError } from '../../../../util/errors.ts';
import type { Path } from '../../../../util/json.ts';
import { closest } from '../../../../util/suggest.ts';
import { type Host, listed } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';
import { unlessForbidden } from '../../api/faults.ts';

const MAX_NAMES_SHOWN = 30;

export class WrongName extends UserError {}

export function matching(all: readonly Entity[], nameOrId: string | undefined): Entity[] {
  return all.filter(({ id, name }) => nameOrId === undefined || nameOrId === id || nameOrId === name);
}

/** For a list that only administrators may read. Others get nothing if they ask for all, and an error for a name. */
export async function searchAsAdministrator(list: Promise<Entity[]>, nameOrId: string | undefined): Promise<Entity[]> {
  return matching((await (nameOrId === undefined ? unlessForbidden(list) : list)) ?? [], nameOrId);
}

export function choose(all: readonly Entity[], nameOrId: string, what: string, tieBreak = 'Give its id.'): Entity {
  const found = matching(all, nameOrId);
  if (found[0] && found.length === 1) return found[0];
  if (found[0])
    throw new WrongName(`"${nameOrId}" names several ${what}s: ${found.map(({ id }) => id).join(', ')}`, tieBreak);
  const names = [...new Set(all.map(({ name }) => name))].sort();
  const likely = closest(nameOrId, names);
  const shown = names.slice(0, MAX_NAMES_SHOWN).join(', ') + (names.length > MAX_NAMES_SHOWN ? ', …' : '');
  const choices = shown ? `The engine has: ${shown}.` : 'The engine has none.';
  throw new WrongName(`there is no ${what} "${nameOrId}"`, likely ? `Did you mean "${likely}"? ${choices}` : choices);
}

/** A reference to a declared resource already holds its id, so it needs no request. */
export async function idOf(host: Host, collection: string, reference: Reference, what: string): Promise<string> {
  return reference.address ? reference.$to : choose(await listed(host, collection), reference.$to, what).id;
}

/** Returns a linked object's id if the manifest gave the id, and otherwise its name, so that the two compare equal. */
export function asWritten(all: readonly Entity[], id: string | undefined, given: unknown): string | undefined {
  return [given].flat().includes(id) ? id : (all.find((entity) => entity.id === id)?.name ?? id);
}

export const clustersOf = ({ client }: Host) => client.listFixed('/clusters');
export const hostsOf = ({ client }: Host) => client.listFixed('/hosts');

export async function clusterNamed(host: Host, name: string): Promise<Entity> {
  return choose(await clustersOf(host), name, 'cluster');
}

export const clusterOf = (host: Host, machine: Entity) => clusterNamed(host, machine.link('cluster') ?? '');

export async function instanceTypeNamed({ client }: Host, name: string): Promise<Entity> {
  return choose(await client.listFixed('/instancetypes'), name, 'instance type');
}

export async function hostLinks(host: Host, names: readonly string[] = []) {
  const all = names.length > 0 ? await hostsOf(host) : [];
  return { host: names.map((name) => ({ id: choose(all, name, 'host').id })) };
}

/** Lists data domains through their data centers, because only those lists show a domain's status. */
export async function domainsOf({ client }: Host, dataCenter?: string): Promise<Entity[]> {
  const ids = dataCenter ? [dataCenter] : (await client.listFixed('/datacenters')).map(({ id }) => id);
  const lists = await Promise.all(ids.map((id) => client.listFixed(`/datacenters/${id}/storagedomains`)));
  return lists.flat().filter((domain) => domain.text('type') === 'data');
}

export async function domainNamed(host: Host, name: string, cluster?: Entity): Promise<Entity> {
  const domain = choose(await domainsOf(host, cluster?.link('data_center')), name, 'data storage domain');
  if (domain.status === undefined || domain.status === 'active') return domain;
  throw new WrongName(`the storage domain "${name}" is in status ${domain.status}`, 'Activate it, or choose another.');
}

/** All versions of a template share its name. The name means the highest version. */
export async function templateFor(host: Host, reference: Reference, cluster: Entity): Promise<string> {
  if (reference.address) return reference.$to;
  const clusters = await clustersOf(host);
  const dataCenterOf = (id: string) => clusters.find((other) => other.id === id)?.link('data_center');
  const near = (await listed(host, '/templates')).filter((template) => {
    const home = template.link('cluster');
    return !home || dataCenterOf(home) === cluster.link('data_center');
  });
  const version = (template: Entity) => template.number('version/version_number') ?? 0;
  const [latest] = matching(near, reference.$to).sort((a, b) => version(b) - version(a));
  return (latest ?? choose(near, reference.$to, 'template')).id;
}

/** Profile names are unique only within a network. A network alone means its only profile, or the one with its name. */
export async function profileFor(
  host: Host,
  cluster: Entity,
  { profile, network }: { profile?: Reference; network?: Reference },
) {
  if (profile?.address) return profile.$to;
  const attached = await listed(host, `/clusters/${cluster.id}/networks`);
  const networks = network
    ? [choose(attached, network.name ?? network.$to, `network in cluster ${cluster.name} named`)]
    : attached;
  const profiles = (await listed(host, '/vnicprofiles')).filter((one) =>
    networks.some(({ id }) => id === one.link('network')),
  );
  if (!profile && profiles[0] && profiles.length === 1) return profiles[0].id;
  return choose(profiles, profile?.$to ?? networks[0]?.name ?? '', 'vNIC profile', 'Add its network.').id;
}

/** Returns the value if it refers to an undeclared object, which must exist and can therefore be checked at plan. */
export function existing(value: unknown): Reference | undefined {
  return isReference(value) && typeof value.$to === 'string' && !value.address ? value : undefined;
}

/** Reports a wrong name at its place in the manifest. Does nothing for a value that is unset or unknown. */
export async function checkName<T>(
  context: Pick<CheckContext<OvirtClient, unknown>, 'refuse'>,
  path: Path,
  value: unknown,
  resolve: (name: string) => Promise<T>,
): Promise<T | undefined> {
  const name = existing(value)?.$to ?? value;
  if (typeof name !== 'string') return undefined;
  return reportingAt(
    context,
    path,
    () => resolve(name),
    (error) => error instanceof WrongName,
  );
}
