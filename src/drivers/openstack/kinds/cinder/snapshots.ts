/** The snapshots of a volume. Those that `vmctl snapshot create` made go with it, and any other stops its delete. */
import { HostError } from '../../../../util/errors.ts';
import { fetch, type Host, listWhere, remove } from '../../api/collection.ts';
import { waitFor } from '../../api/waits.ts';
import { SNAPSHOT_KEY } from '../shared/ownership.ts';
import { snapshots, type VolumeSnapshot } from './collection.ts';

export const isOurSnapshot = ({ metadata }: VolumeSnapshot) => SNAPSHOT_KEY in metadata;

export const snapshotLabel = ({ id, name }: VolumeSnapshot) => `snapshot "${name}" (${id})`;

export async function snapshotsOf(host: Host, volumeId: string): Promise<VolumeSnapshot[]> {
  return (await listWhere(host, snapshots, 'volume_id', volumeId)).filter(({ status }) => status !== 'deleting');
}

export async function foreignSnapshotsOf(host: Host, volumeId: string): Promise<string[]> {
  return (await snapshotsOf(host, volumeId)).filter((one) => !isOurSnapshot(one)).map(snapshotLabel);
}

/** Returns the snapshot once Cinder has finished with it, or undefined if it has gone. */
export async function idleSnapshot(host: Host, id: string): Promise<VolumeSnapshot | undefined> {
  const probe = async () => {
    const found = await fetch(host, snapshots, id);
    return (!found || /^(available|error)/.test(found.status)) && { found };
  };
  return (await waitFor(host, probe)).found;
}

export async function deleteSnapshot(host: Host, id: string): Promise<void> {
  if (!(await idleSnapshot(host, id))) return;
  await remove(host, snapshots, id);
  const left = await idleSnapshot(host, id);
  if (!left) return;
  const message = `Cinder could not delete the ${snapshotLabel(left)}, and left it ${left.status}`;
  throw new HostError(message, 'refused', 'Delete any volume that was made from it, and try again.');
}

export async function deleteOurSnapshots(host: Host, volumeId: string): Promise<void> {
  const all = await listWhere(host, snapshots, 'volume_id', volumeId);
  for (const { id } of all.filter(isOurSnapshot)) await deleteSnapshot(host, id);
}
