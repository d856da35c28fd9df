import * as z from 'zod';
import { present } from '../../manifest/schema/present.ts';
import { innerOf, otherKeysOf, shapeOf } from '../../manifest/schema/walk.ts';
import type { Entry } from './page.ts';

export function descriptionOf(schema: z.ZodType): string | undefined {
  const inner = innerOf(schema);
  return schema.description ?? (inner && descriptionOf(inner));
}

export function isRequired(schema: z.ZodType): boolean {
  return !z.object({ field: schema }).safeParse({}).success;
}

/** Returns a field's default as a user would write it. A map or an empty list counts as no default. */
export function defaultOf(schema: z.ZodType): unknown {
  const { data } = schema.safeParse(undefined);
  return data === undefined || (typeof data === 'object' && data !== null && !isFilledList(data))
    ? undefined
    : present(schema, data);
}

const isFilledList = (value: unknown) => Array.isArray(value) && value.length > 0;

export function choicesOf(core: z.ZodType): readonly unknown[] | undefined {
  if (core instanceof z.ZodLiteral) return [...core.values];
  return core instanceof z.ZodEnum ? core.options : undefined;
}

function typeOf(schema: z.ZodType): string {
  const { core, role } = shapeOf(schema);
  if (role?.type === 'reference') return `${role.kind}, name or id`;
  if (role?.type === 'secret') return 'secret text';
  if (role) return role.type === 'projectPath' ? 'path' : role.type;
  const choices = choicesOf(core);
  if (choices) return choices.map((choice) => `\`${choice}\``).join(', ');
  if (core instanceof z.ZodUnion) return [...new Set((core.options as z.ZodType[]).map(typeOf))].join(' or ');
  if (core instanceof z.ZodArray) return `list of ${typeOf(core.element as z.ZodType).replace(/^map$/, 'maps')}`;
  if (core instanceof z.ZodRecord) return `map of ${typeOf(core.valueType as z.ZodType).replace(/^map$/, 'maps')}`;
  if (core instanceof z.ZodObject) return 'map';
  if (core instanceof z.ZodNumber) return core.isInt ? 'whole number' : 'number';
  if (core instanceof z.ZodBoolean) return 'boolean';
  return core.def.type === 'string' ? 'text' : 'any';
}

function entriesBelow(schema: z.ZodType, path: string): Entry[] {
  const { core, role } = shapeOf(schema);
  if (role) return [];
  if (core instanceof z.ZodUnion) return (core.options as z.ZodType[]).flatMap((option) => entriesBelow(option, path));
  if (core instanceof z.ZodArray) return entriesBelow(core.element as z.ZodType, `${path}[]`);
  if (core instanceof z.ZodRecord) return entriesBelow(core.valueType as z.ZodType, `${path}.*`);
  if (!(core instanceof z.ZodObject)) return [];
  const others = otherKeysOf(core);
  const fields = Object.entries(core.shape as Record<string, z.ZodType>);
  if (others) fields.push(['*', others.optional().describe(descriptionOf(others) ?? 'Any other key.')]);
  return fields.flatMap(([key, field]) => {
    const name = path ? `${path}.${key}` : key;
    const fallback = defaultOf(field);
    const shown = typeof fallback === 'string' && fallback ? fallback : JSON.stringify(fallback);
    const facts = { Type: typeOf(field), Default: isRequired(field) ? 'required' : shown ? `\`${shown}\`` : '' };
    return [{ name, facts, description: descriptionOf(field) ?? '' }, ...entriesBelow(field, name)];
  });
}

/** Returns one entry for each field at any depth, named as in `disks[].size`. */
export function fieldsOf(schema: z.ZodType): Entry[] {
  return [...new Map(entriesBelow(schema, '').map((entry) => [entry.name, entry])).values()];
}
