/** Reports at plan what Cinder would refuse at apply, perhaps after a volume's server has been deleted. */

import { known, referenceTo } from '../../../../sdk/index.ts';
import { shortList } from '../../../../toolkit/checks.ts';
import { formatSize, GiB } from '../../../../util/units.ts';
import { get } from '../../api/collection.ts';
import { checkImage } from '../glance/check.ts';
import { diskBytesFor } from '../glance/collection.ts';
import { foreignServer } from '../neutron/blockers.ts';
import { type CaptureSpec, checkCapture } from '../shared/capture.ts';
import type { AnyCheck, Check } from '../shared/contexts.ts';
import { refuseDelete } from '../shared/extras.ts';
import { checkQuota } from '../shared/quota.ts';
import { checkReference } from '../shared/references.ts';
import { type Volume, volumes, volumeTypes } from './collection.ts';
import { foreignSnapshotsOf, snapshotLabel, snapshotsOf } from './snapshots.ts';

type Context = Check<CaptureSpec & { size: number; type?: string; image?: object }>;

export const ON_ITS_HOST = {
  message: "the server's root disk is on its host, and Cinder clones only a volume",
  remedy: 'Give from_machine to an openstack.image, and fill the volume from that.',
};

export async function foreignHolders(context: AnyCheck, { attachments }: Volume): Promise<string[]> {
  return (await Promise.all(attachments.map(({ server_id }) => foreignServer(context, server_id)))).flatMap(
    (name) => name ?? [],
  );
}

async function checkDelete(context: Context, volume: Volume): Promise<void> {
  refuseDelete(context, 'volume', 'it is attached to', await foreignHolders(context, volume), 'Detach it there first');
  if (context.keeps) return;
  refuseDelete(context, 'volume', 'it has the', await foreignSnapshotsOf(context, volume.id), 'Delete that first');
}

export async function checkVolume(context: Context): Promise<void> {
  const { spec, object, action, changed } = context;
  const current =
    object?.id && (action === 'update' || action === 'delete') ? await get(context, volumes, object.id) : undefined;
  if (action === 'delete') return current && checkDelete(context, current);
  const [size, type] = [known(spec.size), known(spec.type)];
  if (type && changed('type')) await checkReference(context, volumeTypes, referenceTo(type), ['type']);
  const snapshots = current && changed('type') ? await snapshotsOf(context, current.id) : [];
  if (snapshots.length > 0)
    context.warn({
      path: ['type'],
      message: `Cinder moves no volume to another back end while it has the ${shortList(snapshots.map(snapshotLabel))}`,
      remedy: 'If the new type needs that, delete its snapshots first. The apply fails otherwise, and changes nothing.',
    });
  const source = current ? undefined : await checkCapture(context);
  if (source?.isLocal) context.refuse({ path: ['from_machine'], ...ON_ITS_HOST });
  if (source?.volume && size !== undefined && size < source.volume.size * GiB)
    context.refuse({
      path: ['size'],
      message: `the volume to clone has ${source.volume.size}GiB`,
      remedy: 'Raise size.',
    });
  const image = changed('image') ? await checkImage(context, spec.image, ['image']) : undefined;
  const least = image ? diskBytesFor(image) : 0;
  if (size !== undefined && size < least)
    context.refuse({
      path: ['size'],
      message: `the image ${image?.name} needs ${formatSize(least)}`,
      remedy: 'Raise size.',
    });
  await checkQuota(context, volumes, 'volumes');
  if (size !== undefined && changed('size'))
    await checkQuota(context, volumes, 'gigabytes', size / GiB - (current?.size ?? 0), (one) => one.size);
}
