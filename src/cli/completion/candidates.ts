/** Finds the candidates for shell completion. It reads the project and a local state, and never contacts a host. */

import type { Command, Option } from 'commander';
import { DRIVERS } from '../../drivers/index.ts';
import { printableLine } from '../../util/printable.ts';
import { FILES, FOLDERS, SCRIPTS } from './scripts.ts';

/** The values of the flags typed so far, which say where the project and the state are. */
type TypedFlags = Readonly<Record<string, string | undefined>>;

async function openProjectAt({ chdir = '.', stack = 'default' }: TypedFlags) {
  const [{ loadProject }, { projectSource }] = await Promise.all([
    import('../../engine/index.ts'),
    import('../engine-inputs.ts'),
  ]);
  return loadProject(projectSource({ chdir, stack, color: false }), DRIVERS);
}

async function records({ chdir = '.', stack = 'default', state = process.env.VMCTL_STATE }: TypedFlags) {
  if (state?.includes('://')) return [];
  const store = await (await import('../../state/open.ts')).openStore({ directory: chdir, stack, state });
  const { objects } = await store.read().finally(() => store.close());
  return objects.filter(({ phase, kept }) => phase !== 'abandoned' && !kept);
}

const printableOnly = (words: readonly string[]) =>
  [...new Set(words)].filter((word) => printableLine(word) === word).sort();

async function addresses(typed: TypedFlags): Promise<string[]> {
  const declared = openProjectAt(typed).then(({ manifest }) => [...manifest.resources.keys()]);
  const tracked = records(typed).then((all) => all.map(({ address }) => address));
  return printableOnly((await Promise.all([declared, tracked].map((list) => list.catch(() => [])))).flat());
}

async function machines(typed: TypedFlags): Promise<string[]> {
  const [all, { wordsFor }] = await Promise.all([records(typed), import('../../engine/index.ts')]);
  const used = DRIVERS.filter(({ name }) => all.some(({ connection }) => connection.driver === name));
  const kinds = (await Promise.all(used.map(({ load }) => load()))).flatMap((driver) => driver.kinds);
  const machineKinds = kinds.filter(({ machine }) => machine).map(({ meta }) => meta.name);
  return printableOnly(all.filter(({ kind }) => machineKinds.includes(kind)).flatMap(wordsFor));
}

async function kinds(): Promise<string[]> {
  const drivers = await Promise.all(DRIVERS.map(({ load }) => load()));
  return drivers.flatMap((driver) => driver.kinds.filter(({ meta }) => !meta.partOnly).map(({ meta }) => meta.name));
}

/** Returns the candidates for a value, chosen by its placeholder in the help, as in `--target <address>`. */
async function valuesFor(placeholder: string | undefined, typed: TypedFlags): Promise<string[]> {
  switch (placeholder) {
    case 'address':
    case 'from':
      return addresses(typed);
    case 'machine':
      return machines(typed);
    case 'driver':
      return DRIVERS.filter(({ environment }) => environment).map(({ name }) => name);
    case 'topic':
      return kinds();
    case 'shell':
      return Object.keys(SCRIPTS);
    case 'impact':
      return ['data-loss', 'restart', 'live'];
    case 'name=value':
      return [...(await openProjectAt(typed)).manifest.variables.keys()].map((name) => `${name}=`);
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

/** The last word is the one being completed. Returns one line for each candidate, with any description after a tab. */
export async function complete(program: Command, words: readonly string[]): Promise<string[]> {
  const current = (words.at(-1) ?? '').replace(/^['"]/, '').replace(/\\(.)/g, '$1');
  const typed: Record<string, string | undefined> = {};
  let command = program;
  let position = 0;
  let awaitingValue: Option | undefined;
  const optionNamed = (word: string) =>
    optionsOf(command).find(({ long, short }) => [long, short].includes(word.replace(/=.*/s, '')));

  for (const word of words.slice(0, -1)) {
    const option = optionNamed(word);
    const inner = command.commands.find((candidate) => candidate.name() === word);
    if (awaitingValue) {
      typed[awaitingValue.attributeName()] = word;
      awaitingValue = undefined;
    } else if (option && word.includes('=')) typed[option.attributeName()] = word.slice(word.indexOf('=') + 1);
    else if (option) awaitingValue = option.required ? option : undefined;
    else if (inner) command = inner;
    else if (!word.startsWith('-')) position++;
  }

  const candidates = async (): Promise<string[]> => {
    if (awaitingValue) return valuesFor(placeholderOf(awaitingValue), typed);
    const joined = current.includes('=') && optionNamed(current);
    if (joined) {
      const values = await valuesFor(placeholderOf(joined), typed);
      return values.map((value) => ([FILES, FOLDERS].includes(value) ? value : `${joined.long}=${value}`));
    }
    if (current.startsWith('-'))
      return [...optionsOf(command).map(({ long, description }) => `${long}\t${description}`), '--help\tshow help'];
    const argument = command.registeredArguments.find(
      ({ variadic }, at) => at === position || (variadic && at < position),
    );
    if (command.commands.length === 0) return valuesFor(argument?.name(), typed);
    const visible = command.createHelp().visibleCommands(command);
    return visible.map((inner) => `${inner.name()}\t${inner.description()}`);
  };
  // Ignore errors, such as a broken manifest: a message would land in the middle of the user's prompt.
  const all = await candidates().catch(() => []);
  return all.filter((line) => line.startsWith(current) || [FILES, FOLDERS].includes(line));
}
