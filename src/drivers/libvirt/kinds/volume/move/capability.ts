/** Moves a volume to another pool, name or host. */
import type { RelocationCapability } from '../../../../../sdk/index.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import type { VolumeNotes } from '../contexts.ts';
import type { StorageSpec } from '../fields.ts';
import { findOwnFile } from '../observe.ts';
import { assess } from './assess.ts';
import { copy } from './copy.ts';
import { usersAfresh } from './followers.ts';
import { awaitPivot } from './mirror.ts';

export const relocation: RelocationCapability<LibvirtClient, StorageSpec, VolumeNotes> = {
  lasting: ['format', 'capacity'],
  localNotes: [
    'copied',
    'pool',
    'poolUuid',
    'flagged',
    'stamp',
    'keptAs',
    'vacated',
    'spare',
    'label',
    'replaces',
    'mirror',
  ],
  assess,
  copy,

  /** Once one user has followed, a guest may have written to the copy. `update` brings the others along. */
  async hasTakenOver(_, target) {
    const host = { ...target, bulk: false };
    await awaitPivot(host, target.object);
    const file = await findOwnFile(host, target.object);
    const users = file && (await usersAfresh(host, file));
    return !!users && users.machines.length + users.overlays.length > 0;
  },
};
