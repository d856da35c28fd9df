import type { Place } from '../../model/source-location.ts';
import { reachable } from '../../util/graph.ts';
import type { Entries, Node } from '../yaml/node.ts';

export const VARIABLE_TYPES = ['string', 'number', 'bool', 'list', 'map', 'any'] as const;

export interface VariableType {
  readonly name: (typeof VARIABLE_TYPES)[number];
  /** For `list(string)` and the like. */
  readonly item?: VariableType;
}

export interface ValidationRule {
  readonly condition: Node;
  readonly message?: Node;
}

/** Keys that belong to the language. All others are fields of the kind. */
export const RESOURCE_KEYS = [
  'kind',
  'count',
  'for_each',
  'when',
  'provider',
  'depends_on',
  'lookup',
  'import',
  'moved_from',
  'lifecycle',
  'timeouts',
] as const;
export type ResourceKey = (typeof RESOURCE_KEYS)[number];

/** The fields in which `self` is in scope. */
export const SELF_FIELDS: readonly string[] = ['wait_for', 'provision'];

interface Named {
  readonly name: string;
  /** Where the name is written. */
  readonly place: Place;
}

export interface VariableDeclaration extends Named {
  readonly type: VariableType;
  readonly description?: string;
  readonly sensitive: boolean;
  readonly default?: Node;
  readonly rules: readonly ValidationRule[];
  /** The command whose output it is, if it is given no value. */
  readonly from?: { readonly command: Node; readonly timeoutMs: number };
}

export interface StackDeclaration extends Named {
  readonly varFiles: readonly { readonly path: string; readonly place: Place }[];
}

export interface CheckDeclaration extends Named {
  /** Each is a kind, or `driver.*`. Without them it covers every kind. */
  readonly kinds?: readonly Named[];
  readonly when?: Node;
  readonly assert: Node;
  readonly message?: Node;
  readonly severity: 'error' | 'warning';
}

export interface ValueDeclaration extends Named {
  readonly value: Node;
}

/** What resources, modules and providers have in common: they can be repeated, and have fields. */
export interface Block extends Named {
  readonly keys: Readonly<Partial<Record<ResourceKey, Node>>>;
  readonly fields: Entries;
}

export interface ProviderDeclaration extends Block {
  readonly driver: string;
}

export interface ResourceDeclaration extends Block {
  readonly kind: string;
  /** Set for `kind: module`, whose `fields` are its inputs. */
  readonly module?: Module;
}

/** The manifests of one folder. */
export interface Module {
  readonly directory: string;
  readonly variables: Map<string, VariableDeclaration>;
  readonly locals: Map<string, ValueDeclaration>;
  readonly providers: Map<string, ProviderDeclaration>;
  readonly resources: Map<string, ResourceDeclaration>;
  readonly outputs: Map<string, ValueDeclaration>;
  readonly checks: Map<string, CheckDeclaration>;
  /** Only the top-level module may have these three. */
  readonly stacks: Map<string, StackDeclaration>;
  project?: string;
  undo?: Node;
  /** One of its files has a `resources` key, even an empty one. */
  readonly declaresResources: boolean;
}

export const MANIFEST_NAME = /^([^.].*\.)?vmctl\.ya?ml$/;

/** The kind that reads the outputs of another stack. Like a module, it is no resource. */
export const STACK_KIND = 'stack';

export function emptyModule(directory: string, declaresResources = false): Module {
  return {
    ...{ directory, declaresResources },
    ...{ variables: new Map(), locals: new Map(), providers: new Map(), resources: new Map() },
    ...{ outputs: new Map(), checks: new Map(), stacks: new Map() },
  };
}

/** A module and its nested modules, once each. */
export function allModules(module: Module): Module[] {
  return [...reachable([module], ({ resources }) => [...resources.values()].flatMap((one) => one.module ?? []))];
}

export function allChecks(module: Module): CheckDeclaration[] {
  return allModules(module).flatMap(({ checks }) => [...checks.values()]);
}

/** Returns every resource declaration of a module and its nested modules, once each. */
export function allResources(module: Module, visited = new Set<Module>()): ResourceDeclaration[] {
  if (visited.has(module)) return [];
  visited.add(module);
  return [...module.resources.values()].flatMap((resource) =>
    resource.module ? allResources(resource.module, visited) : resource.kind === STACK_KIND ? [] : [resource],
  );
}
