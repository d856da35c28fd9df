/** What snapshots need of a server's root disk, which is either on its host or a volume. */
import { HostError } from '../../../../../../util/errors.ts';
import { fetchExisting, type Host, pathOf } from '../../../../api/collection.ts';
import { retryOnConflict, waitBriefly } from '../../../../api/waits.ts';
import { type Server, servers } from '../../collections.ts';
import { idleServer, throwIfFailed } from '../actions.ts';
import type { OnServer } from '../contexts.ts';

export interface Snapshot {
  readonly id: string;
  readonly name: string;
  readonly createdAt: number;
  /** It can be reverted to. Otherwise it is still being made, or has failed. */
  readonly isWhole: boolean;
  /** vmctl made it, so it goes with the disk. */
  readonly isOurs: boolean;
}

export interface RootDisk {
  list(): Promise<Snapshot[]>;
  /** As `SnapshotCapability.check`. */
  check(action: 'create' | 'revert'): Promise<string[]>;
  /** Returns whether the guest's file systems were certainly frozen. */
  create(name: string): Promise<boolean>;
  revert(context: OnServer, id: string): Promise<void>;
  delete(id: string): Promise<void>;
}

/** What the cloud calls a snapshot: "SERVER@NAME". */
export const fullName = (server: Server, name: string) => `${server.name.slice(0, 190)}@${name}`;

export const shortName = (full: string) => full.slice(full.lastIndexOf('@') + 1);

/** Writes an image to the root disk of a stopped server. Nova boots it for a moment, and then stops it again. */
export async function rebuild(host: Host, id: string, fields: object, newestNova?: number): Promise<void> {
  const path = pathOf(servers, id, 'action');
  const { status } = await idleServer(host, id);
  await retryOnConflict(host, () => host.client.call('Nova', 'POST', path, { json: { rebuild: fields }, newestNova }));
  throwIfFailed(await idleServer(host, id));
  const isAsBefore = async () => status !== 'SHUTOFF' || (await idleServer(host, id)).status === status;
  if (await waitBriefly(host, isAsBefore)) return;
  const { status: now } = await fetchExisting(host, servers, id);
  throw new HostError(`it is ${now} after the rebuild`, 'refused', 'See "openstack server event list".');
}
