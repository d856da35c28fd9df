import * as z from 'zod';
import { type Role, roleOf } from '../../model/field-types.ts';
import { isRecord, own, type Path } from '../../util/json.ts';

export interface Shape {
  /** The schema of what the user writes, without optionality, defaults and transforms. */
  readonly core: z.ZodType;
  readonly role: Role | undefined;
  readonly transformed: boolean;
}

const shapes = new WeakMap<z.ZodType, Shape>();

export function innerOf(schema: z.ZodType): z.ZodType | undefined {
  if (schema instanceof z.ZodPipe) return (schema.in instanceof z.ZodTransform ? schema.out : schema.in) as z.ZodType;
  if (schema instanceof z.ZodLazy) return schema.unwrap() as z.ZodType;
  return 'innerType' in schema.def ? (schema.def.innerType as z.ZodType) : undefined;
}

export function shapeOf(schema: z.ZodType): Shape {
  let shape = shapes.get(schema);
  if (!shape) {
    const inner = innerOf(schema);
    const below = inner && shapeOf(inner);
    shape = {
      core: below?.core ?? schema,
      role: roleOf(schema) ?? below?.role,
      transformed: schema instanceof z.ZodPipe || below?.transformed === true,
    };
    shapes.set(schema, shape);
  }
  return shape;
}

/** Like `shapeOf`, but picks the branch of a union that fits the value: list, map or scalar. */
export function shapeFor(schema: z.ZodType, value: unknown): Shape {
  const shape = shapeOf(schema);
  if (!(shape.core instanceof z.ZodUnion)) return shape;
  const fitting = (shape.core.options as z.ZodType[]).filter((option) => {
    const { core } = shapeOf(option);
    if (core instanceof z.ZodArray) return Array.isArray(value);
    if (core instanceof z.ZodObject || core instanceof z.ZodRecord) return isRecord(value);
    return !Array.isArray(value) && !isRecord(value);
  });
  const [only] = fitting;
  if (!only || fitting.length > 1) return shape;
  const chosen = shapeFor(only, value);
  return { ...chosen, transformed: chosen.transformed || shape.transformed };
}

export function childOf(core: z.ZodType | undefined, key: string | number): z.ZodType | undefined {
  if (core instanceof z.ZodArray) return core.element as z.ZodType;
  if (core instanceof z.ZodRecord) return core.valueType as z.ZodType;
  return core instanceof z.ZodObject
    ? (own(core.shape as Record<string, z.ZodType>, String(key)) ?? otherKeysOf(core))
    : undefined;
}

/** Returns the schema for an object's undeclared keys, or undefined if it allows none. */
export function otherKeysOf({ def: { catchall } }: z.ZodObject): z.ZodType | undefined {
  return catchall && !(catchall instanceof z.ZodNever) ? (catchall as z.ZodType) : undefined;
}

/** Returns the schema at `path`, and the path as users write it: `disks[0].size`. */
export function follow(schema: z.ZodType, path: Path): { schema: z.ZodType | undefined; text: string } {
  let current: z.ZodType | undefined = schema;
  let text = '';
  for (const key of path) {
    const core: z.ZodType | undefined = current && shapeFor(current, typeof key === 'number' ? [] : {}).core;
    const dotted = !(core instanceof z.ZodArray) && /^[A-Za-z_]\w*$/.test(String(key));
    text += dotted ? `${text && '.'}${key}` : `[${JSON.stringify(key)}]`;
    current = childOf(core, key);
  }
  return { schema: current, text };
}
