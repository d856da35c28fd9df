import { isRecord, mapValues } from '../util/json.ts';

/** The value of a field that refers to another object. */
export type Reference = {
  /** The id of a declared resource, or else the name or id that the user wrote. */
  readonly $to: string;
  readonly name?: string;
  /** Set if the target is a declared resource. */
  readonly address?: string;
  /**
   * The key of the target's record. It distinguishes a replacement from the old object, whose name and id it may share.
   */
  readonly incarnation?: string;
};

export function isReference(value: unknown): value is Reference {
  return isRecord(value) && '$to' in value;
}

/** Builds a reference from what a host reports. Pass the name too if you have it: the user may have written either. */
export function referenceTo(id: string, name?: string): Reference {
  return name === undefined ? { $to: id } : { $to: id, name };
}

/** The name of a declared resource, or else whatever the user wrote. */
export function nameOf<T, N>(reference: { readonly $to: T; readonly name?: N }): T | N {
  return reference.name ?? reference.$to;
}

export function referencesIn(value: unknown): Reference[] {
  if (isReference(value)) return [value];
  return Array.isArray(value) || isRecord(value) ? Object.values(value).flatMap(referencesIn) : [];
}

export function mapReferences<T>(value: T, change: (reference: Reference) => Reference): T {
  if (isReference(value)) return change(value) as T;
  if (Array.isArray(value)) return value.map((item) => mapReferences(item, change)) as T;
  return isRecord(value) ? (mapValues(value, (item) => mapReferences(item, change)) as T) : value;
}

/** Whether two references have the same target. Each may identify it by name or by id. */
export function sameTarget(a: Reference, b: Reference): boolean {
  if (a.incarnation && b.incarnation) return a.incarnation === b.incarnation;
  if (typeof a.$to !== 'string' || typeof b.$to !== 'string') return false;
  return a.$to === b.$to || a.$to === b.name || a.name === b.$to;
}
