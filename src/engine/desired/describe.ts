import { dirname } from 'node:path';
import type * as z from 'zod';
import { Resource } from '../../manifest/eval/evaluation.ts';
import { RESOURCE_KEYS } from '../../manifest/load/declarations.ts';
import { type DecodeOptions, decode } from '../../manifest/schema/decode.ts';
import { locate, type Node } from '../../manifest/yaml/node.ts';
import { type Diagnostics, ManifestError, type Problem } from '../../model/diagnostic.ts';
import { flatten, hasUnknown, isList, isMap, UNKNOWN, Unknown, type Value, type ValueMap } from '../../model/value.ts';
import type { Kind } from '../../sdk/index.ts';
import { mapValues, type Path } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import type { Providers } from '../providers/providers.ts';
import type { Desired } from './desired.ts';
import { type Lifecycle, lifecycleSchema, timeoutsSchema } from './lifecycle.ts';
import { lookupSchema } from './lookup.ts';
import type { ReferenceResolver } from './references.ts';
import { type ResourceValues, referenceFor, type Spec } from './resource-values.ts';

const DEFAULT_LIFECYCLE = lifecycleSchema.parse({});

export interface Describing {
  readonly providers: Providers;
  readonly references: ReferenceResolver;
  readonly diagnostics: Diagnostics;
  /** The resource exists, so `self` has a value. */
  readonly withSelf?: boolean;
  valuesOf(resource: Resource): ResourceValues;
}

function decodeNode(
  resource: Resource,
  schema: z.ZodType,
  node: Node,
  values: ValueMap,
  diagnostics: Diagnostics,
  options: Pick<DecodeOptions, 'what' | 'resolveReference' | 'neighbours'>,
) {
  const report = ({ path, message, remedy, inKey }: Problem) =>
    diagnostics.error(message, locate(node, path, inKey ? 'key' : 'value'), remedy, resource.address);
  const isBare = (path: Path, word: string) => {
    const { file, offset, length } = locate(node, path);
    return length === word.length && file.text.startsWith(word, offset);
  };
  const directory = dirname(resource.declaration.place.file.path);
  return decode(schema, values, {
    directory,
    root: resource.scope.evaluation.runtime.directory,
    report,
    isBare,
    ...options,
  });
}

function mapAt(resource: Resource, key: string, node: Node): ValueMap {
  const value = resource.evaluate(node);
  if (value === null || isMap(value)) return value ?? {};
  if (value instanceof Unknown && resource.scope.evaluation.inputs.lenient) return {};
  throw new ManifestError(`${key} must be a map that is known at plan`, node.place, 'Write it as "key: value" lines.');
}

/** Decodes `lifecycle` or `timeouts`. What is unknown or refused falls back on its default. */
function settings(resource: Resource, key: 'lifecycle' | 'timeouts', schema: z.ZodType, diagnostics: Diagnostics) {
  const node = resource.declaration.keys[key];
  if (!node) return {};
  // replace_on may hold resources, and is evaluated apart.
  const own: Node =
    node.type === 'map'
      ? { ...node, entries: new Map([...node.entries].filter(([name]) => name !== 'replace_on')) }
      : node;
  const values = mapAt(resource, key, own);
  if (hasUnknown(values) && !resource.scope.evaluation.inputs.lenient) {
    throw new ManifestError(`${key} must be known at plan`, node.place, 'Derive it from variables.');
  }
  const { value } = decodeNode(resource, schema, node, values, diagnostics, { what: key });
  return Object.fromEntries(Object.entries(value).filter(([, item]) => !hasUnknown(item)));
}

export function lifecycleOf(resource: Resource, diagnostics: Diagnostics): Lifecycle {
  return { ...DEFAULT_LIFECYCLE, ...settings(resource, 'lifecycle', lifecycleSchema, diagnostics) };
}

/** A resource, or its address written as plain text, stands for its incarnation, and a lookup for the id it finds. */
function triggersOf(resource: Resource, { valuesOf }: Describing, onSecret: () => void): Value | undefined {
  const lifecycle = resource.declaration.keys.lifecycle;
  const node = lifecycle?.type === 'map' ? lifecycle.entries.get('replace_on')?.value : undefined;
  if (!node) return undefined;
  const identify = (value: Value): Value => {
    if (isList(value)) return value.map(identify);
    if (isMap(value)) return mapValues(value, identify);
    if (!(value instanceof Resource)) return flatten(value, onSecret);
    resource.names.dependOn(value);
    const { incarnation = UNKNOWN, attributes } = valuesOf(value);
    return value.declaration.keys.lookup ? identify(attributes.id ?? UNKNOWN) : incarnation;
  };
  return (node.type === 'list' ? node.items : [node]).map((item) => {
    const value = resource.evaluate(item);
    return identify(item.type === 'literal' ? resource.scope.resourcesNamedBy(String(value), item) : value);
  });
}

/** Evaluates and checks one resource. A field with a mistake is reported and left unknown. */
export function describe(resource: Resource, kind: Kind, context: Describing): Desired {
  const { address, declaration } = resource;
  const { diagnostics } = context;
  const { tracker } = resource.scope.evaluation;
  const { lookup } = declaration.keys;
  const node: Node = lookup ?? { type: 'map', entries: declaration.fields, place: declaration.place };
  const placeOf = (path: Path, inKey = false) => locate(node, path, inKey ? 'key' : 'value');
  const attempt = <T>(work: () => T) => diagnostics.attempt(work, address);

  /** For each resource that is read, the first field that reads it. */
  const readBy = new Map<string, string>();
  const note = (field: string | number | undefined, addresses: Iterable<string>) => {
    for (const other of addresses) {
      tracker.read(other);
      if (field !== undefined && !readBy.has(other)) readBy.set(other, `reference in ${field}`);
    }
  };

  const resolveReference: DecodeOptions['resolveReference'] = (value, role, siblings, path) =>
    attempt(() => {
      const target = context.references.resolve(resource, value, role, siblings, () => placeOf(path));
      if (!target) return { $to: value instanceof Unknown ? value : String(value) };
      note(path[0], [target.address]);
      return referenceFor(context.valuesOf(target));
    }) ?? UNKNOWN;

  const { value: described, reads } = tracker.track(() => {
    const connection = context.providers.choose(resource);
    const evaluateField = (name: string): Value => {
      const field = () => ({ value: resource.field(name, context.withSelf ? resource : undefined) ?? null });
      const { value: result, reads: read } = tracker.track(() => attempt(field));
      note(name, read);
      return result ? result.value : UNKNOWN;
    };
    const fields = lookup
      ? mapAt(resource, 'lookup', lookup)
      : Object.fromEntries([...declaration.fields.keys()].map((name) => [name, evaluateField(name)]));
    const schema = lookup ? lookupSchema(kind) : kind.meta.schema;
    const { value: spec, sensitive } = decodeNode(resource, schema, node, fields, diagnostics, {
      what: kind.meta.name,
      neighbours: lookup ? [] : RESOURCE_KEYS,
      resolveReference,
    });
    return {
      connection,
      spec: lookup
        ? Object.fromEntries(Object.entries(spec).filter(([name]) => (fields[name] ?? null) !== null))
        : spec,
      sensitive,
      lifecycle: attempt(() => lifecycleOf(resource, diagnostics)) ?? DEFAULT_LIFECYCLE,
      timeouts: attempt(() => settings(resource, 'timeouts', timeoutsSchema, diagnostics)) ?? {},
      triggers: attempt(() => triggersOf(resource, context, () => sensitive.push('replace_on'))),
    };
  });

  for (const ignored of described.lifecycle.ignore_changes) {
    const field = ignored.replace(/[.[].*/s, '');
    if (Object.hasOwn(kind.meta.schema.shape, field) || !declaration.keys.lifecycle) continue;
    const place = locate(declaration.keys.lifecycle, ['ignore_changes']);
    diagnostics.error(
      `${kind.meta.name} has no field "${field}"`,
      place,
      suggest(field, Object.keys(kind.meta.schema.shape)),
      address,
    );
  }
  for (const [name, { key }] of lookup ? declaration.fields : []) {
    diagnostics.error(
      'a lookup manages nothing, so it takes no fields',
      key,
      `Move ${name} under lookup, or remove it.`,
      address,
    );
  }

  const dependencies = new Map<string, string>();
  for (const other of attempt(() => resource.declaredDependencies()) ?? [])
    dependencies.set(other.address, 'depends_on');
  for (const { keyReads } of resource.lineage()) for (const other of keyReads) dependencies.set(other, 'instance keys');
  for (const other of reads) dependencies.set(other, readBy.get(other) ?? 'reference');
  for (const other of [...dependencies.keys()]) {
    const instance = resource.scope.evaluation.instances.get(other);
    if (!(instance instanceof Resource) || !instance.declaration.keys.lookup) continue;
    // A lookup is no operation, so what it waits for becomes the dependencies of its users.
    for (const awaited of context.valuesOf(instance).awaits ?? [])
      if (!dependencies.has(awaited)) dependencies.set(awaited, `lookup ${other}`);
  }
  const referenceNamed = (target: string, name: string) =>
    tracker.track(() => resolveReference(name, { type: 'reference', kind: target }, {}, []) as Spec).value;
  return { address, kind, dependencies, placeOf, referenceNamed, ...described };
}
