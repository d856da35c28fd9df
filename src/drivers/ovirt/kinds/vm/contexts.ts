import type {
  CheckContext,
  CreateContext,
  DetachContext,
  ObjectContext,
  StepContext,
  Tracked,
  UpdateContext,
} from '../../../../sdk/index.ts';
import type { GuestNotes } from '../../../../toolkit/machine/fields.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Fields } from '../../api/entity.ts';
import type { AttachedDisk, Nic, VmSpec } from './schema.ts';

/** What a kept VM had, as far as the update after its restore would not put it back. */
export type FormerLinks = {
  /** `entry` is the name that the manifest had for the interface. */
  nics: (Nic & { entry?: string })[];
  tags: { id: string; name: string }[];
  groups: { id: string; name: string }[];
  cdrom?: string;
  highlyAvailable?: boolean;
};

export type VmNotes = GuestNotes & {
  /** The ids of the disks that came from its template, which are deleted with it. */
  inherited?: string[];
  /** The ids of its other disks that a delete takes along, because snapshots tie them to it. */
  takenAlong?: string[];
  /** The settings for its next run, from before a CD change drops them until they are written again. */
  pending?: Fields;
  /** False from its create until its first start. An imported VM has no such note. */
  booted?: boolean;
  /** It has new first-boot data, which its next start must deliver. */
  reseeding?: true;
  /** It was pinned until a migration, and is to be pinned again. */
  unpinned?: true;
  /** The disks that a delete, a keep or a revert has detached, and that are attached again if the VM stays in use. */
  detached?: ({ id: string; active: boolean } & Pick<AttachedDisk, 'interface' | 'bootable' | 'read_only'>)[];
  links?: FormerLinks;
  /** During a revert: the id of the snapshot, and the descriptions that its disks had before, by their ids. */
  reverting?: { snapshot: string; descriptions: Record<string, string> };
};

export type TrackedVm = Tracked<VmSpec, VmNotes>;
export type VmCheckContext = CheckContext<OvirtClient, VmSpec, VmNotes>;
export type VmStepContext = StepContext<OvirtClient, VmSpec, VmNotes>;
export type VmCreateContext = CreateContext<OvirtClient, VmSpec, VmNotes>;
export type VmObjectContext = ObjectContext<OvirtClient, VmSpec, VmNotes>;
export type VmDetachContext = DetachContext<OvirtClient, VmSpec, VmNotes>;
export type VmUpdateContext = UpdateContext<OvirtClient, VmSpec, VmNotes>;
