import type { ASTNode } from '@marcbachmann/cel-js';

/** The macros, each with the number of variables that its first arguments declare. */
const VARIABLE_COUNTS = new Map([
  ...['map', 'filter', 'all', 'exists', 'exists_one', 'sortBy', 'bind'].map((name) => [name, 1] as const),
  ...['transformList', 'transformMap'].map((name) => [name, 2] as const),
]);

export function isMacro(name: string): boolean {
  return VARIABLE_COUNTS.has(name);
}

/** The name and the arguments of a call, with the receiver of a method as the first. */
export function callOf(node: ASTNode): { name: string; args: readonly ASTNode[] } | undefined {
  return node.op === 'call' || node.op === 'rcall' ? { name: node.args[0], args: childrenOf(node) } : undefined;
}

export function childrenOf(node: ASTNode): readonly ASTNode[] {
  switch (node.op) {
    case 'value':
    case 'id':
      return [];
    case '.':
    case '.?':
      return [node.args[0]];
    case '!_':
    case '-_':
      return [node.args];
    case 'call':
      return node.args[1];
    case 'rcall':
      return [node.args[1], ...node.args[2]];
    case 'map':
      return node.args.flat();
    default:
      return node.args;
  }
}

export interface Binding {
  readonly method: string;
  readonly variables: readonly string[];
  /** Evaluated outside the binding. */
  readonly subject: ASTNode;
  /** Evaluated with the variable in scope. */
  readonly bodies: readonly ASTNode[];
}

/** Splits a macro call, such as `list.map(x, …)` or `cel.bind(x, value, …)`, into its parts. */
export function bindingOf(node: ASTNode): Binding | undefined {
  const call = callOf(node);
  const count = call && VARIABLE_COUNTS.get(call.name);
  if (!call || !count) return undefined;
  const [receiver, ...rest] = call.args;
  const variables = rest.splice(0, count).flatMap((variable) => (variable.op === 'id' ? [variable.args] : []));
  const subject = call.name === 'bind' ? rest.shift() : receiver;
  if (!subject || variables.length < count || rest.length === 0) return undefined;
  return { method: call.name, variables, subject, bodies: rest };
}

export function isOptional(node: ASTNode): boolean {
  return node.op === '.?' || node.op === '[?]' || ((node.op === '.' || node.op === '[]') && isOptional(node.args[0]));
}

/** Whether a number is written as a decimal, as `7.0` and `double(7)` are. */
export function isDecimal(node: ASTNode): boolean {
  if (node.op === 'value') return typeof node.args === 'number';
  return callOf(node)?.name === 'double' || (node.op === '-_' && isDecimal(node.args));
}
