/**
 * Says which parts of a field that holds a secret may be shown. It lists what is public, so that whatever a kind or a
 * host adds to the field stays hidden.
 */
import * as z from 'zod';
import { type KeyPath, type PublicPath, startsWith } from '../../model/public-path.ts';
import { flatten, isList, isMap, Lazy, Secret, type Value } from '../../model/value.ts';
import { childOf, shapeFor } from './walk.ts';

interface Leaf {
  readonly path: KeyPath;
  readonly value: Value;
  readonly secret?: true;
}

function leavesOf(schema: z.ZodType | undefined, value: Value, path: KeyPath): Leaf[] {
  const shape = schema && shapeFor(schema, value instanceof Secret ? value.reveal() : value);
  const mayHoldSecret = value instanceof Lazy && shape?.role?.type !== 'reference';
  if (value instanceof Secret || mayHoldSecret) return [{ path, value, secret: true }];
  if (isList(value)) return value.flatMap((item, at) => leavesOf(childOf(shape?.core, at), item, [...path, null]));
  if (!isMap(value)) return [{ path, value }];
  // A field that is left out gets its default, unless a transform fills it from the others.
  const defaults = shape?.core instanceof z.ZodObject && !shape.transformed ? Object.keys(shape.core.shape) : [];
  const entries = { ...Object.fromEntries(defaults.map((key) => [key, null])), ...value };
  return Object.entries(entries).flatMap(([key, item]) => leavesOf(childOf(shape?.core, key), item, [...path, key]));
}

export function publicPathsIn(schema: z.ZodType, field: string, given: Value): PublicPath[] {
  const leaves = leavesOf(childOf(schema, field), given, [field]);
  const secrets = leaves.filter(({ secret }) => secret);
  const secretTexts = secrets.flatMap(({ value }) => (value instanceof Secret ? String(flatten(value, () => {})) : []));
  const paths = leaves.flatMap(({ path, value, secret }): PublicPath[] => {
    const related = secrets.filter((other) => startsWith(path, other.path) || startsWith(other.path, path));
    if (related.length === 0) return [{ path }];
    if (secret || typeof value === 'object') return [];
    const isAmongSecrets = related.every((other) => other.path.length === path.length);
    return isAmongSecrets && !secretTexts.includes(String(value)) ? [{ path, only: String(value) }] : [];
  });
  return [...new Map(paths.map((one) => [JSON.stringify(one), one])).values()];
}
