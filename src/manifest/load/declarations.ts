import type { Place } from '../../model/source-location.ts';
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
  /** Only the top-level module may have it. */
  undo?: Node;
  /** One of its files has a `resources` key, even an empty one. */
  readonly declaresResources: boolean;
}

/** Returns every resource declaration of a module and its nested modules, once each. */
export function allResources(module: Module, visited = new Set<Module>()): ResourceDeclaration[] {
  if (visited.has(module)) return [];
  visited.add(module);
  return [...module.resources.values()].flatMap((resource) =>
    resource.module ? allResources(resource.module, visited) : [resource],
  );
}
