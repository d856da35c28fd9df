import { existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { draftStarter } from '../../engine/index.ts';
import { MANIFEST_NAME } from '../../manifest/load/declarations.ts';
import { messageOf, UserError } from '../../util/errors.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext } from '../engine-inputs.ts';

/** The program is bundled into dist/, which is beside schemas/. */
const SCHEMA = join(dirname(fileURLToPath(import.meta.url)), '..', 'schemas', 'vmctl.schema.json');

function manifestOf(resources: string): string {
  return [
    `# yaml-language-server: $schema=${SCHEMA}`,
    '#',
    '# "vmctl apply" makes all this, "vmctl ssh" logs in, and "vmctl destroy" removes it.',
    '# "vmctl explain KIND" lists the fields that a kind has.',
    '',
    '# What an apply or a destroy removes is kept this long, so that "vmctl undo" can bring it back.',
    'undo: { keep: 7d }',
    '',
    'resources:',
    resources.replace(/^(?=.)/gm, '  '),
  ].join('\n');
}

function inFolder<T>(directory: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw new UserError(`cannot write a manifest in ${directory}: ${messageOf(error)}`, 'Name another folder with -C.');
  }
}

export const init: Handler<{ driver?: string; image?: string }> = async (invocation) => {
  const { options, out } = invocation;
  const { chdir: directory, driver, image } = options;
  const present = inFolder(directory, () => (existsSync(directory) ? readdirSync(directory) : [])).find((name) =>
    MANIFEST_NAME.test(name),
  );
  if (present)
    throw new UserError(
      `${join(directory, present)} exists, and is left as it is`,
      'Run "vmctl init" in a new folder.',
    );

  const starter = await draftStarter(actionContext(invocation), { directory, driver, image });
  const path = join(directory, 'vmctl.yaml');
  inFolder(directory, () => {
    mkdirSync(directory, { recursive: true });
    // The manifest may write a private key to this folder, even if the state is kept elsewhere.
    const ignore = join(directory, '.vmctl', '.gitignore');
    mkdirSync(dirname(ignore), { recursive: true, mode: 0o700 });
    if (!existsSync(ignore)) writeFileSync(ignore, '*\n');
    writeFileSync(path, manifestOf(starter.resources), { flag: 'wx' });
  });
  out.prose(
    `Wrote ${path} for ${starter.driver} at ${starter.endpoint}.\nRead it, then run "vmctl apply" and "vmctl ssh".`,
  );
  return 0;
};
