import type { Impact } from '../model/impact.ts';
import type { Json, JsonObject, Path } from '../util/json.ts';

/** Enough to reach an object's host after its provider has left the manifest. Never a credential. */
export interface Connection {
  readonly provider: string;
  readonly driver: string;
  /** Equal endpoints mean one host. */
  readonly endpoint: string;
  readonly settings: JsonObject;
  /** Written in the manifest, not taken from the environment. */
  readonly declared: boolean;
}

export interface Edge {
  readonly address: string;
  /** The incarnation depended on. Once that is gone, the address stands in. */
  readonly key?: string;
}

export type OperationName = 'create' | 'update' | 'delete' | 'ready';

export interface UnfinishedUpdate {
  /** What the attempts were heading for. The host may hold any mixture of these and `spec`. */
  readonly specs: readonly JsonObject[];
  readonly fields: readonly { readonly path: Path; readonly effect: Impact }[];
}

/** One remote object. Records are never mutated: a commit replaces one whole. */
export interface StoredObject {
  /** Names this incarnation. */
  readonly key: string;
  /** A UUID that the create call carries. */
  readonly token: string;
  readonly address: string;
  /** The address in the mark on the host, which lags after a move. */
  readonly markedAddress: string;
  /** The address of the machine that this is a part of. */
  readonly owner?: string;
  readonly kind: string;
  readonly version: number;
  readonly connection: Connection;
  readonly id?: string;

  /** An `abandoned` record stands for a create call that has not landed, but still could. */
  readonly phase: 'creating' | 'unready' | 'ready' | 'abandoned';
  readonly taint?: 'failed' | 'manual' | 'owner';
  readonly deposed?: boolean;
  readonly deleting?: boolean;
  readonly everReady?: boolean;
  readonly readyFailed?: boolean;
  /** The step that has an intent and no outcome. */
  readonly intent?: { readonly operation: OperationName; readonly step: string };
  /** The finished steps of the create and of readiness. */
  readonly done: readonly string[];
  readonly unfinished?: UnfinishedUpdate;
  /** Create calls that were sent and are not accounted for, and until when they are looked out for. */
  readonly openCalls: number;
  readonly lateUntil?: number;
  /** An object with this token has existed, so no new create may use it. */
  readonly spent?: boolean;
  /** Whatever the driver chose to remember, such as a task id. */
  readonly notes: JsonObject;

  /** Last applied. */
  readonly spec: JsonObject;
  /** Last read from the host. */
  readonly seen: JsonObject;
  readonly attributes: JsonObject;
  /** The fields of `spec` and `seen` that hold a secret; `replace_on` stands for `triggers`. */
  readonly sensitive: readonly string[];
  readonly triggers?: Json;
  readonly edges: readonly Edge[];
  readonly lifecycle: { readonly protect: boolean; readonly retain: boolean; readonly createFirst: boolean };
  readonly deleteTimeoutMs?: number;
}

export type Status = 'pending' | 'tainted' | 'unready' | 'ready' | 'deposed';

export function statusOf(object: StoredObject): Status {
  if (object.deposed) return 'deposed';
  if (object.deleting) return 'pending';
  if (object.taint) return 'tainted';
  if (object.intent || object.phase === 'creating') return 'pending';
  return object.phase === 'unready' ? 'unready' : 'ready';
}

/** Whether this is the object that its address stands for. */
export function isCurrent(object: StoredObject): boolean {
  return !object.deposed && object.phase !== 'abandoned';
}

export interface StoredOutput {
  readonly value: Json;
  readonly sensitive: boolean;
}

export type Outputs = Readonly<Record<string, StoredOutput>>;

export interface Snapshot {
  /** The state's own id, which marks carry. Empty when there is no state yet. */
  readonly lineage: string;
  /** Rises with every change. */
  readonly serial: number;
  readonly objects: readonly StoredObject[];
  readonly outputs: Outputs;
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
  /** Absent while it runs, or if it was killed. */
  readonly result?: RunResult;
  readonly steps: readonly (JournalEntry & { readonly time: string })[];
}

/** A row of the journal as a record, in which what is unset is absent. */
export function withoutNulls<T>(row: unknown): T {
  return Object.fromEntries(Object.entries(row as object).filter(([, value]) => value !== null)) as T;
}
