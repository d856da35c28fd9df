/** `vmctl validate`. */
import { readHeader } from '../../manifest/load/header.ts';
import { type Diagnostic, Diagnostics, DiagnosticsError, ManifestError, toDiagnostic } from '../../model/diagnostic.ts';
import { validate } from '../plan/plan.ts';
import { type ActionContext, openProjectOffline } from './context.ts';

export interface Validation {
  readonly valid: boolean;
  readonly diagnostics: readonly Diagnostic[];
}

async function findProblems(context: ActionContext, stack: string): Promise<readonly Diagnostic[]> {
  try {
    const project = await openProjectOffline(context, stack);
    validate(project);
    return project.diagnostics.all();
  } catch (error) {
    if (error instanceof DiagnosticsError) return error.diagnostics;
    if (error instanceof ManifestError) return [toDiagnostic(error)];
    throw error;
  }
}

/** Checks the manifests with no host and no state. Their mistakes are returned, not thrown. With no stack chosen, it checks all that are listed. */
export async function validateProject(context: ActionContext): Promise<Validation> {
  const { directory, files, stack } = context.projectSource();
  const listed = [...(new Diagnostics().attempt(() => readHeader(directory, files))?.stacks.keys() ?? [])];
  const diagnostics: Diagnostic[] = [];
  for (const one of stack === 'default' && listed.length > 0 ? listed : [stack]) {
    const isNew = ({ message, place }: Diagnostic) =>
      !diagnostics.some((other) => other.message === message && other.place?.offset === place?.offset);
    diagnostics.push(...(await findProblems(context, one)).filter(isNew));
  }
  return { valid: diagnostics.every(({ severity }) => severity !== 'error'), diagnostics };
}
