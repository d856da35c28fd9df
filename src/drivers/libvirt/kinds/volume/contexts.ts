/** The notes of a volume, and the SDK's types bound to the kinds that are volumes. */

import type { CheckContext, CopyContext, CreateContext, StepContext, Tracked } from '../../../../sdk/index.ts';
import type { LibvirtClient } from '../../api/client.ts';
import type { StorageSpec } from './fields.ts';
import type { SidecarNotes } from './trash/sidecar.ts';

export type VolumeNotes = SidecarNotes & {
  /** The name of the pool that it was created in, if the spec gives none, or names the one that it was moved to. */
  pool?: string;
  /** The format of its image at upload or import. libvirt's later probes are not trusted: a guest can fool them. */
  format?: string;
  /** It is never half filled without a flag volume beside it. See unfinished.ts. */
  flagged?: boolean;
  /** The size that a logical volume was made for, or had at its import. It counts while the spec gives none. */
  createdBytes?: number;
  /** These two tell a named volume from a later one at its path. See incarnation.ts. */
  stamp?: string;
  poolUuid?: string;
  /** How its file was when it was kept under its own name, where others may still find it. See trash/written.ts. */
  keptAs?: string;
  /** It is kept, and its data is under its trash name. See trash/move.ts. */
  vacated?: boolean;
  /** Its other name may have a file too: a copy that is `unverified`, or the old file, with this fingerprint. */
  spare?: string;
  /** It is a file that was copied from a logical volume, and so has the size that LVM rounded up. */
  rounded?: boolean;
  /** How many scratch files it may have beside it, while it is flattened. See move/flatten.ts. */
  scratch?: number;
  /** The disk of a running domain that a block job may be copying into it. See move/mirror.ts. */
  mirror?: { domain: string; target: string };
  /** The guest of that domain may have its file systems frozen. */
  frozen?: boolean;
  /** It is the copy of this file on the same host, and some users of that may not have been pointed at it yet. */
  replaces?: string;
  /** The top file when it was last copied with its domain. No fingerprint if a migration was to fill the copy. */
  copied?: { path: string; fingerprint?: string };
};

export type TrackedVolume = Tracked<StorageSpec, VolumeNotes>;
export type VolumeCheckContext = CheckContext<LibvirtClient, StorageSpec, VolumeNotes>;
export type VolumeStepContext = StepContext<LibvirtClient, StorageSpec, VolumeNotes>;
export type VolumeCreateContext = CreateContext<LibvirtClient, StorageSpec, VolumeNotes>;
export type VolumeCopyContext = CopyContext<LibvirtClient, StorageSpec, VolumeNotes>;
