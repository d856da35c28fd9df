import { isWithin, normaliseAddress } from '../../model/address.ts';
import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import { hasUnknown, isList, isMap, Lazy, Secret, UNKNOWN, Unknown, type Value } from '../../model/value.ts';
import { cached } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import { Budget } from '../expr/budget.ts';
import { evaluate } from '../expr/evaluate.ts';
import { type Names, withNames } from '../expr/interpreter.ts';
import { Runtime } from '../expr/runtime.ts';
import { LIMITS, tooManyInstances, withinSize } from '../limits.ts';
import {
  allResources,
  type Module,
  type ResourceDeclaration,
  SELF_FIELDS,
  STACK_KIND,
  type VariableDeclaration,
} from '../load/declarations.ts';
import type { GivenValue } from '../load/variable-sources.ts';
import type { ProjectFiles } from '../project-files.ts';
import type { Node } from '../yaml/node.ts';
import { fromCommand } from './from-command.ts';
import { outputsOfStack, type StackReads } from './other-stack.ts';
import type { Prefetched } from './prefetch.ts';
import { type Copy, repeat, withWantedItems } from './repetition.ts';
import { evaluateWithoutSelf } from './self.ts';
import { Tracker } from './tracker.ts';
import { Variables } from './variables.ts';

/** The attributes of resources, as expressions such as `web.ip` see them. The engine provides it. */
export interface AttributeSource {
  /** `self` may have more of them. */
  attributeNames(instance: Instance, isSelf?: boolean): readonly string[];
  attribute(resource: Resource, name: string): Value | undefined;
}

export interface Inputs {
  readonly manifest: Module;
  readonly variables: ReadonlyMap<string, GivenValue>;
  readonly stack: string;
  readonly files: ProjectFiles;
  /** What has been found wrong so far. Checking continues past errors, so that all are reported at once. */
  readonly diagnostics: Diagnostics;
  /**
   * Tolerate missing inputs, as `validate` does: a variable without a value is unknown, and instance keys may be too.
   */
  readonly lenient?: boolean;
  /** The outputs of commands and of other stacks. */
  readonly prefetched?: Prefetched;
  /** It is told what is read of other stacks. */
  readonly stackReads?: StackReads;
  /** Set for an apply. Its plan was within the limits on totals, and it must not be stopped halfway by them. */
  readonly planned?: boolean;
}

/** One instance of a resource or module declaration, after `count`, `for_each` and `when` are expanded. */
export abstract class Instance extends Lazy {
  constructor(
    readonly address: string,
    readonly declaration: ResourceDeclaration,
    readonly scope: Scope,
    /** The names that its expressions can use, including `index` or `each`. */
    readonly names: Names,
    /** The addresses of the resources that its `count`, `for_each` and `when` read. */
    readonly keyReads: ReadonlySet<string>,
    /** Set if its `when` is unknown, so that it may not exist at all. Only a lenient evaluation allows that. */
    readonly conditionUnknown = false,
  ) {
    super();
  }

  evaluate(node: Node): Value {
    return evaluate(node, this.names);
  }

  /** Evaluates one of a resource's fields. Returns undefined if the manifest omits it. */
  field(name: string, self?: Value): Value | undefined {
    const written = this.declaration.fields.get(name)?.value;
    const node = written && withWantedItems(written, this.names, this.scope.evaluation.inputs.lenient ?? false);
    if (!node) return undefined;
    return this.names.runtime.budget.field(this.address, name, node.place, () => {
      if (!SELF_FIELDS.includes(name)) return this.evaluate(node);
      if (self !== undefined) return evaluate(node, withNames(this.names, { self }));
      const { resources, tracker } = this.scope.evaluation;
      return evaluateWithoutSelf(node, resources.attributeNames(this, true), this.names, tracker);
    });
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

/**
 * An instance of a module. Its attributes are the module's outputs. It is not a node of the dependency graph: edges
 * join the resources inside it.
 */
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

/** An instance of `kind: stack`. Its outputs are read before the plan, so it is no node of the dependency graph. */
export class StackReader extends Instance {
  get label(): string {
    return `stack ${this.address}`;
  }

  keys(): readonly string[] {
    return ['outputs'];
  }

  get(key: string): Value | undefined {
    const { address, declaration, names, scope } = this;
    const { tracker, inputs } = scope.evaluation;
    if (key !== 'outputs') return undefined;
    return tracker.remember(`${address}.outputs`, declaration.place, () =>
      outputsOfStack(address, declaration, names, inputs),
    );
  }
}

/** The value of `vars` or `locals` in expressions. */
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
  /** The value of the declaration's name in expressions: an instance, or a list or map of them. */
  readonly value: Value;
}

/** The variables, locals, resources and outputs of one module instance. Each is evaluated on first use. */
export class Scope {
  readonly prefix: string;
  readonly names: Names;
  private readonly variables: Variables;

  constructor(
    readonly evaluation: Evaluation,
    readonly module: Module,
    readonly caller?: ModuleCall,
  ) {
    this.prefix = caller ? `${caller.address}.` : '';
    const { project } = evaluation.inputs.manifest;
    const builtIn = new Map<string, Value>([
      ['vars', new Section('vars', module.variables, (name) => this.variable(name))],
      ['locals', new Section('locals', module.locals, (name) => this.local(name))],
      ['stack', { name: evaluation.inputs.stack, ...(project !== undefined && { project }) }],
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
    this.variables = new Variables({
      prefix: this.prefix,
      names: this.names,
      tracker: evaluation.tracker,
      given: (name) => this.givenValue(name),
      calledAt: caller?.declaration.place,
      lenient: evaluation.inputs.lenient === true,
      diagnostics: evaluation.inputs.diagnostics,
    });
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
      this.names.runtime.budget.named(label, () =>
        withinSize(evaluate(declaration.value, this.names), declaration.place),
      ),
    );
  }

  variable(name: string): Value | undefined {
    const variable = this.module.variables.get(name);
    return variable && this.variables.get(variable);
  }

  private givenValue(name: string): GivenValue | undefined {
    const { variables, prefetched } = this.evaluation.inputs;
    if (!this.caller)
      return (
        variables.get(name) ??
        fromCommand(this.module.variables.get(name) as VariableDeclaration, this.names, prefetched)
      );
    const input = this.caller.declaration.fields.get(name)?.value;
    return input && { value: this.caller.evaluate(input), place: input.place };
  }

  expand(declaration: ResourceDeclaration): Expansion {
    const { tracker, inputs, instances: known } = this.evaluation;
    const base = this.prefix + declaration.name;
    return tracker.remember(`the instances of ${base}`, declaration.place, () => {
      const { value, reads } = tracker.track(() => repeat(declaration, base, this.names, inputs.lenient === true));
      const Type = declaration.module ? ModuleCall : declaration.kind === STACK_KIND ? StackReader : Resource;
      const instances = value.copies.map(({ address, names, conditionUnknown }) =>
        cached(
          known,
          address,
          () =>
            new Type(
              address,
              declaration,
              this,
              this.withLatestEach(names, declaration, address),
              reads,
              conditionUnknown,
            ),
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

  /**
   * An instance is created only once, but its `each.value` may become known later, so look `each` up again on each use.
   */
  private withLatestEach(names: Names, declaration: ResourceDeclaration, address: string): Names {
    if (!declaration.keys.for_each || !hasUnknown(names.lookup('each'))) return names;
    const latest = () => this.expand(declaration).copies.get(address)?.names ?? names;
    return { ...names, lookup: (name) => (name === 'each' ? latest() : names).lookup(name) };
  }

  /**
   * Returns the resources of this module and its nested modules, or only those of `kind`. `attempt` wraps each
   * expansion, and can skip a declaration that fails.
   */
  resources(kind?: string, attempt: <T>(work: () => T) => T | undefined = (work) => work()): Resource[] {
    return [...this.module.resources.values()].flatMap((declaration) => {
      const held = declaration.module ? allResources(declaration.module) : [declaration];
      if (declaration.kind === STACK_KIND) return [];
      if (kind && !held.some((resource) => resource.kind === kind)) return [];
      return (attempt(() => this.expand(declaration).instances) ?? []).flatMap((instance) =>
        instance instanceof ModuleCall ? instance.inner.resources(kind, attempt) : [instance as Resource],
      );
    });
  }

  /**
   * Resolves an item of `depends_on` or `replace_on`, which is either an address as text or the resources themselves.
   */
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

/** The evaluation of a manifest against one source of resource attributes. Plan and apply each have their own. */
export class Evaluation {
  readonly tracker = new Tracker();
  /** The instances expanded so far, by address. */
  readonly instances = new Map<string, Instance>();
  readonly runtime: Runtime;
  readonly root: Scope;

  constructor(
    readonly inputs: Inputs,
    readonly resources: AttributeSource,
  ) {
    this.runtime = new Runtime(
      inputs.files,
      inputs.manifest.directory,
      inputs.lenient === true,
      new Budget(!inputs.planned),
    );
    this.root = new Scope(this, inputs.manifest);
  }
}
