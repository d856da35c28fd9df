/** What may follow the words typed so far. It reads the project and a local state, and never asks a host. */

import type { Command, Option } from 'commander';
import { DRIVERS } from '../../drivers/index.ts';
import { FILES, FOLDERS, SCRIPTS } from './scripts.ts';

/** The global flags among the words. */
type Where = Readonly<Record<string, string | undefined>>;

async function openProjectAt({ chdir = '.', stack = 'default' }: Where) {
  const [{ loadProject }, { projectSource }] = await Promise.all([
    import('../../engine/index.ts'),
    import('../engine-inputs.ts'),
  ]);
  return loadProject(projectSource({ chdir, stack, color: false }), DRIVERS);
}

async function trackedAddresses({ chdir = '.', stack = 'default', state = process.env.VMCTL_STATE }: Where) {
  if (state?.includes('://')) return [];
  const store = await (await import('../../state/open.ts')).openStore({ directory: chdir, stack, state });
  const { objects } = await store.read().finally(() => store.close());
  return objects.filter(({ phase }) => phase !== 'abandoned').map(({ address }) => address);
}

async function addresses(where: Where): Promise<string[]> {
  const declared = openProjectAt(where).then(({ manifest }) => [...manifest.resources.keys()]);
  const lists = await Promise.all([declared, trackedAddresses(where)].map((list) => list.catch(() => [])));
  return [...new Set(lists.flat())].filter((address) => !/\p{Cc}/u.test(address)).sort();
}

async function kinds(): Promise<string[]> {
  const drivers = await Promise.all(DRIVERS.map(({ load }) => load()));
  return drivers.flatMap((driver) => driver.kinds.filter(({ meta }) => !meta.partOnly).map(({ meta }) => meta.name));
}

/** By the name that the help gives a value, as in `--target <address>`. */
async function valuesFor(placeholder: string | undefined, where: Where): Promise<string[]> {
  switch (placeholder) {
    case 'address':
    case 'from':
      return addresses(where);
    case 'topic':
      return kinds();
    case 'shell':
      return Object.keys(SCRIPTS);
    case 'impact':
      return ['data-loss', 'restart', 'live'];
    case 'name=value':
      return [...(await openProjectAt(where)).manifest.variables.keys()].map((name) => `${name}=`);
    case 'dir':
      return [FOLDERS];
    default:
      return /file|path|backup/.test(placeholder ?? '') ? [FILES] : [];
  }
}

function optionsOf(command: Command | null): Option[] {
  return command ? [...command.options.filter(({ hidden }) => !hidden), ...optionsOf(command.parent)] : [];
}

const placeholderOf = ({ flags }: Option) => /<(.*)>/.exec(flags)?.[1];

/** The last word is the one being completed. Each line is a candidate, perhaps with a tab and a description. */
export async function complete(program: Command, words: readonly string[]): Promise<string[]> {
  const current = (words.at(-1) ?? '').replace(/^['"]/, '').replace(/\\(.)/g, '$1');
  const where: Record<string, string | undefined> = {};
  let command = program;
  let position = 0;
  let awaiting: Option | undefined;
  const optionNamed = (word: string) =>
    optionsOf(command).find(({ long, short }) => [long, short].includes(word.replace(/=.*/s, '')));

  for (const word of words.slice(0, -1)) {
    const option = optionNamed(word);
    const inner = command.commands.find((candidate) => candidate.name() === word);
    if (awaiting) {
      where[awaiting.attributeName()] = word;
      awaiting = undefined;
    } else if (option && word.includes('=')) where[option.attributeName()] = word.slice(word.indexOf('=') + 1);
    else if (option) awaiting = option.required ? option : undefined;
    else if (inner) command = inner;
    else if (!word.startsWith('-')) position++;
  }

  const candidates = async (): Promise<string[]> => {
    if (awaiting) return valuesFor(placeholderOf(awaiting), where);
    const joined = current.includes('=') && optionNamed(current);
    if (joined) {
      const values = await valuesFor(placeholderOf(joined), where);
      return values.map((value) => ([FILES, FOLDERS].includes(value) ? value : `${joined.long}=${value}`));
    }
    if (current.startsWith('-'))
      return [...optionsOf(command).map(({ long, description }) => `${long}\t${description}`), '--help\tshow help'];
    if (command.commands.length === 0) return valuesFor(command.registeredArguments[position]?.name(), where);
    const visible = command.createHelp().visibleCommands(command);
    return visible.map((inner) => `${inner.name()}\t${inner.description()}`);
  };
  // A broken project is no reason to print into someone's prompt.
  const all = await candidates().catch(() => []);
  return all.filter((line) => line.startsWith(current) || [FILES, FOLDERS].includes(line));
}
