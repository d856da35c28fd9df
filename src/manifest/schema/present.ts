import type * as z from 'zod';
import { isReference, nameOf } from '../../model/reference.ts';
import { Unknown, type Value } from '../../model/value.ts';
import { isRecord, mapValues } from '../../util/json.ts';
import { formatDuration, formatSize } from '../../util/units.ts';
import { childOf, shapeFor } from './walk.ts';

/** Converts a decoded value back to what a user would write: sizes with units, references as names. */
export function present(schema: z.ZodType | undefined, value: unknown): Value {
  if (value === undefined) return null;
  if (isReference(value)) return (value.$to as unknown) instanceof Unknown ? value.$to : nameOf(value);
  const shape = schema && shapeFor(schema, value);
  if (typeof value === 'number' && shape?.role?.type === 'size') return formatSize(value);
  if (typeof value === 'number' && shape?.role?.type === 'duration') return formatDuration(value);
  if (Array.isArray(value)) return value.map((item, at) => present(childOf(shape?.core, at), item));
  if (!isRecord(value)) return value as Value;
  const set = Object.fromEntries(Object.entries(value).filter(([, item]) => item !== undefined));
  return mapValues(set, (item, key) => present(childOf(shape?.core, key), item));
}
