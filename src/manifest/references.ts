import type { ASTNode } from '@marcbachmann/cel-js';
import { suggest } from '../support/suggest.ts';
import { type Block, type Module, SELF_FIELD } from './declarations.ts';
import type { Diagnostics } from './diagnostic.ts';
import { expressionsIn, type Node } from './node.ts';
import { bindingOf, childrenOf } from './syntax.ts';
import { type Expression, placeIn } from './template.ts';

const ALWAYS_IN_SCOPE = ['vars', 'locals', 'stack'];
const NEEDS = new Map([
  ['index', 'Add count to this resource.'],
  ['each', 'Add for_each to this resource.'],
  ['self', 'It can be used in provision only.'],
]);

export function unknownName(name: string, inScope: Iterable<string>): [message: string, remedy: string] {
  return [`"${name}" is not defined here`, NEEDS.get(name) ?? suggest(name, inScope)];
}

/**
 * Finds names that are not declared, also in branches and resources that today's variables leave out.
 * `declared` holds `section.name` for every entry, even those that failed to load.
 */
export function checkReferences(module: Module, declared: ReadonlySet<string>, diagnostics: Diagnostics): void {
  const namesIn = (section: string) =>
    [...declared].filter((name) => name.startsWith(`${section}.`)).map((name) => name.slice(section.length + 1));

  const visit = (node: ASTNode, bound: readonly string[], expression: Expression): void => {
    const binding = bindingOf(node);
    if (binding) {
      visit(binding.subject, bound, expression);
      for (const body of binding.bodies) visit(body, [...bound, binding.variable], expression);
    } else if (node.op === 'id') {
      const name = node.args;
      if (bound.includes(name) || ALWAYS_IN_SCOPE.includes(name) || declared.has(`resources.${name}`)) return;
      const [message, remedy] = unknownName(name, [...bound, ...ALWAYS_IN_SCOPE, ...namesIn('resources')]);
      diagnostics.error(message, placeIn(expression, node), remedy);
    } else if (node.op === '.' && node.args[0].op === 'id' && ['vars', 'locals'].includes(node.args[0].args)) {
      const [{ args: holder }, name] = node.args;
      const section = holder === 'vars' ? 'variables' : 'locals';
      if (bound.includes(holder) || declared.has(`${section}.${name}`)) return;
      diagnostics.error(`${holder} has no "${name}"`, placeIn(expression, node), suggest(name, namesIn(section)));
    } else for (const child of childrenOf(node)) visit(child, bound, expression);
  };

  const check = (node: Node | undefined, bound: readonly string[] = []) => {
    for (const expression of node ? expressionsIn(node) : []) visit(expression.ast, bound, expression);
  };

  const checkBlock = ({ keys, fields }: Block) => {
    const { count, for_each, ...others } = keys;
    const bound = count ? ['index'] : for_each ? ['each'] : [];
    check(count);
    check(for_each);
    for (const node of Object.values(others)) check(node, bound);
    for (const [name, { value }] of fields) check(value, name === SELF_FIELD ? [...bound, 'self'] : bound);
  };

  for (const variable of module.variables.values()) check(variable.default);
  for (const { value } of [...module.locals.values(), ...module.outputs.values()]) check(value);
  for (const block of [...module.providers.values(), ...module.resources.values()]) checkBlock(block);
}
