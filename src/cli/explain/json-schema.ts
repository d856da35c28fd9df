/**
 * Builds the JSON Schema of a manifest, for editors. zod's own export describes values after evaluation, so it would
 * reject expressions, nulls and alternative spellings such as `yes` or `"2"`.
 */

import * as z from 'zod';
import { lookupSchema, undoSchema } from '../../engine/index.ts';
import { MODULE_KEYS, STACK_KEYS } from '../../manifest/load/load.ts';
import { otherKeysOf, shapeOf } from '../../manifest/schema/walk.ts';
import type { Driver, Kind } from '../../sdk/index.ts';
import { type Json, type JsonObject, mapValues } from '../../util/json.ts';
import { choicesOf, defaultOf, descriptionOf, isRequired } from './fields.ts';
import {
  checkKeys,
  moduleOwnKeys,
  providerKeys,
  resourceKeys,
  SECTIONS,
  stackKeys,
  stackReaderKeys,
  variableKeys,
} from './keys.ts';
import { declarableKinds } from './pages.ts';

const reference = (name: string) => ({ $ref: `#/definitions/${name}` });
const matching = (pattern: string) => ({ type: 'string', pattern });
const orExpression = (...forms: JsonObject[]) => ({ anyOf: [...forms, reference('open')] });

function inAnyCase(words: readonly unknown[]): JsonObject {
  const letter = (character: string) =>
    /[a-z]/i.test(character) ? `[${character.toLowerCase()}${character.toUpperCase()}]` : `\\${character}`;
  return matching(`^(${words.map((word) => String(word).replace(/[a-z.+*?^$()[\]{}|\\]/gi, letter)).join('|')})$`);
}

const SCALARS = {
  open: { description: 'An expression, or null for "not set".', type: ['string', 'null'], pattern: '\\$\\{\\{' },
  text: { type: ['string', 'number', 'boolean', 'null'] },
  boolean: orExpression({ type: 'boolean' }, inAnyCase(['true', 'false', 'yes', 'no', 'on', 'off'])),
  digits: matching('^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$'),
  size: orExpression(matching('^ *[0-9]+(\\.[0-9]+)? *([KMGTPkmgtp][Ii]?[Bb]?|[Bb]) *$')),
  duration: orExpression(matching('^ *([0-9]+(\\.[0-9]+)? *([Mm][Ss]|[SMHDsmhd]) *)+$')),
};

function shapeIn(schema: z.ZodObject): Record<string, z.ZodType> {
  return schema.shape as Record<string, z.ZodType>;
}

function requiredIn(schema: z.ZodObject): string[] | undefined {
  const names = Object.entries(shapeIn(schema)).flatMap(([name, field]) => (isRequired(field) ? [name] : []));
  return names.length > 0 ? names : undefined;
}

function objectOf(schema: z.ZodObject): JsonObject {
  const others = otherKeysOf(schema);
  return {
    type: 'object',
    properties: propertiesOf(schema),
    required: requiredIn(schema),
    additionalProperties: others ? formsOf(others) : false,
  };
}

function numberOf({ isInt, minValue, maxValue }: z.ZodNumber): JsonObject {
  const stated = (bound: number | null) =>
    bound !== null && Math.abs(bound) < Number.MAX_SAFE_INTEGER ? bound : undefined;
  return { type: isInt ? 'integer' : 'number', minimum: stated(minValue), maximum: stated(maxValue) };
}

/** Returns the schema of every form in which a manifest may write this value. */
function formsOf(schema: z.ZodType): JsonObject {
  const { core, role } = shapeOf(schema);
  if (role) return reference(role.type === 'size' || role.type === 'duration' ? role.type : 'text');
  const choices = choicesOf(core);
  if (choices) {
    const numbers = choices.filter((choice) => typeof choice === 'string' && /^[\d.]+$/.test(choice)).map(Number);
    return orExpression({ enum: [...choices, ...numbers] as Json[] }, inAnyCase(choices));
  }
  if (core instanceof z.ZodUnion) return { anyOf: (core.options as z.ZodType[]).map(formsOf) };
  if (core instanceof z.ZodArray) return orExpression({ type: 'array', items: formsOf(core.element as z.ZodType) });
  if (core instanceof z.ZodRecord)
    return orExpression({ type: 'object', additionalProperties: formsOf(core.valueType as z.ZodType) });
  if (core instanceof z.ZodObject) return orExpression(objectOf(core));
  if (core instanceof z.ZodNumber) return orExpression(numberOf(core), reference('digits'));
  if (core instanceof z.ZodBoolean) return reference('boolean');
  return core.def.type === 'string' ? reference('text') : {};
}

/** Like `formsOf`, for a top-level field of a resource. If it is a list, each map in it may also have a `when` key. */
function allowingWhen(field: z.ZodType): JsonObject {
  const { core } = shapeOf(field);
  if (!(core instanceof z.ZodArray)) return formsOf(field);
  const when = z.boolean().optional().describe('Leaves the item out if false.');
  const extended = (item: z.ZodType): z.ZodType => {
    const { core } = shapeOf(item);
    if (core instanceof z.ZodUnion) return z.union((core.options as z.ZodType[]).map(extended));
    return core instanceof z.ZodObject ? core.safeExtend({ when }) : item;
  };
  return formsOf(z.array(extended(core.element as z.ZodType)));
}

function propertiesOf(schema: z.ZodObject, describe = formsOf): Record<string, JsonObject> {
  return mapValues(shapeIn(schema), (field) => {
    const value = describe(field);
    // Draft 7 ignores the siblings of a $ref, so wrap it in allOf.
    return {
      description: descriptionOf(field),
      default: defaultOf(field) as Json,
      ...(value.$ref ? { allOf: [value] } : value),
    };
  });
}

/** Allows these keys with any value. The language's own keys are checked once for all kinds, not by each kind. */
const allowingKeys = (keys: readonly string[]) => Object.fromEntries(keys.map((key) => [key, true]));
const withKey = (key: string, value: string) => ({ properties: { [key]: { const: value } }, required: [key] });
// biome-ignore lint/suspicious/noThenProperty: JSON Schema's own keyword
const when = (condition: JsonObject, consequence: JsonObject) => ({ if: condition, then: consequence });

function kindOf(kind: Kind): JsonObject {
  const own = Object.keys(kind.meta.schema.shape).map((name) => [
    name,
    reference(`${kind.meta.name}/properties/${name}`),
  ]);
  const properties = { ...propertiesOf(lookupSchema(kind)), ...Object.fromEntries(own) };
  const required = requiredIn(kind.meta.schema);
  return {
    description: kind.meta.description,
    properties: {
      ...allowingKeys(Object.keys(resourceKeys.shape)),
      ...propertiesOf(kind.meta.schema, allowingWhen),
      lookup: orExpression({ type: 'object', properties, additionalProperties: false }),
    },
    additionalProperties: false,
    ...(required && when({ not: { required: ['lookup'] } }, { required })),
  };
}

function providerOf(driver: Driver): JsonObject {
  const settings = driver.settings.extend(providerKeys.shape);
  return { ...objectOf(settings), type: ['object', 'null'], description: driver.description };
}

export function manifestSchema(drivers: readonly Driver[]): JsonObject {
  const kinds = drivers.flatMap(declarableKinds);
  const section = (name: keyof typeof SECTIONS, rest: JsonObject = {}) => ({
    description: SECTIONS[name],
    type: ['object', 'null'],
    ...rest,
  });
  const names = [...kinds.map(({ meta }) => meta.name), 'module', 'stack'];
  const resource = {
    type: 'object',
    properties: {
      ...propertiesOf(resourceKeys),
      kind: { description: descriptionOf(resourceKeys.shape.kind), enum: names },
    },
    required: ['kind'],
    allOf: names.map((name) => when(withKey('kind', name), reference(name))),
  };
  const namedProvider = {
    type: 'object',
    properties: { driver: { enum: drivers.map(({ name }) => name) } },
    required: ['driver'],
    allOf: drivers.map(({ name }) => when(withKey('driver', name), reference(name))),
  };
  return {
    $schema: 'http://json-schema.org/draft-07/schema#',
    title: 'vmctl manifest',
    type: ['object', 'null'],
    properties: {
      variables: section('variables', { additionalProperties: formsOf(variableKeys) }),
      locals: section('locals'),
      providers: section('providers', {
        properties: Object.fromEntries(drivers.map(({ name }) => [name, reference(name)])),
        additionalProperties: namedProvider,
      }),
      resources: section('resources', {
        propertyNames: { pattern: '^[^-. 0-9][^-. ]*$' },
        additionalProperties: resource,
      }),
      outputs: section('outputs'),
      project: { description: SECTIONS.project, allOf: [reference('text')] },
      stacks: section('stacks', { additionalProperties: formsOf(stackKeys) }),
      checks: section('checks', { additionalProperties: formsOf(checkKeys) }),
      undo: { description: SECTIONS.undo, anyOf: [formsOf(undoSchema), { enum: [false, null] }] },
    },
    additionalProperties: false,
    definitions: {
      ...SCALARS,
      module: {
        ...objectOf(moduleOwnKeys),
        properties: { ...allowingKeys(MODULE_KEYS), ...propertiesOf(moduleOwnKeys) },
      },
      stack: {
        ...objectOf(stackReaderKeys),
        properties: { ...allowingKeys(STACK_KEYS), ...propertiesOf(stackReaderKeys) },
      },
      ...Object.fromEntries(drivers.map((driver) => [driver.name, providerOf(driver)])),
      ...Object.fromEntries(kinds.map((kind) => [kind.meta.name, kindOf(kind)])),
    },
  };
}
