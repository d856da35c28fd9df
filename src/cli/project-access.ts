import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { DRIVERS } from '../drivers/index.ts';
import { loadProject, type Project, type ProjectSource } from '../engine/desired/project.ts';
import { diskFiles, type ProjectFiles } from '../manifest/project-files.ts';
import { UserError } from '../util/errors.ts';
import type { Options } from './options.ts';

function assignment(text: string): [name: string, value: string] {
  const at = text.indexOf('=');
  if (at < 1) throw new UserError('a --var has no name and value', 'Write --var NAME=VALUE.');
  return [text.slice(0, at), text.slice(at + 1)];
}

/** From where the command was typed, or else from the project's folder. */
function locateVariableFile(path: string, directory: string): string {
  return existsSync(path) || !existsSync(resolve(directory, path)) ? resolve(path) : resolve(directory, path);
}

export function projectSource(
  { chdir, stack, var: assignments = [], varFile = [] }: Options,
  files: ProjectFiles = diskFiles,
): ProjectSource {
  return {
    directory: chdir,
    stack,
    files,
    variables: Object.fromEntries(assignments.map(assignment)),
    variableFiles: varFile.map((path) => locateVariableFile(path, chdir)),
  };
}

export function openProject(options: Options, files: ProjectFiles = diskFiles): Promise<Project> {
  return loadProject(projectSource(options, files), DRIVERS);
}
