import { DRIVERS } from '../drivers/index.ts';
import { loadProject, type Project } from '../engine/project.ts';
import { diskFiles } from '../manifest/source.ts';
import { UserError } from '../support/errors.ts';
import type { Options } from './options.ts';

function assignment(text: string): [name: string, value: string] {
  const at = text.indexOf('=');
  if (at < 1) throw new UserError('a --var has no name and value', 'Write --var NAME=VALUE.');
  return [text.slice(0, at), text.slice(at + 1)];
}

export function openProject(options: Options): Promise<Project> {
  const variables = Object.fromEntries((options.var ?? []).map(assignment));
  return loadProject({ directory: options.chdir, stack: options.stack, files: diskFiles, variables }, DRIVERS);
}
