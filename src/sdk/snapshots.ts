/** The capability of a machine that has the platform's own snapshots. They are not recorded in the state. */
import type { HostContext, ObjectContext } from './contexts.ts';
import type { NoNotes } from './notes.ts';
import type { Tracked } from './observation.ts';

export interface MachineSnapshot {
  readonly name: string;
  /** In milliseconds since the epoch. */
  readonly createdAt?: number;
}

export type SnapshotAction = 'create' | 'revert' | 'delete';

/** Each change is made in steps, and is safe to repeat after a crash. */
export interface SnapshotCapability<Client, Spec, Notes = NoNotes> {
  /** The whole ones, also those that others made. The oldest comes first. */
  list(host: HostContext<Client>, object: Tracked<Spec, Notes> & { readonly id: string }): Promise<MachineSnapshot[]>;
  /**
   * Throws a `UserError` if the platform cannot do it. Otherwise returns what the user must know beforehand, such as a
   * disk that the snapshot leaves out, or later snapshots that a revert deletes. It changes nothing.
   */
  check?(
    host: HostContext<Client>,
    object: Tracked<Spec, Notes> & { readonly id: string },
    action: SnapshotAction,
    name: string,
  ): Promise<string[]>;
  /**
   * Leaves the machine running, if it is. Has a guest agent freeze the file systems, if one answers, and returns whether
   * it did. If a crash may leave them frozen, `observe` must report that as `unfinished`, and `update` must thaw them.
   */
  create(context: ObjectContext<Client, Spec, Notes>, name: string): Promise<{ readonly quiesced: boolean }>;
  /** The machine is off, and is left off. The engine then writes its mark again, and starts it if it was on. */
  revert(context: ObjectContext<Client, Spec, Notes>, name: string): Promise<void>;
  delete(context: ObjectContext<Client, Spec, Notes>, name: string): Promise<void>;
}
