import { relative } from 'node:path';
import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import { hideAllFromExcerpts, type Place } from '../../model/source-location.ts';
import { asBoolean, asNumber, isList, isMap, UNKNOWN, type Value } from '../../model/value.ts';
import { suggest } from '../../util/suggest.ts';
import type { ProjectFiles } from '../project-files.ts';
import { whyUnreadable } from '../project-files.ts';
import { dataOf, readData } from '../yaml/data.ts';
import { isEmpty } from '../yaml/entries.ts';
import { parseYaml } from '../yaml/parse.ts';
import type { Module, VariableDeclaration } from './declarations.ts';
import { readSource } from './read-source.ts';

export interface GivenValue {
  readonly value: Value;
  /** Where it is written, if in a file. */
  readonly place?: Place;
  /** The flag or environment variable that it came from, if not from a file. */
  readonly origin?: string;
  /** Nothing was written for it, not even `null`. */
  readonly isBlank?: boolean;
}

export interface VariableSources {
  readonly files: ProjectFiles;
  readonly stack: string;
  /** From `--var`. */
  readonly variables: Readonly<Record<string, string>>;
  /** From `--var-file`, as absolute paths. */
  readonly variableFiles?: readonly string[];
}

/** Parses the text of a flag or an environment variable. If no type is declared, the type of the default is used. */
export function fromText(
  { name, type, place, default: fallback }: VariableDeclaration,
  text: string,
  origin: string,
): Value {
  const example = type.name === 'any' && fallback?.type === 'literal' ? fallback.value : undefined;
  if (typeof example === 'number') return asNumber(text) ?? text;
  if (typeof example === 'boolean') return asBoolean(text) ?? text;
  const shape = type.name === 'any' ? fallback?.type : type.name;
  if (shape !== 'list' && shape !== 'map') return text;
  try {
    const value = readData({ path: '', name: origin, text });
    if (value === null || isList(value) || isMap(value)) return value;
  } catch (error) {
    if (!(error instanceof ManifestError)) throw error;
  }
  const remedy = `Write it in YAML or JSON, as in '${name}=${shape === 'list' ? '[a, b]' : '{a: 1}'}'.`;
  throw new ManifestError(`${origin} is not a ${shape}`, place, remedy);
}

function* entriesOfFile(path: string, manifest: Module, files: ProjectFiles, diagnostics: Diagnostics) {
  // Any value may end up in a secret field, and a broken manifest does not even tell which variables are sensitive.
  const file = hideAllFromExcerpts(readSource(path, manifest.directory, files));
  for (const document of parseYaml(file, diagnostics, { expressions: false })) {
    if (document.type === 'map') yield* document.entries;
    else if (document.type !== 'invalid' && dataOf(document) !== null) {
      diagnostics.error(
        'a var file must be a map',
        document.place,
        'Write "name: value" lines, not "name = value" or "name:value".',
      );
    }
  }
}

/** The var files that `stacks` gives this stack. Refuses a `--var-file` that it gives only to others. */
function filesOfStack(
  { stacks, directory }: Module,
  stack: string,
  given: readonly string[],
  files: ProjectFiles,
  diagnostics: Diagnostics,
): string[] {
  const own = stacks.get(stack)?.varFiles ?? [];
  for (const { name, varFiles } of stacks.values())
    for (const { path, place } of varFiles)
      if (given.includes(path) && !own.some((one) => one.path === path))
        diagnostics.error(
          `--var-file ${relative(directory, path)} belongs to the stack ${name}, not to ${stack}`,
          place,
          `Drop it: a stack's own files are read anyway. Or give --stack ${name}.`,
        );
  return own.flatMap(({ path, place }) => {
    try {
      files.read(path);
      return path;
    } catch (error) {
      diagnostics.error(
        `cannot read ${relative(directory, path)}: ${whyUnreadable(error)}`,
        place,
        'The path starts in the folder of this manifest.',
      );
      return [];
    }
  });
}

/** Collects variable values from the environment, the stack's var files, each `--var-file`, and then `--var`. A later source wins. */
export function gatherVariables(
  manifest: Module,
  { files, stack, variables, variableFiles = [] }: VariableSources,
  diagnostics: Diagnostics,
): Map<string, GivenValue> {
  const given = new Map<string, GivenValue>();
  const texts = new Map<VariableDeclaration, { text: string; origin: string }>();
  const declared = (name: string, hasValue: boolean, prefix: string, place?: Place) => {
    const variable = manifest.variables.get(name);
    if (variable) return variable;
    // Anything else may be a secret that has slipped into the place of a name.
    const what = hasValue && /^[\p{L}\p{N}_-]+$/u.test(name) ? `variable "${name}"` : 'such variable';
    diagnostics.error(`${prefix}there is no ${what}`, place, suggest(name, manifest.variables.keys()));
    return undefined;
  };

  for (const variable of manifest.variables.values()) {
    for (const origin of new Set([`VMCTL_VAR_${variable.name.toUpperCase()}`, `VMCTL_VAR_${variable.name}`])) {
      const text = files.env(origin);
      if (text !== undefined) texts.set(variable, { text, origin });
    }
  }
  for (const path of [...filesOfStack(manifest, stack, variableFiles, files, diagnostics), ...variableFiles]) {
    for (const [name, { key, value }] of diagnostics.attempt(() => [
      ...entriesOfFile(path, manifest, files, diagnostics),
    ]) ?? []) {
      const variable = declared(name, !isEmpty(value), '', key);
      if (!variable) continue;
      texts.delete(variable);
      given.set(name, { value: dataOf(value), place: value.place, isBlank: value.place.length === 0 });
    }
  }
  for (const [name, text] of Object.entries(variables)) {
    const variable = declared(name, /[^=]/.test(text), '--var: ');
    if (variable) texts.set(variable, { text, origin: `--var ${name}` });
  }
  for (const [variable, { text, origin }] of texts) {
    given.set(
      variable.name,
      diagnostics.attempt(() => ({ value: fromText(variable, text, origin), origin, isBlank: text.trim() === '' })) ?? {
        value: UNKNOWN,
      },
    );
  }
  return given;
}
