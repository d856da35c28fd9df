import type {
  CheckContext,
  CreateContext,
  DetachContext,
  StepContext,
  Tracked,
  UpdateContext,
} from '../../../../sdk/index.ts';
import type { GuestNotes } from '../../../../toolkit/machine/fields.ts';
import type { LxdClient } from '../../api/client.ts';
import type { Revived } from '../snapshot/revived.ts';
import type { InstanceSpec } from './schema.ts';

export type InstanceNotes = GuestNotes & {
  /** A change of profiles needs a restart. Once the change is written, a resumed update could no longer tell. */
  restart?: boolean;
  /** What a revert to a snapshot has brought back. */
  revived?: Revived;
};

export type TrackedInstance = Tracked<InstanceSpec, InstanceNotes>;
export type InstanceCheckContext = CheckContext<LxdClient, InstanceSpec, InstanceNotes>;
export type InstanceStepContext = StepContext<LxdClient, InstanceSpec, InstanceNotes>;
export type InstanceCreateContext = CreateContext<LxdClient, InstanceSpec, InstanceNotes>;
export type InstanceDetachContext = DetachContext<LxdClient, InstanceSpec, InstanceNotes>;
export type InstanceUpdateContext = UpdateContext<LxdClient, InstanceSpec, InstanceNotes>;
