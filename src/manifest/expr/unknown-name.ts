import { suggest } from '../../util/suggest.ts';

/** Remedies for names that exist only in some places, or that come from other tools. */
const REMEDIES = new Map([
  ['index', 'Add count to this resource.'],
  ['each', 'Add for_each to this resource.'],
  ['self', 'It can be used in wait_for and provision only.'],
  ['var', 'Did you mean "vars"?'],
  ['variables', 'Did you mean "vars"?'],
  ['local', 'Did you mean "locals"?'],
  ['count', 'Did you mean "index"?'],
  ['resources', 'Write the key of the resource alone, as in web.ip.'],
  ['module', 'Write the key of the module alone, as in cluster.output.'],
]);

export function unknownName(name: string, inScope: Iterable<string>): [message: string, remedy: string] {
  const remedy = REMEDIES.get(name) ?? suggest(name, inScope).replace(/^There are none.*/, 'Check its spelling.');
  return [`"${name}" is not defined here`, remedy];
}
