/** Finds the domains and overlays that use a file, a network or a MAC, whether or not vmctl manages them. */
import type { Mark } from '../../../../sdk/index.ts';
import { append } from '../../../../util/json.ts';
import { attributeAt, type Element, findAll } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { CODE, hasCode, unlessMissing } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains, pools } from '../../api/rpc/procedures.ts';
import { readOutline } from '../domain/outline.ts';
import { readLive } from '../domain/xml/definition.ts';
import { chainOf, macOf } from '../domain/xml/identity.ts';
import { ACTIVE_POOLS, readVolume, type VolumeFacts } from '../volume/find.ts';
import type { Host } from './lookup.ts';
import { markIn } from './mark.ts';

/** A scan of the host is reused for this many times as long as it took, which keeps a large destroy linear. */
const REUSE_FACTOR = 5;
const USERS_SHOWN = 5;

export interface DomainUser {
  readonly domain: DomainHandle;
  readonly mark: Mark | undefined;
  readonly stored: Element;
  /** Undefined unless it is running. */
  readonly live: Element | undefined;
  readonly uses: ReadonlySet<string>;
}

function filesAndLinksOf(xml: Element): string[] {
  return [
    ...findAll(xml, 'devices/disk').flatMap(chainOf),
    ...findAll(xml, 'devices/interface').flatMap((nic) => [
      `network ${attributeAt(nic, 'source', 'network')}`,
      `mac ${macOf(nic)}`,
    ]),
  ];
}

async function readUser(host: Host, domain: DomainHandle): Promise<DomainUser> {
  const [stored, live] = await Promise.all([
    readOutline(host, domain),
    domain.id === -1 ? undefined : readLive(host, domain),
  ]);
  const bootFiles = [...findAll(stored, 'os/kernel'), ...findAll(stored, 'os/initrd')].map(({ text }) => text);
  const uses = new Set([...bootFiles, ...filesAndLinksOf(stored), ...(live ? filesAndLinksOf(live) : [])]);
  return { domain, mark: markIn(stored), stored, live, uses };
}

/** Caches the result of `take` for each connection. REUSE_FACTOR sets for how long. */
function cachedScan<T>(take: (host: Host) => Promise<T>): (host: Host) => Promise<T> {
  const latest = new WeakMap<LibvirtClient, { result: Promise<T>; until: number }>();
  return (host) => {
    const last = latest.get(host.client);
    if (last && Date.now() < last.until) return last.result;
    const startedAt = Date.now();
    const next = { result: take(host), until: Number.POSITIVE_INFINITY };
    latest.set(host.client, next);
    next.result.then(
      () => Object.assign(next, { until: Date.now() + (Date.now() - startedAt) * REUSE_FACTOR }),
      () => latest.delete(host.client),
    );
    return next.result;
  };
}

const scanDomains = cachedScan(async (host) => {
  const all = await host.client.call(domains.list, { wanted: 1, flags: 0 });
  const byUse = new Map<string, DomainUser[]>();
  for (const user of await Promise.all(all.map((domain) => unlessMissing(readUser(host, domain)))))
    for (const use of user?.uses ?? []) if (user) append(byUse, use, user);
  return byUse;
});

const scanOverlays = cachedScan(async (host) => {
  const byBase = new Map<string, VolumeFacts[]>();
  for (const pool of await host.client.call(pools.list, { wanted: 1, flags: ACTIVE_POOLS })) {
    const handles = await unlessStopped(host.client.call(pools.volumes, { pool, wanted: 1, flags: 0 }));
    for (const facts of await Promise.all((handles ?? []).map((handle) => unlessStopped(readVolume(host, handle)))))
      if (facts?.backingPath) append(byBase, facts.backingPath, facts);
  }
  return byBase;
});

function unlessStopped<T>(call: Promise<T>): Promise<T | undefined> {
  return unlessMissing(call).catch((error: unknown) => {
    if (hasCode(error, CODE.wrongState)) return undefined;
    throw error;
  });
}

/** At plan, one scan answers every question. At apply it may be stale, so the domains that it names are read again. */
async function domainsWith(host: Host, keys: readonly string[]): Promise<DomainUser[]> {
  const byUse = await host.once('domain survey', () => scanDomains(host));
  const named = [...new Set(keys.flatMap((key) => byUse.get(key) ?? []))];
  if (host.bulk) return named;
  const again = ({ domain }: DomainUser) =>
    unlessMissing(host.client.call(domains.byUuid, domain.uuid).then((handle) => readUser(host, handle)));
  return (await Promise.all(named.map(again))).flatMap((user) =>
    user && keys.some((key) => user.uses.has(key)) ? user : [],
  );
}

/** The ways in which a domain's disk may name a volume. */
export function sourceNamesOf({ path, handle }: VolumeFacts): string[] {
  return [path, `${handle.pool}/${handle.name}`];
}

export const domainsUsing = (host: Host, volume: VolumeFacts) => domainsWith(host, sourceNamesOf(volume));
export const domainsOn = (host: Host, network: string) => domainsWith(host, [`network ${network}`]);
export const domainsWithMac = (host: Host, mac: string) => domainsWith(host, [`mac ${mac}`]);

export async function overlaysOn(host: Host, path: string): Promise<VolumeFacts[]> {
  const named = (await host.once('overlay survey', () => scanOverlays(host))).get(path) ?? [];
  if (host.bulk) return named;
  const again = await Promise.all(named.map(({ handle }) => unlessStopped(readVolume(host, handle))));
  return again.flatMap((facts) => (facts?.backingPath === path ? facts : []));
}

export function describeUsers(machines: readonly DomainUser[], overlays: readonly VolumeFacts[]): string | undefined {
  const names = [
    ...machines.map(({ domain }) => `domain "${domain.name}"`),
    ...overlays.map(({ path }) => `overlay ${path}`),
  ];
  const more = names.length > USERS_SHOWN ? ` and ${names.length - USERS_SHOWN} more` : '';
  return names.length > 0 ? names.slice(0, USERS_SHOWN).join(', ') + more : undefined;
}
