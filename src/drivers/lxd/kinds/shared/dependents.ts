/** The objects that are inside another or use it, and so keep it from being deleted. */

import { type CheckContext, referencesIn, type Tracked } from '../../../../sdk/index.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import type { LxdClient } from '../../api/client.ts';
import { routeOf } from '../../api/route.ts';
import { profilesIn } from '../instance/profiles.ts';
import { instancesIn, uuidOf } from '../instance/read.ts';
import { withoutBorrowed } from '../nics/borrowed.ts';
import { pick } from './config.ts';
import type { Devices, RawDevices } from './devices.ts';
import { type Host, idOf, projectsWith } from './scope.ts';

export interface Attachments {
  readonly devices: RawDevices;
  readonly profiles?: readonly string[];
}

export interface Dependent {
  /** Undefined if vmctl has no kind for it. */
  readonly kind?: string;
  /** The ids that a state may know it by. */
  readonly ids: readonly string[];
  /** As in "volume data". */
  readonly label: string;
  /** For an instance or a profile: what it has of its own. */
  readonly setup?: Attachments;
}

const KINDS: Readonly<Record<string, readonly [kind: string, noun: string]>> = {
  profiles: ['lxd.profile', 'profile'],
  networks: ['lxd.network', 'network'],
  'network-acls': ['lxd.network_acl', 'ACL'],
  custom: ['lxd.volume', 'volume'],
  images: ['lxd.image', 'image'],
};

async function dependentAt(host: Host, url: string): Promise<Dependent[]> {
  const { path, project = 'default' } = routeOf(url);
  const inPool = path[0] === 'storage-pools';
  const [collection = '', name = '', ...rest] = inPool && path[2] === 'volumes' ? path.slice(3) : path;
  if (rest[0] === 'snapshots') return [];
  const where = project === host.client.project ? '' : ` of the project ${project}`;
  if (collection === 'instances') {
    const instance = (await instancesIn(host, project)).find((item) => item.name === name);
    const [ids, setup] = [instance ? [uuidOf(instance)] : [], instance && withoutBorrowed(instance)];
    return [{ kind: 'lxd.instance', ids, label: `instance ${name}${where}`, setup }];
  }
  const [kind, noun] = KINDS[collection] ?? [];
  if (!kind) return [{ ids: [], label: `${path.join('/') || 'the server itself'}${where}` }];
  // A project without the feature shares the objects of `default`, and a manifest may name either.
  const projects = project === 'default' ? [project, ...(await projectsWith(host))] : [project];
  const names = inPool ? [path[1] ?? '', name] : [name];
  const profiles = collection === 'profiles' ? await profilesIn(host, project) : [];
  const setup = profiles.find((one) => one.name === name);
  return [{ kind, ids: projects.map((one) => idOf(host, one, ...names)), label: `${noun} ${name}${where}`, setup }];
}

/** Reads the URLs of a `used_by`. Snapshots are left out, since they go with their parent. */
export async function dependentsAt(host: Host, urls: readonly string[]): Promise<Dependent[]> {
  return (await Promise.all([...new Set(urls)].map((url) => dependentAt(host, url)))).flat();
}

export function labelsOf(dependents: readonly Dependent[]): string {
  return dependents.map(({ label }) => label).join(', ');
}

export const CONTENTS_REMEDY = 'Move or delete those first. To leave it on the server, set lifecycle.retain.';

type Checking = Pick<CheckContext<LxdClient, unknown>, 'leaving' | 'tracks' | 'refuse' | 'recorded' | 'keepsField'> & {
  readonly object: Pick<Tracked<unknown>, 'mark'> | undefined;
};

/** Whether the plan changes the field that has put it into the pool or the project which is checked. */
function movesOut(context: Checking, id: string, kind: string | undefined): boolean {
  const refersToIt = (value: unknown) =>
    referencesIn(value).some(({ address }) => address === context.object?.mark.address);
  const fields = recordOf(context, id, kind)?.formerSpecs.flatMap(Object.entries) ?? [];
  const placing = fields.filter(([, value]) => refersToIt(value));
  return placing.length > 0 && placing.every(([field]) => !context.keepsField(id, field));
}

/**
 * Refuses a delete unless the plan also deletes or moves the `contents`, and this state tracks the `users`, which the plan then
 * detaches or deletes.
 */
export function checkDependents(context: Checking, contents: readonly Dependent[], users: readonly Dependent[]): void {
  const { leaving, tracks, refuse } = context;
  // The id of an image may end in the token of its holder.
  const deleted = new Set(contents.length > 0 ? [...leaving].map((id) => id.replace(/#[\da-f]{8}$/, '')) : []);
  const staying = contents.filter(({ kind, ids }) => !ids.some((id) => deleted.has(id) || movesOut(context, id, kind)));
  const foreign = users.filter(({ kind = '', ids }) => !ids.some((id) => tracks(kind, id)));
  if (staying.length > 0)
    refuse({ path: [], message: `it cannot be deleted while it holds ${labelsOf(staying)}`, remedy: CONTENTS_REMEDY });
  if (foreign.length === 0) return;
  refuse({
    path: [],
    message: `it cannot be deleted while it is used by ${labelsOf(foreign)}, which this state does not track`,
    remedy: 'Detach or import those first. To leave it on the server, set lifecycle.retain.',
  });
}

/** Refuses a delete while an object of this state stays, and uses it in a way that its manifest does not describe. */
export function checkUsesByHand(
  { recorded, leaving, refuse }: Pick<CheckContext<LxdClient, unknown>, 'recorded' | 'leaving' | 'refuse'>,
  users: readonly Dependent[],
  isAmong: (attached: Attachments) => boolean,
): void {
  const byHand = users.filter(({ kind, ids, setup }) => {
    const record = ids.flatMap((id) => recordOf({ recorded }, id, kind) ?? []).at(0);
    if (!setup || !record || leaving.has(record.id ?? '')) return false;
    const specs = record.formerSpecs as readonly { devices?: Devices; profiles?: unknown }[];
    return isAmong({
      devices: pick(setup.devices, (name) => !specs.some(({ devices = {} }) => Object.hasOwn(devices, name))),
      profiles: specs.some(({ profiles }) => profiles) ? [] : setup.profiles,
    });
  });
  if (byHand.length === 0) return;
  refuse({
    path: [],
    message: `it cannot be deleted while it is used by ${labelsOf(byHand)}, to which somebody attached it by hand`,
    remedy: 'Detach it first. To leave it on the server, set lifecycle.retain.',
  });
}
