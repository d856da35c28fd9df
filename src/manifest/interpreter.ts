import { dirname } from 'node:path';
import type { ASTNode } from '@marcbachmann/cel-js';
import { UserError } from '../support/errors.ts';
import { own } from '../support/json.ts';
import { suggest } from '../support/suggest.ts';
import { ManifestError } from './diagnostic.ts';
import { FUNCTIONS, toText } from './functions.ts';
import type { Node } from './node.ts';
import { operate } from './operators.ts';
import { unknownName } from './references.ts';
import type { ProjectFiles } from './source.ts';
import { type Binding, bindingOf, isDecimal } from './syntax.ts';
import { type Expression, placeIn } from './template.ts';
import {
  entriesOf,
  flatten,
  hasUnknown,
  isList,
  isMap,
  Lazy,
  Secret,
  typeName,
  UNKNOWN,
  Unknown,
  type Value,
} from './value.ts';

export interface Names {
  readonly files: ProjectFiles;
  lookup(name: string): Value | undefined;
  /** Makes the current evaluation depend on every resource in `value`. */
  dependOn(value: Value): void;
}

export function withNames(outer: Names, bound: Readonly<Record<string, Value>>): Names {
  return { ...outer, lookup: (name) => (Object.hasOwn(bound, name) ? bound[name] : outer.lookup(name)) };
}

/** Runs one expression. The CEL library only parses, since its evaluator knows neither unknowns nor secrets. */
class Interpreter {
  private usedSecret = false;

  constructor(private readonly expression: Expression) {}

  result(names: Names, asText: boolean): Value {
    const { ast } = this.expression;
    let value = this.run(ast, names);
    if (asText) {
      const opened = this.open(value);
      value = opened instanceof Unknown ? UNKNOWN : this.at(ast, () => toText(opened));
    }
    return this.usedSecret ? new Secret(value) : value;
  }

  private at<T>(node: ASTNode, work: () => T): T {
    try {
      return work();
    } catch (error) {
      if (!(error instanceof UserError) || error instanceof ManifestError) throw error;
      throw new ManifestError(error.message, placeIn(this.expression, node), error.remedy);
    }
  }

  /** Looking into a secret makes the whole result one. Merely passing it on does not. */
  private open(value: Value): Value {
    if (!(value instanceof Secret)) return value;
    this.usedSecret = true;
    return value.reveal();
  }

  private plain(value: Value): Value {
    return flatten(value, () => {
      this.usedSecret = true;
    });
  }

  private run(node: ASTNode, names: Names): Value {
    return this.at(node, () => this.step(node, names));
  }

  private step(node: ASTNode, names: Names): Value {
    switch (node.op) {
      case 'value':
        return typeof node.args === 'bigint' ? Number(node.args) : literal(node.args);
      case 'id': {
        const value = names.lookup(node.args);
        if (value === undefined) throw new UserError(...unknownName(node.args, []));
        return value;
      }
      case '.':
      case '.?':
      case '[]':
      case '[?]':
        return this.access(node, names, false) ?? null;
      case 'list':
        return node.args.map((item) => this.run(item, names));
      case 'map': {
        const pairs = node.args.map(([key, item]) => [this.open(this.run(key, names)), this.run(item, names)] as const);
        if (pairs.some(([key]) => key instanceof Unknown)) return this.undecided(pairs, names);
        return Object.fromEntries(pairs.map(([key, item]) => [toText(key), item]));
      }
      case '?:': {
        const [condition, ...branches] = node.args;
        const holds = this.test(condition, names);
        if (holds !== undefined) return this.run(branches[holds ? 0 : 1], names);
        return this.explore(branches, names);
      }
      case '&&':
      case '||': {
        const decisive = node.op === '||';
        const left = this.test(node.args[0], names);
        if (left === decisive) return decisive;
        if (left === undefined) return this.explore([node.args[1]], names);
        return this.test(node.args[1], names) ?? UNKNOWN;
      }
      case '!_': {
        const holds = this.test(node.args, names);
        return holds === undefined ? UNKNOWN : !holds;
      }
      case '-_':
        return this.binary('-', 0, this.run(node.args, names), false);
      case 'call':
        return this.call(node.args[0], node.args[1], names);
      case 'rcall': {
        const binding = bindingOf(node);
        if (binding) return this.bind(node.args[0], binding, names);
        return this.call(node.args[0], [node.args[1], ...node.args[2]], names);
      }
      default:
        return this.binary(node.op, this.run(node.args[0], names), this.run(node.args[1], names), isDecimal(node));
    }
  }

  /** Undefined while the condition is unknown. */
  private test(node: ASTNode, names: Names): boolean | undefined {
    const value = this.open(this.run(node, names));
    if (value instanceof Unknown) return undefined;
    if (typeof value === 'boolean') return value;
    const message = `a condition must be a boolean, not ${typeName(value)}`;
    throw new ManifestError(message, placeIn(this.expression, node), 'Compare it, as in x != null or size(x) > 0.');
  }

  private undecided(candidates: Value, names: Names): Unknown {
    names.dependOn(candidates);
    return UNKNOWN;
  }

  /** Visits code that may or may not run at apply, to learn what it would depend on. */
  private explore(nodes: readonly ASTNode[], names: Names): Unknown {
    for (const node of nodes) {
      try {
        names.dependOn(this.run(node, names));
      } catch (error) {
        if (!(error instanceof ManifestError)) throw error;
      }
    }
    return UNKNOWN;
  }

  private binary(operator: string, left: Value, right: Value, decimal: boolean): Value {
    const [a, b] = [this.open(left), this.open(right)];
    if (a instanceof Unknown || b instanceof Unknown) return UNKNOWN;
    if (operator === 'in' && b instanceof Lazy) return b.keys().includes(toText(a));
    const outerSuffices = operator === '+' || a === null || b === null || (operator === 'in' && isMap(b));
    if (outerSuffices) return operate(operator, a, b, decimal);
    const operands = [this.plain(a), this.plain(b)] as const;
    return hasUnknown(operands) ? UNKNOWN : operate(operator, ...operands, decimal);
  }

  /** Undefined when an optional step of the chain finds nothing. */
  private access(node: ASTNode, names: Names, lenient: boolean): Value | undefined {
    if (node.op !== '.' && node.op !== '.?' && node.op !== '[]' && node.op !== '[?]') return this.run(node, names);
    const [holderNode, keyNode] = node.args;
    const found = this.at(holderNode, () => this.access(holderNode, names, lenient));
    if (found === undefined) return undefined;
    const holder = this.open(found);
    const key = typeof keyNode === 'string' ? keyNode : this.open(this.run(keyNode, names));
    if (holder instanceof Unknown || key instanceof Unknown) return this.undecided(holder, names);
    const value = member(holder, key);
    if (value !== undefined || lenient || isOptional(node)) return value;
    throw missing(holder, this.usedSecret ? '(sensitive)' : toText(key));
  }

  private bind(method: string, { variable, subject, bodies }: Binding, names: Names): Value {
    const given = this.run(subject, names);
    const inner = (value: Value) => withNames(names, { [variable]: value });
    const [first, second] = bodies;
    if (!first) throw new UserError(`${method} needs an expression after its variable`, `Write ${method}(x, …).`);
    if (method === 'bind') return this.run(first, inner(given));
    const collection = this.open(given);
    if (collection instanceof Unknown) return this.explore(bodies, inner(UNKNOWN));
    const items = isList(collection) ? collection : keysOf(collection);
    if (!items) throw new UserError(`cannot use ${method} on ${typeName(collection)}`, 'Give it a list or a map.');
    if (method === 'map' && !second) return items.map((item) => this.run(first, inner(item)));

    const verdicts = items.map((item) => this.test(first, inner(item)));
    if (method === 'all' && verdicts.includes(false)) return false;
    if (method === 'exists' && verdicts.includes(true)) return true;
    if (verdicts.includes(undefined)) {
      for (const item of items) this.explore(bodies, inner(item));
      return this.undecided(items, names);
    }
    const kept = items.filter((_, at) => verdicts[at]);
    if (method === 'filter') return kept;
    if (second) return kept.map((item) => this.run(second, inner(item)));
    return method === 'exists_one' ? kept.length === 1 : method === 'all';
  }

  private call(name: string, nodes: readonly ASTNode[], names: Names): Value {
    const [first, second] = nodes;
    if (first && (name === 'has' || name === 'hasValue' || name === 'orValue')) {
      const found = this.access(first, names, name === 'has') ?? null;
      const value = found instanceof Secret ? found.reveal() : found;
      if (value instanceof Unknown) return this.explore(nodes.slice(1), names);
      if (name !== 'orValue') return value !== null;
      return value === null && second ? this.run(second, names) : found;
    }
    const definition = own(FUNCTIONS, name);
    if (!definition) throw new UserError(`there is no function "${name}"`, suggest(name, Object.keys(FUNCTIONS)));
    const [least, most] = definition.arity;
    if (nodes.length < least || nodes.length > most) {
      const wanted = least === most ? least : nodes.length < least ? `at least ${least}` : `at most ${most}`;
      throw new UserError(`${name} takes ${wanted} argument(s), not ${nodes.length}`, 'See docs/language.md.');
    }
    const args = nodes.map((node) => {
      const value = this.open(this.run(node, names));
      if (!definition.shallow) return this.plain(value);
      return value instanceof Lazy ? entriesOf(value) : value;
    });
    const unknown = definition.shallow ? args.some((arg) => arg instanceof Unknown) : hasUnknown(args);
    if (unknown) return this.undecided(args, names);
    return definition.call(args, { directory: dirname(this.expression.place.file.path), files: names.files });
  }
}

function literal(value: unknown): Value {
  if (value === null || typeof value === 'string' || typeof value === 'number' || typeof value === 'boolean')
    return value;
  throw new UserError('bytes and unsigned literals are not supported', 'Use text or a plain number.');
}

function isOptional(node: ASTNode): boolean {
  return node.op === '.?' || node.op === '[?]' || ((node.op === '.' || node.op === '[]') && isOptional(node.args[0]));
}

function keysOf(value: Value): readonly string[] | undefined {
  if (value instanceof Lazy) return value.keys();
  return isMap(value) ? Object.keys(value) : undefined;
}

function member(holder: Value, key: Value): Value | undefined {
  if (isList(holder)) return typeof key === 'number' ? holder[key] : undefined;
  if (holder instanceof Lazy) return holder.get(toText(key));
  return isMap(holder) ? own(holder, toText(key)) : undefined;
}

function missing(holder: Value, key: string): UserError {
  if (isList(holder)) {
    const remedy = /^-?\d+$/.test(key) ? 'Items count from 0.' : `Pick an item with [0], or write .map(x, x.${key}).`;
    return new UserError(`this list of ${holder.length} has no "${key}"`, remedy);
  }
  const keys = keysOf(holder);
  return new UserError(
    `${typeName(holder)} has no "${key}"`,
    keys ? suggest(key, keys) : `Write .?${key} to get null.`,
  );
}

export function evaluate(node: Node, names: Names): Value {
  switch (node.type) {
    case 'literal':
      return node.value;
    case 'invalid':
      return UNKNOWN;
    case 'list':
      return node.items.map((item) => evaluate(item, names));
    case 'map':
      return Object.fromEntries([...node.entries].map(([key, { value }]) => [key, evaluate(value, names)]));
    case 'template': {
      const [only] = node.parts;
      if (node.parts.length === 1 && typeof only === 'object') return new Interpreter(only).result(names, false);
      const pieces = node.parts.map((part) =>
        typeof part === 'string' ? part : new Interpreter(part).result(names, true),
      );
      const text = pieces.map((piece) => (piece instanceof Secret ? piece.reveal() : piece)).join('');
      const joined = hasUnknown(pieces) ? UNKNOWN : text;
      return pieces.some((piece) => piece instanceof Secret) ? new Secret(joined) : joined;
    }
  }
}
