/** Records all that a plan reads of its project, so that it can be applied without reading any of it again. */

import { relative, resolve } from 'node:path';
import * as z from 'zod';
import type { ProjectFiles, StackOutputs, StackReference, VariableCommand } from '../../manifest/project-files.ts';
import { codeOf, UserError } from '../../util/errors.ts';
import { cached, own } from '../../util/json.ts';
import type { ProjectSource } from '../desired/project.ts';

/**
 * `path` is relative to the project, so that it works in another checkout. A file outside the project also has its
 * `full` path, since the manifest may name it that way.
 */
const location = { path: z.string(), full: z.string().optional() };

export const inputsSchema = z.object({
  variables: z.record(z.string(), z.string()),
  variable_files: z.array(z.string()),
  /** An entry has either content or the `error` with which reading it failed. */
  files: z.array(z.object({ ...location, base64: z.string().optional(), error: z.string().optional() })),
  folders: z.array(z.object({ ...location, names: z.array(z.string()).optional(), error: z.string().optional() })),
  environment: z.record(z.string(), z.string().nullable()),
  /** By variable: what its command printed. */
  commands: z.record(z.string(), z.string()).optional(),
  policies: z.array(z.string()).optional(),
});

export type Inputs = z.output<typeof inputsSchema> & {
  /** For the undo log only, since a saved plan reads other stacks again. An output that was not read has no value. */
  readonly stacks?: Readonly<Record<string, StackOutputs>>;
};

function keyOfStack(root: string, { project, stack, state }: StackReference): string {
  return JSON.stringify([project, stack, state && (state.includes('://') ? state : relative(root, state))]);
}

/** Returns `outputs`, each of which is copied to `seen` when it is read. */
function watched(outputs: StackOutputs, seen: Record<string, StackOutputs[string]>): StackOutputs {
  for (const name of Object.keys(outputs)) seen[name] ??= { value: null, sensitive: false };
  return new Proxy(outputs, {
    get(_, name: string) {
      const output = own(outputs, name);
      if (output) seen[name] = output;
      return output;
    },
  });
}

export interface Recording {
  readonly source: ProjectSource;
  /** What has been read so far. */
  inputs(): Inputs;
}

function failure(code: string | undefined, path: string): Error {
  return Object.assign(new Error(`${code}: ${path}`), { code });
}

export function record(source: ProjectSource): Recording {
  const root = resolve(source.directory);
  const [files, folders] = [new Map<string, Buffer | Error>(), new Map<string, string[] | Error>()];
  const environment = new Map<string, string | null>();
  const remember = <T>(seen: Map<string, T | Error>, path: string, read: () => T): T => {
    const result = cached(seen, resolve(path), () => {
      try {
        return read();
      } catch (error) {
        return error as Error;
      }
    });
    if (result instanceof Error) throw result;
    return result;
  };
  const entries = <T, Content>(seen: Map<string, T | Error>, content: (value: T) => Content) =>
    [...seen].map(([full, result]) => ({
      path: relative(root, full),
      full: relative(root, full).startsWith('..') ? full : undefined,
      ...(result instanceof Error ? { error: codeOf(result) ?? 'EIO' } : content(result)),
    }));
  const { run, readStack } = source.files;
  const commands = new Map<string, string>();
  const runAndRemember = async (command: VariableCommand) => {
    const output = (await run?.(command)) ?? '';
    commands.set(command.name, output);
    return output;
  };
  const stacks = new Map<string, Record<string, StackOutputs[string]>>();
  const recorder: ProjectFiles = {
    readStack:
      readStack &&
      (async (reference) =>
        watched(
          await readStack(reference),
          cached(stacks, keyOfStack(root, reference), () => ({})),
        )),
    run: run && runAndRemember,
    read: (path) => remember(files, path, () => source.files.read(path)),
    list: (path) => [...remember(folders, path, () => source.files.list(path))],
    env: (name) => cached(environment, name, () => source.files.env(name) ?? null) ?? undefined,
  };
  return {
    source: { ...source, files: recorder },
    inputs: () => ({
      variables: { ...source.variables },
      variable_files: (source.variableFiles ?? []).map((path) => relative(root, path)),
      files: entries(files, (bytes) => ({ base64: bytes.toString('base64') })),
      folders: entries(folders, (names) => ({ names })),
      environment: Object.fromEntries(environment),
      commands: commands.size > 0 ? Object.fromEntries(commands) : undefined,
      stacks: stacks.size > 0 ? structuredClone(Object.fromEntries(stacks)) : undefined,
      policies: source.policies?.map((path) => relative(root, path)),
    }),
  };
}

/** `fallback` serves what the plan never read, such as a file whose path is known only after apply. */
export function replay(inputs: Inputs, directory: string, stack: string, fallback: ProjectFiles): ProjectSource {
  const root = resolve(directory);
  const index = <Entry extends { path: string; full?: string }>(entries: readonly Entry[]) =>
    new Map([
      ...entries.map((entry) => [entry.full ?? '', entry] as const),
      ...entries.map((entry) => [resolve(root, entry.path), entry] as const),
    ]);
  const { readStack } = fallback;
  const [files, folders] = [index(inputs.files), index(inputs.folders)];
  return {
    directory,
    stack,
    variables: inputs.variables,
    variableFiles: inputs.variable_files.map((path) => resolve(root, path)),
    policies: inputs.policies?.map((path) => resolve(root, path)),
    files: {
      readStack:
        readStack && (async (reference) => own(inputs.stacks, keyOfStack(root, reference)) ?? readStack(reference)),
      async run({ name }) {
        const output = own(inputs.commands, name);
        if (output !== undefined) return output;
        throw new UserError(
          `the command of variable "${name}" gave no value when the manifest was stored`,
          `Give one with --var ${name}=VALUE.`,
        );
      },
      read(path) {
        const entry = files.get(resolve(path));
        if (entry && entry.base64 === undefined) throw failure(entry.error, path);
        return entry ? Buffer.from(entry.base64 ?? '', 'base64') : fallback.read(path);
      },
      list(path) {
        const entry = folders.get(resolve(path));
        if (entry && !entry.names) throw failure(entry.error, path);
        return entry ? [...(entry.names ?? [])] : fallback.list(path);
      },
      env: (name) =>
        Object.hasOwn(inputs.environment, name) ? (inputs.environment[name] ?? undefined) : fallback.env(name),
    },
  };
}
