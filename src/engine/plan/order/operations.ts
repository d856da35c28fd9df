/** The nodes of a plan's graph. A replacement is two of them: a put and a remove. */

import type { Reference } from '../../../model/reference.ts';
import type { Claim, MoveAssessment } from '../../../sdk/index.ts';
import type { Decision } from '../decide.ts';
import type { Moving, SpareKeys } from '../moves/sources.ts';
import type { Removal } from '../removals.ts';

interface Node {
  readonly address: string;
  readonly waitsFor: Set<Operation>;
}

/** Creates, updates or resumes an object. For an object that is kept, it only updates the record. */
export interface Put extends Node {
  readonly type: 'put';
  readonly decision: Decision;
  /** The puts that create the targets of its back references. They need its id, so it runs in two stages, around them. */
  completesAfter?: readonly Put[];
  /** The puts of the objects that lead to this machine. They run between its create or update and its readiness checks. */
  readyAfter?: readonly Put[];
}

/**
 * Deletes or forgets an object. Without a `removal` it does nothing, but keeps the order of deletes through an object
 * that stays.
 */
export interface Remove extends Node {
  readonly type: 'remove';
  readonly removal?: Removal;
}

/** Makes an object that stays let go of what others need before it is updated: objects to delete, or claims to take. */
export interface Detach extends Node {
  readonly type: 'detach';
  readonly decision: Decision;
  readonly targets: readonly Reference[];
  readonly claims: readonly Claim[];
}

/** Copies an object, or a machine with all that it carries, and switches to the copies. Their puts follow. */
export interface Move extends Node {
  readonly type: 'move';
  readonly decision: Moving;
  readonly carried: readonly Moving[];
  readonly spareKeys: SpareKeys;
  /** By address, once the hosts have been asked. */
  assessments?: ReadonlyMap<string, MoveAssessment>;
}

export type Operation = Put | Remove | Detach | Move;

export function removalsIn(operations: readonly Operation[]): Removal[] {
  return operations.flatMap((operation) => (operation.type === 'remove' && operation.removal) || []);
}

/** The keys of the records that are dropped while `lifecycle.retain` leaves their objects on the host. */
export function forgottenKeys(operations: readonly Operation[]): Set<string> {
  return new Set(removalsIn(operations).flatMap(({ action, record }) => (action === 'forget' ? record.key : [])));
}
