/** Whether the object that a record names is still this state's to change. */
import type { Mark } from '../../model/mark.ts';
import type { Kind, Observation } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';

/**
 * Returns the object's mark if another state has written it, as an import does. An object that this state has imported
 * keeps the other's mark until the next apply, and for good if its kind cannot rewrite marks.
 */
export function foreignMark(
  kind: Kind,
  record: StoredObject,
  { mark }: Observation,
  lineage: string,
): Mark | undefined {
  const wasMarkedByUs = record.markedAddress !== '' && kind.write.rewriteMark !== undefined;
  return wasMarkedByUs && mark?.state !== lineage ? mark : undefined;
}

export function describeTakeover({ state, address }: Mark): string {
  return `another vmctl state (${state}) has taken it over${address ? `, as ${address}` : ''}`;
}
