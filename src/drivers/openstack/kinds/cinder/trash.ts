/** A kept volume is renamed and labelled, and keeps its snapshots. */
import { type KeptObject, referenceTo, type TrashCapability } from '../../../../sdk/index.ts';
import { shortList } from '../../../../toolkit/checks.ts';
import { isTrashName } from '../../../../toolkit/trash.ts';
import { GiB } from '../../../../util/units.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { fetchExisting, get, listAll, put } from '../../api/collection.ts';
import { mergeMetadata, removeMetadata } from '../shared/metadata.ts';
import { TRASH_KEY } from '../shared/ownership.ts';
import { asKept, formerName, keptAs, keptLabel } from '../shared/trash.ts';
import { releasedVolume } from './actions.ts';
import { BOOT_VOLUME, type Volume, volumeImageId, volumes } from './collection.ts';
import { foreignSnapshotsOf } from './snapshots.ts';

function footprint(volume: Volume) {
  const image = volumeImageId(volume);
  return { bytes: volume.size * GiB, needs: image ? [{ kind: 'openstack.image', id: image }] : [] };
}

export function keptVolume(volume: Volume, label = keptLabel(volumes, volume)): KeptObject[] {
  const kept = asKept(volumes, volume, label);
  if (!kept) return [];
  const { address } = kept.mark;
  const { needs, bytes } = footprint(volume);
  const owner = address.endsWith(BOOT_VOLUME) ? address.slice(0, -BOOT_VOLUME.length) : undefined;
  const spec = { ...kept.spec, size: bytes, ...(needs[0] && { image: referenceTo(needs[0].id) }) };
  return [{ ...kept, kind: 'openstack.volume', owner, needs, bytes, spec, done: ['build'] }];
}

export const volumeTrash: TrashCapability<OpenStackClient, { name?: string }> = {
  async assess(host, { id }) {
    const volume = await get(host, volumes, id);
    if (!volume || volumes.isBeingDeleted?.(volume)) return { refusal: 'Cinder is deleting it' };
    const theirs = await foreignSnapshotsOf(host, id);
    const caveat =
      theirs.length > 0 ? `it stays in the trash for as long as it has the ${shortList(theirs)}` : undefined;
    return { ...footprint(volume), caveat };
  },

  keep: (context) =>
    context.step('keep', async () => {
      const { id, object } = context;
      // Nova cannot detach a boot volume, so that stays on its kept server.
      if (!object.mark.address.endsWith(BOOT_VOLUME)) await releasedVolume(context, id);
      const { name, label } = keptAs(context, volumes, await fetchExisting(context, volumes, id));
      await mergeMetadata(context, volumes, id, label);
      await put(context, volumes, id, { name });
    }),

  restore: (context) =>
    context.step('restore', async () => {
      const { id, spec } = context;
      const volume = await fetchExisting(context, volumes, id);
      if (isTrashName(volume.name)) await put(context, volumes, id, { name: spec.name ?? formerName(volumes, volume) });
      await removeMetadata(context, volumes, id, [TRASH_KEY]);
    }),

  find: async (host) => (await listAll(host, volumes)).flatMap((volume) => keptVolume(volume)),
};
