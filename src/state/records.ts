import type { Impact } from '../model/impact.ts';
import type { PublicPath } from '../model/public-path.ts';
import type { Json, JsonObject, Path } from '../util/json.ts';

/** The settings needed to reach an object's host after its provider has left the manifest. Holds no credentials. */
export interface Connection {
  readonly provider: string;
  readonly driver: string;
  /** Two connections with the same endpoint reach the same host. */
  readonly endpoint: string;
  readonly settings: JsonObject;
  /** True if the manifest declares the provider, false if it is the driver's default from the environment. */
  readonly declared: boolean;
}

/** A dependency of one record on another. */
export interface Edge {
  readonly address: string;
  /** The key of the record depended on. Once that record is gone, the edge is resolved by its address. */
  readonly key?: string;
}

export type OperationName = 'create' | 'update' | 'delete' | 'ready';

/** An update that was started, perhaps several times, and has not completed. */
export interface UnfinishedUpdate {
  /** The spec that each attempt was applying. The object may have any mixture of these and the record's `spec`. */
  readonly specs: readonly JsonObject[];
  /** The fields that the attempts were changing, each with the impact of its change. */
  readonly fields: readonly { readonly path: Path; readonly effect: Impact }[];
  /** The machine must restart for a reason outside its own fields. */
  readonly restart?: boolean;
  /** The values that a move has taken from fields which the manifest ignores, and which must come back. */
  readonly owed?: JsonObject;
  /** A delete was called off. It may have undone things that no field shows, so the kind's `update` must run. */
  readonly afterDelete?: boolean;
}

/** The spec that a shared object, such as a profile, had when a machine was started. */
export interface StartedWith {
  /** The key of the shared object's record. */
  readonly key: string;
  readonly spec: JsonObject;
}

/** What the record of an object in the trash has besides. Times are in milliseconds since the epoch. */
export interface Kept {
  readonly since: number;
  /** It is deleted after this, unless another kept object still needs it. */
  readonly until: number;
  /** It is on its way into the trash or out of it, and may be anywhere in between. */
  readonly unfinished?: boolean;
  /** It has been asked to give up its name by a copy. */
  readonly vacated?: boolean;
  /** The keys of the records that it cannot do without, such as those of its parts and its pool. */
  readonly needs: readonly string[];
  /** As the host last showed it in use. A manifest is compared with this. */
  readonly was: Pick<StoredObject, 'id' | 'seen' | 'attributes'>;
  readonly bytes?: number;
  /** What it had beyond its spec when it was kept. It does not expire if it has gained more. */
  readonly extras?: readonly string[];
  /** `state recover` found it, so its spec is incomplete. */
  readonly recovered?: boolean;
}

/** The record of one object on a host. Records are never mutated: a commit replaces the whole record. */
export interface StoredObject {
  /** Identifies the record. A replacement has the same address as the object it replaces, but a new key. */
  readonly key: string;
  /** A UUID that the create call puts in the object's mark, so that the object can be found if the reply is lost. */
  readonly token: string;
  readonly address: string;
  /** The address in the mark on the host. After a move, it differs from `address` until the mark is rewritten. */
  readonly markedAddress: string;
  /** For an owned part, such as an inline disk, the address of its owner. */
  readonly owner?: string;
  readonly kind: string;
  /** The version of the kind's schema that `spec` was written in. */
  readonly version: number;
  readonly connection: Connection;
  /** It was found on this connection's host after it had gone from its own, and no apply has confirmed that yet. */
  readonly movedByHand?: boolean;
  readonly id?: string;

  /** An `abandoned` record has no object. It tracks an unanswered create call that could still complete. */
  readonly phase: 'creating' | 'unready' | 'ready' | 'abandoned';
  /** Why the object must be replaced: its create failed, a user tainted it, or its owner was deleted. */
  readonly taint?: 'failed' | 'manual' | 'owner';
  /** The object is no longer the one at its address, as after a create-before-destroy, and awaits deletion. */
  readonly deposed?: boolean;
  /** It is deposed because it was made for a replacement that has been called off. */
  readonly withdrawn?: boolean;
  /**
   * For a part whose owner was deleted: the records of that owner and of all its parts, as they were then. They tell
   * whether a manifest wants the same machine back.
   */
  readonly formerOwner?: readonly StoredObject[];
  /** It is the copy that a move is making of the record with this key. It is deposed until the move switches to it. */
  readonly copyOf?: string;
  /** The keys of the copies that may have taken over from it. Only the hosts can say whether they have. */
  readonly awaitsTakeover?: readonly string[];
  /** It is the source of a move, and the record with this key has newer data. Only `--restore` brings it back. */
  readonly movedTo?: string;
  /** It is on its way to another stack, and no run touches it. This is the command that finishes that. */
  readonly handOver?: string;
  /** Its token before its first move by a copy. */
  readonly firstToken?: string;
  /** It is in the trash, and no longer the object at its address. */
  readonly kept?: Kept;
  /** A delete has started and has not completed. */
  readonly deleting?: boolean;
  /** Its phase is still `creating`, but every step of the create has finished, so the host's values count. */
  readonly createFinished?: boolean;
  /** The object has been `ready` at least once. */
  readonly everReady?: boolean;
  /** `vmctl stop` has stopped this machine, or the one that it replaces. Applies leave it off until `vmctl start`. */
  readonly stopped?: boolean;
  /** The last wait for readiness failed. */
  readonly readyFailed?: boolean;
  /** The step that has started and has no recorded outcome yet. */
  readonly intent?: { readonly operation: OperationName; readonly step: string };
  /** The names of the create and readiness steps that have completed. */
  readonly done: readonly string[];
  readonly unfinished?: UnfinishedUpdate;
  /** Set while a machine may have to restart for a change to a shared object. */
  readonly startedWith?: readonly StartedWith[];
  /** The number of create calls whose outcome is unknown. */
  readonly openCalls: number;
  /** Until this time, in milliseconds since the epoch, such a call may still produce an object. */
  readonly lateUntil?: number;
  /** An object with this token has already existed, so a new create must not reuse the token. */
  readonly spent?: boolean;
  /** The driver's notes, such as the id of a running task. */
  readonly notes: JsonObject;

  /** The fields as last applied. */
  readonly spec: JsonObject;
  /** The fields as last read from the host. */
  readonly seen: JsonObject;
  readonly attributes: JsonObject;
  /** The fields of `spec` and `seen` that hold a secret. The name `replace_on` here means that `triggers` does. */
  readonly sensitive: readonly string[];
  /** The parts of those fields that a plan may show. */
  readonly publicPaths?: readonly PublicPath[];
  /** The value of `replace_on` when last applied, or digests of it if it is secret. A change replaces the object. */
  readonly triggers?: Json;
  readonly edges: readonly Edge[];
  readonly lifecycle: {
    readonly protect: boolean;
    readonly retain: boolean;
    readonly createFirst: boolean;
    readonly keepData?: true;
  };
  readonly deleteTimeoutMs?: number;
}

export type Status = 'pending' | 'tainted' | 'unready' | 'ready' | 'deposed' | 'kept';

export function statusOf(object: StoredObject): Status {
  if (object.kept) return 'kept';
  if (object.deposed) return 'deposed';
  if (object.deleting) return 'pending';
  if (object.taint) return 'tainted';
  if (object.intent || object.phase === 'creating') return 'pending';
  return object.phase === 'unready' ? 'unready' : 'ready';
}

/** Whether this record is the one that its address refers to. */
export function isCurrent(object: StoredObject): boolean {
  return !object.deposed && isManaged(object);
}

/** Whether it is the copy of a move that has not switched to it, or the source of one that has. */
export function isSpare({ copyOf, movedTo }: StoredObject): boolean {
  return (copyOf ?? movedTo) !== undefined;
}

/** Whether it stands for an object that is on a host, and not in the trash. */
export function isManaged(object: StoredObject): boolean {
  return !object.kept && object.phase !== 'abandoned';
}

export interface StoredOutput {
  readonly value: Json;
  readonly sensitive: boolean;
}

export type Outputs = Readonly<Record<string, StoredOutput>>;

export interface Snapshot {
  /** The state's unique id, which is part of every mark. Empty if there is no state yet. */
  readonly lineage: string;
  /** Increases with every change to the records or the outputs. */
  readonly serial: number;
  readonly objects: readonly StoredObject[];
  readonly outputs: Outputs;
  /** What `vmctl undo` knows of past runs. It is text, so that only the commands that need it pay for parsing it. */
  readonly undoLog?: string;
  /** Absent until a run with a manifest has recorded it. */
  readonly home?: { readonly project?: string; readonly origin: string };
}

export interface JournalEntry {
  readonly address: string;
  readonly operation: OperationName;
  readonly step: string;
  readonly event: 'started' | 'done' | 'failed' | 'unknown';
  readonly detail?: string;
}

export type RunResult = 'succeeded' | 'failed' | 'interrupted';

export interface RunRecord {
  readonly id: number;
  readonly command: string;
  readonly by: string;
  readonly started: string;
  readonly ended?: string;
  /** Absent if the run is in progress, or was killed. */
  readonly result?: RunResult;
  readonly steps: readonly (JournalEntry & { readonly time: string })[];
}

/** Converts a database row to an object without its NULL columns. */
export function withoutNulls<T>(row: unknown): T {
  return Object.fromEntries(Object.entries(row as object).filter(([, value]) => value !== null)) as T;
}
