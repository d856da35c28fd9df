import type { ASTNode } from '@marcbachmann/cel-js';
import type { Diagnostics } from '../../model/diagnostic.ts';
import { UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import { functionFor } from '../expr/functions/index.ts';
import { bindingOf, callOf, childrenOf } from '../expr/syntax.ts';
import { type Expression, placeIn } from '../expr/template.ts';
import { unknownName } from '../expr/unknown-name.ts';
import { type Node, scalarsIn } from '../yaml/node.ts';
import { type Block, type Module, SELF_FIELDS } from './declarations.ts';
import { findForeignReference } from './foreign-syntax.ts';

const ALWAYS_IN_SCOPE = ['vars', 'locals', 'stack'];
const SECTIONS = new Map([
  ['vars', 'variables'],
  ['locals', 'locals'],
]);
/** Allows any name. Used for `provider`, which can name providers: a module does not know those of its caller. */
const ANY_NAME = '*';
/** Each suggestion takes time in proportion to the project's size, so their number is limited. */
const MAX_SUGGESTIONS = 200;

/**
 * Finds names that are not declared, also in branches and resources that today's variables leave out.
 * `declared` holds `section.name` for every entry, even those that failed to load.
 */
export function checkReferences(module: Module, declared: ReadonlySet<string>, diagnostics: Diagnostics): void {
  let suggestions = 0;
  const namesIn = (section: string) =>
    (suggestions++ < MAX_SUGGESTIONS ? [...declared] : [])
      .filter((name) => name.startsWith(`${section}.`))
      .map((name) => name.slice(section.length + 1));

  const checkCall = (node: ASTNode, expression: Expression) => {
    const call = callOf(node);
    try {
      if (call) functionFor(call.name, call.args.length);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      diagnostics.error(error.message, placeIn(expression, node), error.remedy);
    }
  };

  /** `inRule` is set inside a validation rule, which can use only variables. */
  const visit = (node: ASTNode, bound: readonly string[], expression: Expression, inRule: boolean): void => {
    checkCall(node, expression);
    const binding = bindingOf(node);
    const place = placeIn(expression, node);
    const holder = node.op === '.' && node.args[0].op === 'id' ? node.args[0].args : '';
    if (binding) {
      visit(binding.subject, bound, expression, inRule);
      for (const body of binding.bodies) visit(body, [...bound, ...binding.variables], expression, inRule);
    } else if (node.op === 'id') {
      const name = node.args;
      if (bound.includes(name) || bound.includes(ANY_NAME) || name === 'vars' || name === 'stack') return;
      if (name !== 'locals' && !declared.has(`resources.${name}`)) {
        const [message, remedy] = unknownName(name, [...bound, ...ALWAYS_IN_SCOPE, ...namesIn('resources')]);
        const section = [...SECTIONS].find(([, key]) => declared.has(`${key}.${name}`))?.[0];
        diagnostics.error(message, place, section ? `Did you mean "${section}.${name}"?` : remedy);
      } else if (inRule) diagnostics.error('a validation rule can use variables only', place, 'Write the value out.');
    } else if (node.op === '.' && SECTIONS.has(holder) && !(inRule && holder === 'locals')) {
      const [section = '', name] = [SECTIONS.get(holder), node.args[1]];
      if (bound.includes(holder) || declared.has(`${section}.${name}`)) return;
      const names = namesIn(section);
      const hyphenated = names.find((other) => other.startsWith(`${name}-`));
      const remedy = hyphenated ? `A hyphen subtracts. Write ${holder}["${hyphenated}"].` : suggest(name, names);
      diagnostics.error(`${holder} has no "${name}"`, place, remedy);
    } else for (const child of childrenOf(node)) visit(child, bound, expression, inRule);
  };

  const check = (node: Node | undefined, bound: readonly string[] = [], inRule = false) => {
    for (const scalar of node ? scalarsIn(node) : []) {
      for (const part of scalar.type === 'template' ? scalar.parts : [String(scalar.value)]) {
        if (typeof part !== 'string') visit(part.ast, bound, part, inRule);
        const foreign = typeof part === 'string' && findForeignReference(part, scalar.place, declared);
        if (foreign) diagnostics.add(foreign);
      }
    }
  };

  const checkBlock = ({ keys, fields }: Block) => {
    const { count, for_each, provider, ...others } = keys;
    const bound = count ? ['index'] : for_each ? ['each'] : [];
    check(count);
    check(for_each);
    check(provider, [...bound, ANY_NAME]);
    for (const node of Object.values(others)) check(node, bound);
    for (const [name, { value }] of fields) check(value, SELF_FIELDS.includes(name) ? [...bound, 'self'] : bound);
  };

  for (const variable of module.variables.values()) {
    check(variable.default);
    check(variable.from?.command);
    for (const rule of variable.rules) for (const node of [rule.condition, rule.message]) check(node, [], true);
  }
  for (const { value } of [...module.locals.values(), ...module.outputs.values()]) check(value);
  check(module.undo);
  for (const { when, assert, message } of module.checks.values())
    for (const node of [when, assert, message]) check(node, ['self', 'change']);
  for (const block of [...module.providers.values(), ...module.resources.values()]) checkBlock(block);
}

/** Whether an expression in these nodes uses the name. */
export function mentions(nodes: readonly (Node | undefined)[], name: string): boolean {
  const uses = (node: ASTNode): boolean => (node.op === 'id' ? node.args === name : childrenOf(node).some(uses));
  const scalars = nodes.flatMap((node) => (node ? [...scalarsIn(node)] : []));
  return scalars.some(
    (one) => one.type === 'template' && one.parts.some((part) => typeof part !== 'string' && uses(part.ast)),
  );
}
