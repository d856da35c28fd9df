import type * as z from 'zod';
import { Resource } from '../../manifest/eval/evaluation.ts';
import { Cycle, type Tracker } from '../../manifest/eval/tracker.ts';
import { RESOURCE_KEYS } from '../../manifest/load/declarations.ts';
import type { DecodeOptions } from '../../manifest/schema/decode.ts';
import { locate, type Node } from '../../manifest/yaml/node.ts';
import { firstName } from '../../model/address.ts';
import type { Diagnostics } from '../../model/diagnostic.ts';
import type { ReferenceRole } from '../../model/field-types.ts';
import { flatten, isList, isMap, UNKNOWN, Unknown, type Value, type ValueMap } from '../../model/value.ts';
import type { Kind } from '../../sdk/index.ts';
import { append, mapValues, type Path } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import type { Providers } from '../providers/providers.ts';
import { decodeNode, lifecycleOf, mapAt, timeoutsOf } from './decode-keys.ts';
import type { Desired } from './desired.ts';
import { ruleFor } from './diff.ts';
import type { Lifecycle } from './lifecycle.ts';
import { DEFAULT_LIFECYCLE } from './lifecycle.ts';
import { lookupSchema } from './lookup.ts';
import { checkNulls } from './nulls.ts';
import type { ReferenceResolver } from './references.ts';
import { type ResourceValues, referenceFor, type Spec } from './resource-values.ts';

export interface DescribeContext {
  readonly providers: Providers;
  readonly references: ReferenceResolver;
  readonly diagnostics: Diagnostics;
  /** The resource exists, so `self` has a value. */
  readonly withSelf?: boolean;
  /** A field to leave out. */
  readonly without?: string;
  valuesOf(resource: Resource): ResourceValues;
}

/**
 * Evaluates `replace_on`. A resource, or its address as plain text, evaluates to its incarnation. A lookup evaluates to
 * the id that it finds.
 */
function triggersOf(resource: Resource, { valuesOf }: DescribeContext, onSecret: () => void): Value | undefined {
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

/** Evaluates the declaration of one resource, and notes which other resources each field reads. */
class Describer {
  /** The map that holds the fields: the `lookup` key if there is one, or else the declaration. */
  private readonly node: Node;
  /** For each resource that was read, the reason for the dependency, which names the first field that read it. */
  private readonly reasons = new Map<string, string>();
  private readonly readsByField = new Map<string | number | undefined, string[]>();
  private readonly tracker: Tracker;

  constructor(
    private readonly resource: Resource,
    private readonly kind: Kind,
    private readonly context: DescribeContext,
  ) {
    const { keys, fields, place } = resource.declaration;
    this.node = keys.lookup ?? { type: 'map', entries: fields, place };
    this.tracker = resource.scope.evaluation.tracker;
  }

  describe(): Desired {
    const { resource, kind, tracker } = this;
    const { value: evaluated, reads } = tracker.track(() => this.evaluate());
    this.checkIgnoredFields(evaluated.lifecycle);
    this.checkLookupHasNoFields();
    return {
      address: resource.address,
      kind,
      dependencies: this.dependencies(reads),
      readBy: (field) => (this.readsByField.get(field) ?? []).flatMap((other) => [other, ...this.awaitedBy(other)]),
      placeOf: (path, inKey = false) => locate(this.node, path, inKey ? 'key' : 'value'),
      referenceNamed: (target, name) =>
        tracker.track(() => this.resolveReference(name, { type: 'reference', kind: target }, {}, []) as Spec).value,
      ...evaluated,
    };
  }

  private attempt<T>(work: () => T): T | undefined {
    return this.context.diagnostics.attempt(work, this.resource.address);
  }

  private evaluate() {
    const { resource, context } = this;
    const connection = context.providers.choose(resource);
    const { lookup } = resource.declaration.keys;
    const { value: spec, sensitive, publicPaths } = lookup ? this.decodeLookup(lookup) : this.decodeFields();
    return {
      connection,
      spec,
      sensitive,
      publicPaths,
      lifecycle: this.attempt(() => lifecycleOf(resource, context.diagnostics)) ?? DEFAULT_LIFECYCLE,
      timeouts: this.attempt(() => timeoutsOf(resource, context.diagnostics)) ?? {},
      triggers: this.attempt(() => triggersOf(resource, context, () => sensitive.push('replace_on'))),
    };
  }

  private decodeFields() {
    const names = [...this.resource.declaration.fields.keys()].filter((name) => name !== this.context.without);
    const fields = Object.fromEntries(names.map((name) => [name, this.evaluateField(name)]));
    return this.decode(this.kind.meta.schema, fields, RESOURCE_KEYS);
  }

  /** A lookup matches only on the fields that were written, so the schema's defaults are dropped. */
  private decodeLookup(lookup: Node) {
    const fields = mapAt(this.resource, 'lookup', lookup);
    const { value, ...secrecy } = this.decode(lookupSchema(this.kind), fields, []);
    const written = Object.entries(value).filter(([name]) => (fields[name] ?? null) !== null);
    return { value: Object.fromEntries(written), ...secrecy };
  }

  private decode(schema: z.ZodType, fields: ValueMap, neighbours: DecodeOptions['neighbours']) {
    return decodeNode(this.resource, schema, this.node, fields, this.context.diagnostics, {
      what: this.kind.meta.name,
      neighbours,
      resolveReference: (...args) => this.resolveReference(...args),
    });
  }

  private evaluateField(name: string): Value {
    const { resource, context } = this;
    const field = () => ({ value: resource.field(name, context.withSelf ? resource : undefined) ?? null });
    const { value: result, reads } = this.tracker.track(() => this.attempt(field));
    this.noteReads(name, reads);
    if (result) checkNulls(resource, name, result.value, ruleFor(this.kind, name), context.diagnostics);
    return result ? result.value : UNKNOWN;
  }

  private resolveReference(value: Value, role: ReferenceRole, siblings: ValueMap, path: Path): Spec | Unknown {
    const { resource, context } = this;
    const resolve = () => {
      const target = context.references.resolve(resource, value, role, siblings, () => locate(this.node, path));
      const plain = { $to: value instanceof Unknown ? value : String(value) };
      if (!target) return plain;
      try {
        const reference = referenceFor(context.valuesOf(target));
        this.noteReads(path[0], [target.address]);
        return reference;
      } catch (error) {
        // An object that is named by its id exists already, so two that refer to each other need no order.
        const closesCycle = error instanceof Cycle && error.path.includes(resource.address);
        if (closesCycle && context.references.isIdOf(target, value)) return plain;
        throw error;
      }
    };
    return this.attempt(resolve) ?? UNKNOWN;
  }

  private noteReads(field: string | number | undefined, addresses: Iterable<string>): void {
    for (const address of addresses) {
      this.tracker.read(address);
      append(this.readsByField, field, address);
      if (field !== undefined && !this.reasons.has(address)) this.reasons.set(address, `reference in ${field}`);
    }
  }

  private checkIgnoredFields({ ignore_changes }: Lifecycle): void {
    const { address, declaration } = this.resource;
    const { name, schema } = this.kind.meta;
    for (const field of ignore_changes.map(firstName)) {
      if (Object.hasOwn(schema.shape, field) || !declaration.keys.lifecycle) continue;
      const place = locate(declaration.keys.lifecycle, ['ignore_changes']);
      const remedy = suggest(field, Object.keys(schema.shape));
      this.context.diagnostics.error(`${name} has no field "${field}"`, place, remedy, address);
    }
  }

  private checkLookupHasNoFields(): void {
    const { address, declaration } = this.resource;
    if (!declaration.keys.lookup) return;
    for (const [name, { key }] of declaration.fields) {
      const remedy = `Move ${name} under lookup, or remove it.`;
      this.context.diagnostics.error('a lookup manages nothing, so it takes no fields', key, remedy, address);
    }
  }

  /** A lookup has no operation to wait for, so its users depend on whatever it waits for. */
  private awaitedBy(address: string): readonly string[] {
    const instance = this.resource.scope.evaluation.instances.get(address);
    const isLookup = instance instanceof Resource && instance.declaration.keys.lookup;
    return (isLookup && this.context.valuesOf(instance).awaits) || [];
  }

  private dependencies(reads: Iterable<string>): Map<string, string> {
    const { resource } = this;
    const dependencies = new Map<string, string>();
    for (const other of this.attempt(() => resource.declaredDependencies()) ?? [])
      dependencies.set(other.address, 'depends_on');
    for (const { keyReads } of resource.lineage())
      for (const other of keyReads) dependencies.set(other, 'instance keys');
    for (const other of reads) dependencies.set(other, this.reasons.get(other) ?? 'reference');
    for (const other of [...dependencies.keys()])
      for (const awaited of this.awaitedBy(other))
        if (!dependencies.has(awaited)) dependencies.set(awaited, `lookup ${other}`);
    return dependencies;
  }
}

/** Evaluates and checks one resource. A field with an error is reported, and its value is unknown. */
export function describe(resource: Resource, kind: Kind, context: DescribeContext): Desired {
  return new Describer(resource, kind, context).describe();
}
