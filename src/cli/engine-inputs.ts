/** Turns a command's flags into what the engine's actions take. */

import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { DRIVERS } from '../drivers/index.ts';
import type { ActionContext, PlanOptions, ProjectSource } from '../engine/index.ts';
import { diskFiles } from '../manifest/project-files.ts';
import { normaliseAddress } from '../model/address.ts';
import { UserError } from '../util/errors.ts';
import type { Invocation } from './invocation.ts';
import type { Options } from './options.ts';
import { filesWithOutside } from './outside.ts';
import { originOf } from './provenance.ts';
import { renderDiagnostics } from './render/diagnostics.ts';
import { lockOptions, withStore } from './state-access.ts';

function parseAssignment(text: string): [name: string, value: string] {
  const at = text.indexOf('=');
  if (at < 1) throw new UserError('a --var has no name and value', 'Write --var NAME=VALUE.');
  return [text.slice(0, at), text.slice(at + 1)];
}

/** Looks in the working directory first, and then in the project's folder. */
function locateVariableFile(path: string, directory: string): string {
  return existsSync(path) || !existsSync(resolve(directory, path)) ? resolve(path) : resolve(directory, path);
}

export function projectSource({ chdir, stack, var: assignments = [], varFile = [], policy }: Options): ProjectSource {
  return {
    directory: chdir,
    stack,
    files: diskFiles,
    variables: Object.fromEntries(assignments.map(parseAssignment)),
    variableFiles: varFile.map((path) => locateVariableFile(path, chdir)),
    // Never in the project's folder by default, where a change under review could put its own.
    policies: policy?.map((path) => resolve(path)),
  };
}

export function planOptions(options: Options, { destroy }: { destroy: boolean }): PlanOptions {
  const [target, exclude, replace] = [options.target, options.exclude, options.replace].map((list) =>
    list?.map(normaliseAddress),
  );
  return { destroy, keepProtected: options.keepProtected, restore: options.restore, target, exclude, replace };
}

export function actionContext(invocation: Invocation): ActionContext {
  const { options, err, signal } = invocation;
  let origin: Promise<string> | undefined;
  return {
    drivers: DRIVERS,
    signal,
    projectSource: () => ({ ...projectSource(options), files: filesWithOutside(invocation) }),
    async origin() {
      origin ??= originOf(options.chdir);
      return { origin: await origin, isShared: !!options.state };
    },
    withStore: (work) => withStore(invocation, work),
    lockOptions: (command) => lockOptions(invocation, command),
    notice: (message) => err.prose(renderDiagnostics([{ severity: 'notice', message }], err)),
  };
}
