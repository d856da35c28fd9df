/** Finds the domains and overlays that use a file, a network or a MAC, whether or not vmctl manages them. */

import type { Mark } from '../../../../sdk/index.ts';
import { append } from '../../../../util/json.ts';
import { attributeAt, type Element, find, findAll, textAt } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { CODE, hasCode, unlessMissing } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains, type PoolHandle, pools } from '../../api/rpc/procedures.ts';
import { readOutline } from '../domain/outline.ts';
import { readLive } from '../domain/xml/definition.ts';
import { chainOf, macOf, sourceOf } from '../domain/xml/identity.ts';
import { refreshPool } from '../pool/operations.ts';
import { ACTIVE_POOLS, readVolume, tokenIn, type VolumeFacts } from '../volume/find.ts';
import { type Host, listing } from './lookup.ts';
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
    ...findAll(xml, 'devices/disk').flatMap((disk) => [
      ...chainOf(disk),
      `source ${sourceOf(disk)}`,
      ...(find(disk, 'readonly') ? [] : [`writes ${sourceOf(disk)}`]),
    ]),
    ...findAll(xml, 'devices/interface').flatMap((nic) => [
      `network ${attributeAt(nic, 'source', 'network')}`,
      `bridge ${attributeAt(nic, 'source', 'bridge')}`,
      `mac ${macOf(nic)}`,
    ]),
  ];
}

async function readUser(host: Host, domain: DomainHandle): Promise<DomainUser> {
  const [stored, live] = await Promise.all([
    readOutline(host, domain),
    domain.id === -1 ? undefined : readLive(host, domain),
  ]);
  const bootFiles = ['kernel', 'initrd', 'nvram'].flatMap((tag) => textAt(stored, `os/${tag}`) ?? []);
  const uses = new Set([...bootFiles, ...filesAndLinksOf(stored), ...(live ? filesAndLinksOf(live) : [])]);
  return { domain, mark: markIn(stored), stored, live, uses };
}

type Scan<T> = { result: Promise<T>; until: number };

const caches: WeakMap<LibvirtClient, unknown>[] = [];

/** For work that must not miss what has changed since the last scan. */
export function forgetScans({ client }: Host): void {
  for (const cache of caches) cache.delete(client);
}

/** Caches the result of `take` for each connection and subject. REUSE_FACTOR sets for how long. */
function cachedScan<T, Subject = void>(take: (host: Host, subject: Subject) => Promise<T>) {
  const scansFor = new WeakMap<LibvirtClient, Map<string, Scan<T>>>();
  caches.push(scansFor);
  return (host: Host, subject: Subject): Promise<T> => {
    const latest = scansFor.get(host.client) ?? new Map<string, Scan<T>>();
    scansFor.set(host.client, latest);
    const key = JSON.stringify([subject, host.bulk]);
    const last = latest.get(key);
    if (last && (host.bulk || Date.now() < last.until)) return last.result;
    const startedAt = Date.now();
    const next = { result: take(host, subject), until: Number.POSITIVE_INFINITY };
    latest.set(key, next);
    next.result.then(
      () => Object.assign(next, { until: Date.now() + (Date.now() - startedAt) * REUSE_FACTOR }),
      () => latest.delete(key),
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

const scanPool = cachedScan(async (host, { pool, refresh }: { pool: PoolHandle; refresh: boolean }) => {
  if (refresh) await refreshPool(host, pool);
  const [byBase, byToken] = [new Map<string, VolumeFacts[]>(), new Map<string, VolumeFacts[]>()];
  const handles = await unlessStopped(host.client.call(pools.volumes, { pool, wanted: 1, flags: 0 }));
  for (const facts of await Promise.all((handles ?? []).map((handle) => unlessStopped(readVolume(host, handle))))) {
    const token = facts && tokenIn(facts.handle.name);
    if (facts && token) append(byToken, token, facts);
    if (facts?.backingPath) append(byBase, facts.backingPath, facts);
  }
  return { byBase, byToken };
});

/** Only the pool of `file` is refreshed. Its snapshots are there, and a refresh that fails would stop another's pool. */
async function scanPools(host: Host, file: VolumeFacts) {
  const { all } = await listing(host, pools, ACTIVE_POOLS);
  return Promise.all(all.map((pool) => scanPool(host, { pool, refresh: pool.name === file.handle.pool })));
}

function unlessStopped<T>(call: Promise<T>): Promise<T | undefined> {
  return unlessMissing(call).catch((error: unknown) => {
    if (hasCode(error, CODE.wrongState)) return undefined;
    throw error;
  });
}

/** At plan, one scan answers every question. At apply it may be stale, so the domains that it names are read again. */
async function domainsWith(host: Host, keys: readonly string[]): Promise<DomainUser[]> {
  const byUse = await scanDomains(host);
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

export const domainsUsing = (host: Host, ...files: VolumeFacts[]) => domainsWith(host, files.flatMap(sourceNamesOf));
/** Those that have the file as a disk, and not only as a backing file. */
export const domainsWithSource = (host: Host, names: readonly string[]) =>
  domainsWith(
    host,
    names.map((name) => `source ${name}`),
  );
export const domainsWriting = (host: Host, file: VolumeFacts) =>
  domainsWith(
    host,
    sourceNamesOf(file).map((name) => `writes ${name}`),
  );
/** The running domains that have the file open, as a disk or as a backing file. */
export const domainsHolding = async (host: Host, path: string) =>
  (await domainsWith(host, [path])).filter(({ live }) =>
    findAll(live, 'devices/disk').some((disk) => chainOf(disk).includes(path)),
  );
export const domainsOn = (host: Host, network: string, ...bridges: (string | undefined)[]) =>
  domainsWith(host, [`network ${network}`, ...bridges.flatMap((bridge) => (bridge ? `bridge ${bridge}` : []))]);
export const domainsWithNvram = (host: Host, path: string) => domainsWith(host, [path]);
export const domainsWithMac = (host: Host, mac: string) => domainsWith(host, [`mac ${mac}`]);

export async function overlaysOn(host: Host, file: VolumeFacts): Promise<VolumeFacts[]> {
  const scanned = (await scanPools(host, file)).flatMap(({ byBase }) => byBase.get(file.path) ?? []);
  if (host.bulk) return scanned;
  const again = await Promise.all(scanned.map(({ handle }) => unlessStopped(readVolume(host, handle))));
  return again.flatMap((facts) => (facts?.backingPath === file.path ? facts : []));
}

/** The files that have this token in their name, as a generated name does. */
export async function filesWithToken(host: Host, near: VolumeFacts, token: string): Promise<VolumeFacts[]> {
  return (await scanPools(host, near)).flatMap(({ byToken }) => byToken.get(token) ?? []);
}

export function describeUsers(machines: readonly DomainUser[], overlays: readonly VolumeFacts[]): string | undefined {
  const names = [
    ...machines.map(({ domain }) => `domain "${domain.name}"`),
    ...overlays.map(({ path }) => `overlay ${path}`),
  ];
  const more = names.length > USERS_SHOWN ? ` and ${names.length - USERS_SHOWN} more` : '';
  return names.length > 0 ? names.slice(0, USERS_SHOWN).join(', ') + more : undefined;
}
