import { dirname } from 'node:path';
import type { ASTNode } from '@marcbachmann/cel-js';
import { DiagnosticsError, ManifestError } from '../../model/diagnostic.ts';
import type { Place } from '../../model/source-location.ts';
import {
  asBoolean,
  flatten,
  hasUnknown,
  isList,
  isMap,
  Lazy,
  revealed,
  Secret,
  typeName,
  UNKNOWN,
  Unknown,
  type Value,
  type ValueMap,
} from '../../model/value.ts';
import { UserError } from '../../util/errors.ts';
import { mapValues } from '../../util/json.ts';
import { LimitError, weightOf, withinSize } from '../limits.ts';
import { comprehend } from './comprehensions.ts';
import { Call, type Caller, type LanguageFunction, toText, UNDECIDED } from './functions/definition.ts';
import { functionFor } from './functions/index.ts';
import { member, missingMember } from './members.ts';
import { operate, outOfRange } from './operators.ts';
import type { Runtime } from './runtime.ts';
import { type Binding, bindingOf, childrenOf, isDecimal, isMacro, isOptional } from './syntax.ts';
import { type Expression, placeIn, type TemplatePart } from './template.ts';
import { unknownName } from './unknown-name.ts';

/** The names that an expression can use. */
export interface Names {
  readonly runtime: Runtime;
  lookup(name: string): Value | undefined;
  /** Makes the current evaluation depend on every resource in `value`. */
  dependOn(value: Value): void;
}

export function withNames(outer: Names, bound: Readonly<Record<string, Value>>): Names {
  return { ...outer, lookup: (name) => (Object.hasOwn(bound, name) ? bound[name] : outer.lookup(name)) };
}

/** Renders a template file with the variables in `bound`, for the call at `place`. */
export type RenderFile = (
  parts: readonly TemplatePart[],
  names: Names,
  bound: ValueMap | Unknown,
  place: Place,
) => Value;

/** The operations that can build a large value, whose size is therefore checked. */
const BUILDERS = new Set(['list', 'map', 'call', 'rcall']);

/**
 * Evaluates one expression. The CEL library only parses, because its evaluator supports neither unknowns nor secrets.
 */
export class Interpreter {
  /** Whether the node being evaluated has read a secret's content. */
  private usedSecret = false;
  /** Whether a node failed after reading a secret. The result of `try` or `can` then depends on that secret. */
  private failedOnSecret = false;

  constructor(
    private readonly expression: Expression,
    private readonly runtime: Runtime,
    private readonly renderFile: RenderFile,
  ) {}

  result(names: Names): Value {
    return this.runtime.metered(() => this.run(this.expression.ast, names));
  }

  asText(value: Value): Value {
    const opened = revealed(value);
    const text = opened instanceof Unknown ? UNKNOWN : this.withPlace(this.expression.ast, () => toText(opened));
    return value instanceof Secret ? new Secret(text) : text;
  }

  private spend(steps: number): void {
    this.runtime.spend(steps, this.expression.place);
  }

  /** Runs `work`, and attaches the place of `node` to any `UserError` that it throws. */
  private withPlace<T>(node: ASTNode, work: () => T): T {
    try {
      return work();
    } catch (error) {
      if (error instanceof RangeError)
        throw new LimitError(
          'this value is too deep or too long',
          this.expression.place,
          'Look for data that is nested without end.',
        );
      if (!(error instanceof UserError) || error instanceof ManifestError || error instanceof DiagnosticsError)
        throw error;
      throw new ManifestError(error.message, placeIn(this.expression, node), error.remedy);
    }
  }

  /** Unwraps a secret, which makes the current node's result a secret. Passing one on without opening it does not. */
  private open(value: Value): Value {
    if (!(value instanceof Secret)) return value;
    this.usedSecret = true;
    return value.reveal();
  }

  /** Like `open`, for every secret inside the value. Also evaluates lazy maps. */
  private openDeeply(value: Value): Value {
    this.spend(weightOf(value));
    return flatten(value, () => {
      this.usedSecret = true;
    });
  }

  private run(node: ASTNode, names: Names): Value {
    this.spend(1);
    const outer = this.usedSecret;
    this.usedSecret = false;
    try {
      const value = this.withPlace(node, () => {
        const result = this.evaluateNode(node, names);
        return BUILDERS.has(node.op) ? withinSize(result, this.expression.place) : result;
      });
      return this.usedSecret ? new Secret(value) : value;
    } catch (error) {
      this.failedOnSecret ||= this.usedSecret;
      throw error;
    } finally {
      this.usedSecret = outer;
    }
  }

  private evaluateNode(node: ASTNode, names: Names): Value {
    switch (node.op) {
      case 'value':
        return literal(node.args);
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
      case 'rcall': {
        const args = childrenOf(node);
        const definition = functionFor(node.args[0], args.length);
        const binding = bindingOf(node);
        if (binding) return this.bind(binding, names);
        return definition.call
          ? this.call(node.args[0], definition, args, names)
          : this.specialForm(node.args[0], args, names);
      }
      default:
        return this.operation(node, names).value;
    }
  }

  /** If one operand is a decimal, the arithmetic around it is decimal too, even if an intermediate result is whole. */
  private operation(node: ASTNode, names: Names): { value: Value; decimal: boolean } {
    const [left, right] = childrenOf(node).map((operand) => {
      if (['+', '-', '*', '/'].includes(operand.op))
        return this.withPlace(operand, () => this.operation(operand, names));
      const value = this.run(operand, names);
      const opened = revealed(value);
      const fractional =
        typeof opened === 'string' ? opened.includes('.') : typeof opened === 'number' && opened % 1 !== 0;
      return { value, decimal: fractional || isDecimal(operand) };
    });
    const decimal = left?.decimal === true || right?.decimal === true;
    return { value: this.binary(node.op, left?.value ?? null, right?.value ?? null, decimal), decimal };
  }

  /** Evaluates a condition. Returns undefined if it is unknown. */
  private test(node: ASTNode, names: Names): boolean | undefined {
    const value = this.open(this.run(node, names));
    if (value instanceof Unknown) return undefined;
    const holds = asBoolean(value);
    if (holds !== undefined) return holds;
    const message = `a condition must be a boolean, not ${typeName(value)}`;
    throw new ManifestError(message, placeIn(this.expression, node), 'Compare it, as in x != null or size(x) > 0.');
  }

  /** Returns an unknown that depends on every resource in `candidates`. */
  private undecided(candidates: Value, names: Names): Unknown {
    names.dependOn(candidates);
    return UNKNOWN;
  }

  /** Evaluates branches that may or may not run at apply, only to record what they depend on. */
  private explore(nodes: readonly ASTNode[], names: Names): Unknown {
    for (const node of nodes) {
      try {
        names.dependOn(this.open(this.run(node, names)));
      } catch (error) {
        if (!(error instanceof ManifestError)) throw error;
      }
    }
    return UNKNOWN;
  }

  private binary(operator: string, left: Value, right: Value, decimal: boolean): Value {
    // Comparing a secret with null tells only whether it is set, so the result is not a secret.
    const asksIfSet = (operator === '==' || operator === '!=') && (left === null || right === null);
    const [a, b] = asksIfSet ? [revealed(left), revealed(right)] : [this.open(left), this.open(right)];
    if (a instanceof Unknown || b instanceof Unknown) return UNKNOWN;
    if (operator === 'in' && b instanceof Lazy) return b.keys().includes(toText(a));
    const isShallow = operator === '+' || a === null || b === null || (operator === 'in' && isMap(b));
    if (operator === '+') this.spend(costOfCopying(a) + costOfCopying(b));
    if (isShallow) return withinSize(operate(operator, a, b, decimal), this.expression.place);
    const operands = [this.openDeeply(a), this.openDeeply(b)] as const;
    return hasUnknown(operands) ? UNKNOWN : operate(operator, ...operands, decimal);
  }

  /** Evaluates a chain of member accesses. Returns undefined if a member is missing and the access is optional. */
  private access(node: ASTNode, names: Names, allowMissing: boolean): Value | undefined {
    if (node.op !== '.' && node.op !== '.?' && node.op !== '[]' && node.op !== '[?]') return this.run(node, names);
    const [holderNode, keyNode] = node.args;
    const found = this.withPlace(holderNode, () => this.access(holderNode, names, allowMissing));
    if (found === undefined) return undefined;
    const holder = this.open(found);
    const key = typeof keyNode === 'string' ? keyNode : this.open(this.run(keyNode, names));
    if (holder instanceof Unknown || key instanceof Unknown) return this.undecided(holder, names);
    const value = member(holder, key);
    if (value !== undefined || allowMissing || isOptional(node)) return value;
    throw missingMember(holder, toText(key), this.usedSecret);
  }

  private bind(binding: Binding, names: Names): Value {
    const { method, variables, subject, bodies } = binding;
    const given = this.run(subject, names);
    if (method === 'bind') return this.run(bodies[0] as ASTNode, withNames(names, { [variables[0] ?? '']: given }));
    return comprehend(binding, given, {
      run: (node, bound) => this.run(node, withNames(names, bound)),
      test: (node, bound) => this.test(node, withNames(names, bound)),
      explore: (nodes, bound) => this.explore(nodes, withNames(names, bound)),
      undecided: (candidates) => this.undecided(candidates, names),
      open: (value) => this.open(value),
    });
  }

  /**
   * Calls a function that evaluates its own arguments: `try`, `can`, `has`, `hasValue`, `orValue` or `nonsensitive`.
   */
  private specialForm(name: string, nodes: readonly ASTNode[], names: Names): Value {
    if (isMacro(name))
      throw new UserError(`${name} needs a variable before its expression`, 'Write it as in list.map(x, x + 1).');
    const [first, ...others] = nodes as [ASTNode, ...ASTNode[]];
    if (name === 'nonsensitive') return flatten(this.run(first, names), () => {});
    if (name === 'try' || name === 'can') {
      let value: Value;
      try {
        value = this.run(first, names);
      } catch (error) {
        if (!(error instanceof ManifestError) || (name === 'try' && others.length === 0)) throw error;
        this.usedSecret ||= this.failedOnSecret;
        return name === 'try' && this.specialForm(name, others, names);
      }
      if (!hasUnknown(value)) return name === 'try' ? value : value instanceof Secret ? new Secret(true) : true;
      // An unknown value may still fail at apply, so the result also depends on the fallbacks.
      names.dependOn(this.open(value));
      return this.explore(others, names);
    }
    const found = this.access(first, names, name === 'has') ?? null;
    const value = revealed(found);
    if (value instanceof Unknown) return this.undecided([this.open(found), this.explore(others, names)], names);
    const [fallback] = others;
    if (!fallback) return value !== null;
    return value === null ? this.run(fallback, names) : found;
  }

  private call(name: string, definition: LanguageFunction, nodes: readonly ASTNode[], names: Names): Value {
    const args = nodes.map((node) => {
      const value = this.open(this.run(node, names));
      if (!definition.shallow) return this.openDeeply(value);
      return value;
    });
    const unknown = definition.shallow ? args.some((arg) => arg instanceof Unknown) : hasUnknown(args);
    if (unknown && !definition.eager) return this.undecided(args, names);
    try {
      const result = definition.call?.(new Call(name, definition, args, this.caller(names))) ?? null;
      this.spend(costOfCopying(result));
      return result;
    } catch (error) {
      if (error !== UNDECIDED) throw error;
      return this.undecided(args, names);
    }
  }

  private caller(names: Names): Caller {
    const { runtime } = this;
    const { place } = this.expression;
    return {
      directory: dirname(place.file.path),
      runtime,
      open: (value) => this.open(value),
      hasOpenedSecret: () => this.usedSecret,
      spend: (steps) => this.spend(steps),
      render: (parts, bound) =>
        this.renderFile(
          parts,
          names,
          this.usedSecret && !(bound instanceof Unknown) ? mapValues(bound, (value) => new Secret(value)) : bound,
          place,
        ),
    };
  }
}

function costOfCopying(value: Value): number {
  return isList(value) ? value.length : typeof value === 'string' ? weightOf(value) : 1;
}

function literal(value: unknown): Value {
  if (typeof value === 'bigint') {
    if (!Number.isSafeInteger(Number(value))) throw outOfRange();
    return Number(value);
  }
  if (value === null || typeof value === 'string' || typeof value === 'number' || typeof value === 'boolean')
    return value;
  throw new UserError('bytes and unsigned literals are not supported', 'Use text or a plain number.');
}
