import { readFileSync } from 'node:fs';
import { DRIVERS } from '../../drivers/index.ts';
import { loadProject } from '../../engine/desired/project.ts';
import { replay } from '../../engine/planfile/inputs.ts';
import { readPlanFile, remakePlan } from '../../engine/planfile/plan-file.ts';
import { diskFiles, type ProjectFiles } from '../../manifest/project-files.ts';
import { passphraseOf } from '../../state/secrets/passphrase.ts';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import type { Invocation } from '../invocation.ts';
import { reportDiagnostics } from '../planning.ts';
import { carryOut, withLockedSession } from './converge.ts';

const PLANNING_FLAGS = { var: 'var', varFile: 'var-file', target: 'target', exclude: 'exclude', replace: 'replace' };

function readText(file: string): string {
  try {
    return readFileSync(file, 'utf8');
  } catch (error) {
    const why = { ENOENT: 'there is no such file', EISDIR: 'it is a folder' }[codeOf(error) ?? ''] ?? messageOf(error);
    const remedy = 'Name a file from "vmctl plan --out FILE". To apply the manifests in a folder, use -C.';
    throw new UserError(`cannot read the saved plan ${file}: ${why}`, remedy);
  }
}

export async function applySaved(given: Invocation, file: string): Promise<number> {
  const [, flag] = Object.entries(PLANNING_FLAGS).find(([name]) => name in given.options) ?? [];
  if (flag) throw new UserError(`--${flag} cannot change a saved plan`, 'Give it to "vmctl plan --out" instead.');
  const saved = readPlanFile(readText(file), file, passphraseOf());
  if (![saved.stack, 'default'].includes(given.options.stack))
    throw new UserError(`${file} was made for the stack ${saved.stack}`, 'Drop --stack, or make a plan for this one.');
  // The review was its approval.
  const invocation = { ...given, options: { ...given.options, stack: saved.stack, autoApprove: true } };

  const checkout: ProjectFiles = {
    ...diskFiles,
    read(path) {
      const message = `${path} could not be named until now, so it is read from this checkout and not from the saved plan`;
      reportDiagnostics(invocation, [{ severity: 'warning', message }]);
      return diskFiles.read(path);
    },
  };
  const project = await loadProject(replay(saved.inputs, given.options.chdir, saved.stack, checkout), DRIVERS);
  return withLockedSession(invocation, project, `apply ${file}`, async (session, state) =>
    carryOut(invocation, session, await remakePlan(session, saved), state),
  );
}
