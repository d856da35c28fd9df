import { isWithin, normaliseAddress } from '../../model/address.ts';
import { ManifestError } from '../../model/diagnostic.ts';
import { hasUnknown, isList, isMap, Lazy, Secret, UNKNOWN, Unknown, type Value } from '../../model/value.ts';
import { cached } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import { evaluate } from '../expr/evaluate.ts';
import { type Names, withNames } from '../expr/interpreter.ts';
import { Runtime } from '../expr/runtime.ts';
import { LIMITS, tooManyInstances, withinSize } from '../limits.ts';
import {
  allResources,
  type Module,
  type ResourceDeclaration,
  SELF_FIELD,
  type VariableDeclaration,
} from '../load/declarations.ts';
import type { GivenValue } from '../load/variable-sources.ts';
import type { ProjectFiles } from '../project-files.ts';
import type { Node } from '../yaml/node.ts';
import { type Copy, repeat, withWantedItems } from './repetition.ts';
import { evaluateWithoutSelf } from './self.ts';
import { Tracker } from './tracker.ts';
import { acceptVariable, passesRules } from './variables.ts';

/** The attributes of resources, as expressions such as `web.ip` see them. The engine provides it. */
export interface ResourceScope {
  attributeNames(resource: Resource): readonly string[];
  attribute(resource: Resource, name: string): Value | undefined;
}

export interface Inputs {
  readonly manifest: Module;
  readonly variables: ReadonlyMap<string, GivenValue>;
  readonly stack: string;
  readonly files: ProjectFiles;
  /** Checking only: variables without a value are unknown, and so may instance keys be. */
  readonly lenient?: boolean;
}

/** One repetition of a resource or module declaration. */
export abstract class Instance extends Lazy {
  constructor(
    readonly address: string,
    readonly declaration: ResourceDeclaration,
    readonly scope: Scope,
    /** With `index` or `each` bound. */
    readonly names: Names,
    /** What its instance keys were computed from. */
    readonly keyReads: ReadonlySet<string>,
    /** Set if its `when` is unknown, so that it may not exist at all. Only a lenient evaluation allows that. */
    readonly conditionUnknown = false,
  ) {
    super();
  }

  evaluate(node: Node): Value {
    return evaluate(node, this.names);
  }

  /** The value written for a resource's field. */
  field(name: string, self?: Value): Value | undefined {
    const written = this.declaration.fields.get(name)?.value;
    const node = written && withWantedItems(written, this.names, this.scope.evaluation.inputs.lenient ?? false);
    if (!node || name !== SELF_FIELD) return node && this.evaluate(node);
    if (self === undefined) return evaluateWithoutSelf(node, this.names, this.scope.evaluation.tracker);
    return evaluate(node, withNames(this.names, { self }));
  }

  /** This instance, then the module calls that enclose it. */
  lineage(): Instance[] {
    return [this, ...(this.scope.caller?.lineage() ?? [])];
  }

  /** The resources that `depends_on` names, here and on enclosing modules. */
  declaredDependencies(): Resource[] {
    return this.lineage().flatMap((instance) => {
      const node = instance.declaration.keys.depends_on;
      const items = node?.type === 'list' ? node.items : node ? [node] : [];
      return items.flatMap((item) => instance.scope.resourcesNamedBy(instance.evaluate(item), item));
    });
  }
}

export class Resource extends Instance {
  get label(): string {
    return `${this.declaration.kind} ${this.address}`;
  }

  keys(): readonly string[] {
    return this.scope.evaluation.resources.attributeNames(this);
  }

  get(key: string): Value | undefined {
    const { tracker, resources } = this.scope.evaluation;
    tracker.read(this.address);
    return resources.attribute(this, key);
  }
}

/** Its attributes are the module's outputs. It is no node of the graph: edges join the resources inside. */
export class ModuleCall extends Instance {
  private opened?: Scope;

  get label(): string {
    return `module ${this.address}`;
  }

  get inner(): Scope {
    this.opened ??= new Scope(this.scope.evaluation, this.declaration.module as Module, this);
    return this.opened;
  }

  keys(): readonly string[] {
    return [...this.inner.module.outputs.keys()];
  }

  get(key: string): Value | undefined {
    return this.inner.output(key);
  }
}

class Section extends Lazy {
  constructor(
    readonly label: string,
    private readonly declared: ReadonlyMap<string, unknown>,
    readonly get: (key: string) => Value | undefined,
  ) {
    super();
  }

  keys(): readonly string[] {
    return [...this.declared.keys()];
  }
}

interface Expansion {
  readonly instances: readonly Instance[];
  /** By address. */
  readonly copies: ReadonlyMap<string, Copy>;
  /** What the declaration's key stands for in expressions. */
  readonly value: Value;
}

/** The names of one module instance. Everything is computed on first use. */
export class Scope {
  readonly prefix: string;
  readonly names: Names;
  /** Variables that have passed their rules, or are being checked. */
  private readonly checked = new Set<string>();

  constructor(
    readonly evaluation: Evaluation,
    readonly module: Module,
    readonly caller?: ModuleCall,
  ) {
    this.prefix = caller ? `${caller.address}.` : '';
    const builtIn = new Map<string, Value>([
      ['vars', new Section('vars', module.variables, (name) => this.variable(name))],
      ['locals', new Section('locals', module.locals, (name) => this.local(name))],
      ['stack', { name: evaluation.inputs.stack }],
    ]);
    this.names = {
      runtime: evaluation.runtime,
      lookup: (name) => {
        const declaration = module.resources.get(name);
        return declaration ? this.expand(declaration).value : builtIn.get(name);
      },
      dependOn: (value) => {
        for (const { address } of resourcesIn(value)) evaluation.tracker.read(address);
      },
    };
  }

  output(name: string): Value | undefined {
    return this.named('outputs', name);
  }

  local(name: string): Value | undefined {
    return this.named('locals', name);
  }

  private named(section: 'locals' | 'outputs', name: string): Value | undefined {
    const declaration = this.module[section].get(name);
    if (!declaration) return undefined;
    const label = `${this.prefix}${section}.${name}`;
    return this.evaluation.tracker.remember(label, declaration.place, () =>
      withinSize(evaluate(declaration.value, this.names), declaration.place),
    );
  }

  variable(name: string): Value | undefined {
    const variable = this.module.variables.get(name);
    if (!variable) return undefined;
    const { tracker } = this.evaluation;
    const accepted = tracker.remember(`${this.prefix}vars.${name}`, variable.place, () => {
      const given = this.givenValue(variable);
      return { ...given, value: withinSize(acceptVariable(variable, given), variable.place) };
    });
    // An optional variable that is left unset has nothing to check.
    if (variable.rules.length === 0 || accepted.value === null || this.checked.has(name)) return accepted.value;
    let passed = false;
    this.checked.add(name);
    try {
      passed = tracker.track(() => passesRules(variable, accepted, this.names)).value;
    } finally {
      if (!passed) this.checked.delete(name);
    }
    return accepted.value;
  }

  private givenValue(variable: VariableDeclaration): GivenValue {
    const { name, default: fallback } = variable;
    const input = this.caller?.declaration.fields.get(name)?.value;
    const given = this.caller
      ? input && { value: this.caller.evaluate(input), place: input.place }
      : this.evaluation.inputs.variables.get(name);
    // Null means "leave unset", so the default applies.
    if (given && (given.value !== null || !fallback)) return given;
    if (fallback) return { value: evaluate(fallback, this.names), place: fallback.place };
    if (this.evaluation.inputs.lenient && !this.caller) return { value: UNKNOWN };
    throw this.missingValue(variable);
  }

  private missingValue({ name, place, description }: VariableDeclaration): ManifestError {
    const message = `variable "${name}" has no value${description ? ` (${description})` : ''}`;
    if (!this.caller) return new ManifestError(message, place, `Pass --var ${name}=VALUE, or give it a default.`);
    return new ManifestError(message, this.caller.declaration.place, `Add ${name} to this module's inputs.`);
  }

  expand(declaration: ResourceDeclaration): Expansion {
    const { tracker, inputs, instances: known } = this.evaluation;
    const base = this.prefix + declaration.name;
    return tracker.remember(`the instances of ${base}`, declaration.place, () => {
      const { value, reads } = tracker.track(() => repeat(declaration, base, this.names, inputs.lenient === true));
      const Type = declaration.module ? ModuleCall : Resource;
      const instances = value.copies.map(({ address, names, conditionUnknown }) =>
        cached(
          known,
          address,
          () =>
            new Type(address, declaration, this, this.keptFresh(names, declaration, address), reads, conditionUnknown),
        ),
      );
      const copies = new Map(value.copies.map((copy) => [copy.address, copy]));
      if (known.size > LIMITS.instances) throw tooManyInstances(declaration.place);
      if (value.undecided) return { instances, copies, value: UNKNOWN };
      if (declaration.keys.count) return { instances, copies, value: instances };
      if (!declaration.keys.for_each) return { instances, copies, value: instances[0] ?? null };
      return {
        instances,
        copies,
        value: Object.fromEntries(instances.map((item, at) => [value.copies[at]?.key, item])),
      };
    });
  }

  /** An instance is made once, but its `each.value` may become known later. */
  private keptFresh(names: Names, declaration: ResourceDeclaration, address: string): Names {
    if (!declaration.keys.for_each || !hasUnknown(names.lookup('each'))) return names;
    const latest = () => this.expand(declaration).copies.get(address)?.names ?? names;
    return { ...names, lookup: (name) => (name === 'each' ? latest() : names).lookup(name) };
  }

  /** Every resource here and below, or those of one kind. `attempt` may drop a declaration that cannot expand. */
  resources(kind?: string, attempt: <T>(work: () => T) => T | undefined = (work) => work()): Resource[] {
    return [...this.module.resources.values()].flatMap((declaration) => {
      const held = declaration.module ? allResources(declaration.module) : [declaration];
      if (kind && !held.some((resource) => resource.kind === kind)) return [];
      return (attempt(() => this.expand(declaration).instances) ?? []).flatMap((instance) =>
        instance instanceof ModuleCall ? instance.inner.resources(kind, attempt) : [instance as Resource],
      );
    });
  }

  /** What an item of `depends_on` or `replace_on` stands for: an address as text, or resources themselves. */
  resourcesNamedBy(value: Value, { place }: Node): Resource[] {
    if (isList(value)) return value.flatMap((item) => this.resourcesNamedBy(item, { type: 'invalid', place }));
    const isOpen = value instanceof Unknown && this.evaluation.inputs.lenient && !value.origin;
    if (isOpen || value === null || value instanceof Instance || isMap(value)) return resourcesIn(value);
    if (typeof value !== 'string')
      throw new ManifestError(
        'expected a resource or its address',
        place,
        'Name the resource itself, not an attribute.',
      );
    const address = normaliseAddress(value);
    const name = address.replace(/[.[].*/s, '');
    const declaration = this.module.resources.get(name);
    if (!declaration)
      throw new ManifestError(`there is no resource "${name}"`, place, suggest(name, this.module.resources.keys()));
    const expansion = this.expand(declaration);
    const exact = this.evaluation.instances.get(this.prefix + address);
    if (exact) return resourcesIn(exact);
    const all = resourcesIn(expansion.instances);
    const found = all.filter((resource) => isWithin(resource.address, this.prefix + address));
    if (found.length > 0 || address === name || expansion.value instanceof Unknown) return found;
    const choices = all.map((resource) => resource.address.slice(this.prefix.length));
    throw new ManifestError(`there is no resource ${address}`, place, suggest(address, choices));
  }
}

function resourcesIn(value: Value): Resource[] {
  if (value instanceof Resource) return [value];
  if (value instanceof ModuleCall) return value.inner.resources();
  if (value instanceof Secret) return resourcesIn(value.reveal());
  return isList(value) || isMap(value) ? Object.values(value).flatMap(resourcesIn) : [];
}

/** A manifest brought to life against one view of the resources. Plan and apply each have their own. */
export class Evaluation {
  readonly tracker = new Tracker();
  /** Those expanded so far, by address. */
  readonly instances = new Map<string, Instance>();
  readonly runtime: Runtime;
  readonly root: Scope;

  constructor(
    readonly inputs: Inputs,
    readonly resources: ResourceScope,
  ) {
    this.runtime = new Runtime(inputs.files, inputs.manifest.directory, inputs.lenient === true);
    this.root = new Scope(this, inputs.manifest);
  }
}
