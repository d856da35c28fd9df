/** The notes of a domain, and the SDK's types bound to this kind. */
import type {
  CheckContext,
  CreateContext,
  DetachContext,
  ReleaseContext,
  StepContext,
  Tracked,
  UpdateContext,
} from '../../../../sdk/index.ts';
import type { GuestNotes } from '../../../../toolkit/machine/fields.ts';
import type { LibvirtClient } from '../../api/client.ts';
import type { DomainSpec } from './schema.ts';

export type Reservation = { readonly network: string; readonly mac: string };

export type DomainNotes = GuestNotes & {
  /** The DHCP reservations that were made for its interfaces. Each is noted before it is made. */
  reservations?: readonly Reservation[];
  /** The guest refused a live change, so device changes are planned as restarts until it has been shut down. */
  refusedLive?: boolean;
  /** An unfinished update has changed the running domain, which may therefore differ from its definition. */
  changedLive?: boolean;
  /** The guest's file systems may be frozen for a snapshot. */
  frozen?: boolean;
  /** A revert has put back an older definition, and no update has run since. */
  reverted?: boolean;
  /** The settings that this revert has changed, and that a diff would not see. */
  revived?: string[];
  /** The NVRAM files under both names of an unfinished rename. */
  renamedNvram?: string[];
  /** The target, such as vdb, of each disk that `detach` removed, by name. `update` gives it the same one again. */
  targets?: Readonly<Record<string, string | undefined>>;
  /** That of the source, for a copy that may not be defined yet. */
  uuid?: string;
  /** By path, the fingerprint of each disk that its last move has copied. */
  copiedAs?: Readonly<Record<string, string>>;
  /** The addresses that its guest had when it migrated here. They hold until it is started again. */
  brought?: readonly { readonly mac: string; readonly address: string }[];
};

export type TrackedDomain = Tracked<DomainSpec, DomainNotes>;
export type DomainCheckContext = CheckContext<LibvirtClient, DomainSpec, DomainNotes>;
export type DomainStepContext = StepContext<LibvirtClient, DomainSpec, DomainNotes>;
export type DomainDetachContext = DetachContext<LibvirtClient, DomainSpec, DomainNotes>;
export type DomainReleaseContext = ReleaseContext<LibvirtClient, DomainSpec, DomainNotes>;
export type DomainCreateContext = CreateContext<LibvirtClient, DomainSpec, DomainNotes>;
export type DomainUpdateContext = UpdateContext<LibvirtClient, DomainSpec, DomainNotes>;
/** Fits both a create and an update. */
export type DomainWriteContext = DomainStepContext & { readonly spec: DomainSpec };
