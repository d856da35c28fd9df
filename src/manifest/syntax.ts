import type { ASTNode } from '@marcbachmann/cel-js';

/** Methods whose first argument names a variable for the others. */
export const COMPREHENSIONS = new Set(['map', 'filter', 'all', 'exists', 'exists_one']);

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
  readonly variable: string;
  /** Evaluated outside the binding. */
  readonly subject: ASTNode;
  /** Evaluated with the variable in scope. */
  readonly bodies: readonly ASTNode[];
}

/** The parts of `list.map(x, …)` or `cel.bind(x, value, …)`. */
export function bindingOf(node: ASTNode): Binding | undefined {
  if (node.op !== 'rcall') return undefined;
  const [name, receiver, [variable, ...rest]] = node.args;
  if (variable?.op !== 'id') return undefined;
  if (COMPREHENSIONS.has(name)) return { variable: variable.args, subject: receiver, bodies: rest };
  const [subject, ...bodies] = rest;
  const isBind = name === 'bind' && receiver.op === 'id' && receiver.args === 'cel';
  return isBind && subject ? { variable: variable.args, subject, bodies } : undefined;
}

/** Whether arithmetic is decimal even on whole numbers, as in `7.0 / 2`. */
export function isDecimal(node: ASTNode): boolean {
  if (node.op === 'value') return typeof node.args === 'number';
  if (node.op === 'call') return node.args[0] === 'double';
  return ['+', '-', '*', '/', '-_'].includes(node.op) && childrenOf(node).some(isDecimal);
}
