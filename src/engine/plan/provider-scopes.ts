/** Lets `--target` and `--exclude` name a provider, and so all that is on its host. */
import { firstName, isWithin } from '../../model/address.ts';
import type { Connection } from '../../state/records.ts';
import type { Session } from '../desired/session.ts';
import type { Selection } from './select.ts';

interface Placed {
  readonly address: string;
  readonly connection: Connection;
}

/** The provider that a scope means. A resource of the same name comes first, unless it is written `provider.NAME`. */
function providerIn(scope: string, { project: { manifest }, snapshot }: Session): string | undefined {
  const name = firstName(scope);
  if (manifest.resources.has(name) || snapshot.objects.some(({ address }) => firstName(address) === name))
    return undefined;
  return scope.replace(/^providers?\./, '');
}

function isOnAny(scopes: readonly string[] | undefined, session: Session): (connection: Connection) => boolean {
  const named = scopes?.flatMap((scope) => providerIn(scope, session) ?? []) ?? [];
  return ({ provider }) => named.some((scope) => isWithin(provider, scope));
}

/** The hosts that `--exclude` names are not even connected to, since a dead one would take its whole timeout. */
export function skipExcludedHosts(session: Session, { exclude }: Selection): void {
  session.hosts.isSkipped = isOnAny(exclude, session);
}

/** The ways to write each provider that is declared or in use. */
export function providerScopes({ providers }: Session, placed: readonly Placed[]): string[] {
  const names = new Set([...providers.all(), ...placed].map(({ connection }) => connection.provider));
  return [...names].flatMap((name) => [name, `provider.${name}`, `providers.${name}`]);
}

/** Adds the addresses that are on the named providers. An object that changes hosts is on both. */
export function withProvidersExpanded<T extends Selection>(
  selection: T,
  session: Session,
  placed: readonly Placed[],
): T {
  const expand = (scopes: readonly string[] | undefined) => {
    const isOn = isOnAny(scopes, session);
    return (
      scopes && [
        ...new Set([...scopes, ...placed.flatMap(({ address, connection }) => (isOn(connection) ? address : []))]),
      ]
    );
  };
  return { ...selection, target: expand(selection.target), exclude: expand(selection.exclude) };
}
