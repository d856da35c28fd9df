import { UserError } from '../../../util/errors.ts';
import { suggest } from '../../../util/suggest.ts';
import { choices } from './choices.ts';
import type { LanguageFunction, Topic } from './definition.ts';
import { encodings } from './encodings.ts';
import { files } from './files.ts';
import { lists } from './lists.ts';
import { macros } from './macros.ts';
import { maps } from './maps.ts';
import { networks } from './networks.ts';
import { numbers } from './numbers.ts';
import { patterns } from './patterns.ts';
import { text } from './text.ts';

export const TOPICS: readonly Topic[] = [
  macros,
  choices,
  text,
  patterns,
  numbers,
  lists,
  maps,
  files,
  encodings,
  networks,
];

interface Entry {
  readonly definition: LanguageFunction;
  readonly least: number;
  readonly most: number;
}

const ENTRIES = new Map<string, Entry>(
  TOPICS.flatMap(({ functions }) => Object.entries(functions)).flatMap(([name, definition]) => {
    const parameters = definition.parameters.split(', ');
    const least = parameters.filter((parameter) => !parameter.endsWith('?')).length;
    const most = definition.parameters.includes('...') ? Number.POSITIVE_INFINITY : parameters.length;
    return [name, ...(definition.aliases ?? [])].map((key) => [key, { definition, least, most }] as const);
  }),
);

/** Looks up a function and checks its number of arguments. `a.f(b)` is the same call as `f(a, b)`. */
export function functionFor(name: string, count: number): LanguageFunction {
  const entry = ENTRIES.get(name);
  if (!entry) {
    const remedy = suggest(name, ENTRIES.keys()).replace(/^Choose.*/, 'Run "vmctl explain functions" for the list.');
    throw new UserError(`there is no function "${name}"`, remedy);
  }
  const { definition, least, most } = entry;
  if (count >= least && count <= most) return definition;
  const bound = count < least ? least : most;
  const wanted = `${least === most ? '' : count < least ? 'at least ' : 'at most '}${bound}`;
  throw new UserError(
    `${name} takes ${wanted} argument${bound === 1 ? '' : 's'}, not ${count}`,
    `For example: ${definition.examples[0]?.[0]}`,
  );
}
