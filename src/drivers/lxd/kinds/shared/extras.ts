/** What others have added to an object. Only names are reported, since a value may be secret. */

import type { Extra } from '../../../../sdk/index.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { own } from '../../../../util/json.ts';
import { below, type Route } from '../../api/route.ts';
import { type Config, isOwnKey } from './config.ts';
import { type Entity, entitySchema, memberOf } from './entity.ts';
import { type Host, listed } from './scope.ts';
import { importerOf, withShortName } from './snapshot-marks.ts';

type Named = Readonly<Record<string, unknown>>;

function undeclared(present: Named, declared: readonly (Named | undefined)[]): string[] {
  return Object.keys(present)
    .filter((key) => !declared.some((map) => own(map, key) !== undefined))
    .sort();
}

export function addedKeys(config: Config, declared: readonly Config[]): Extra[] {
  return undeclared(config, declared).flatMap((key) => (isOwnKey(key) ? [] : { what: `config key "${key}"` }));
}

export const DESCRIPTION = 'a description';

export function addedDescription(present: unknown, specs: readonly { readonly description?: string }[]): Extra[] {
  return present && specs.every(({ description }) => description === undefined) ? [{ what: DESCRIPTION }] : [];
}

export function addedDevices(
  devices: Readonly<Record<string, Named>>,
  declared: readonly Readonly<Record<string, Named>>[],
): Extra[] {
  return Object.entries(devices).flatMap(([name, device]) => {
    const versions = declared.map((map) => own(map, name));
    if (!versions.some(Boolean)) return [{ what: `${device.type} device "${name}"` }];
    return undeclared(device, versions).map((key) => ({ what: `key "${key}" of device "${name}"` }));
  });
}

/** The snapshots or the backups of an instance or a volume, by their short names. */
export async function listedBelow(host: Host, route: Route, what: 'snapshots' | 'backups'): Promise<Entity[]> {
  const { path, project, target } = route;
  if (path[0] === 'instances' || !host.client.server.server_clustered)
    return (await listed(host, below(route, what), entitySchema)).map(withShortName);
  // Two members may have a volume of this name, so the request needs its target.
  if (what === 'backups') return (await host.client.list(below(route, what), entitySchema)).map(withShortName);
  // LXD 5.0 lists none for a volume on another member, but they are among the volumes of its pool.
  const all = await listed(host, { path: path.slice(0, -1), project }, entitySchema);
  const isOnMember = (one: Entity) => !target || (memberOf(one) ?? target) === target;
  return all.filter((one) => one.name.startsWith(`${path.at(-1)}/`) && isOnMember(one)).map(withShortName);
}

interface Parent {
  readonly route: Route;
  /** What the ids of its snapshots begin with. */
  readonly id: string;
  /** With what its profiles set. */
  readonly config: Config;
  /** Set if the parent was listed with them. */
  readonly snapshots?: readonly Entity[];
  readonly backups?: readonly Entity[];
}

/** The snapshots and backups of an instance or a volume, but for the snapshots that this state tracks. */
export async function snapshotsAndBackups(host: Host, parent: Parent): Promise<Extra[]> {
  const { route, id, config } = parent;
  const list = async (what: 'snapshots' | 'backups') =>
    parent[what]?.map(withShortName) ?? listedBelow(host, route, what);
  const [snapshots, backups] = await Promise.all([list('snapshots'), list('backups')]);
  const isTracked = (snapshot: Entity) => {
    const record = recordOf(host, `${id}/${snapshot.name}`, 'lxd.snapshot');
    // The record of one that another state has imported is about to be forgotten.
    return record && (importerOf(snapshot, config) ?? record.mark).state === record.mark.state;
  };
  // The server does not say who took a snapshot. With a schedule, its name is the only sign.
  const isScheduled = (name: string) =>
    'snapshots.schedule' in config && matchesPattern(name, config['snapshots.pattern'] ?? 'snap%d');
  return [
    ...snapshots
      .filter((snapshot) => !isTracked(snapshot))
      .map(({ name }): Extra => ({ what: `snapshot "${name}"`, own: isScheduled(name) || undefined })),
    ...backups.map(({ name }) => ({ what: `backup "${name}"` })),
  ];
}

/** A pattern holds a counter or a template, so only the text before them is compared. */
function matchesPattern(name: string, pattern: string): boolean {
  const [prefix = ''] = pattern.split(/%d|\{[{%]/);
  return name.startsWith(prefix) && /\d/.test(name.slice(prefix.length));
}
