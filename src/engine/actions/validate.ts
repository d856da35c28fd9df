/** `vmctl validate`. */
import { type Diagnostic, DiagnosticsError, ManifestError, toDiagnostic } from '../../model/diagnostic.ts';
import { validate } from '../plan/plan.ts';
import { type ActionContext, openProject } from './context.ts';

export interface Validation {
  readonly valid: boolean;
  readonly diagnostics: readonly Diagnostic[];
}

async function findProblems(context: ActionContext): Promise<readonly Diagnostic[]> {
  try {
    const project = await openProject(context);
    validate(project);
    return project.diagnostics.all();
  } catch (error) {
    if (error instanceof DiagnosticsError) return error.diagnostics;
    if (error instanceof ManifestError) return [toDiagnostic(error)];
    throw error;
  }
}

/** Checks the manifests with no host and no state. Their mistakes are returned, not thrown. */
export async function validateProject(context: ActionContext): Promise<Validation> {
  const diagnostics = await findProblems(context);
  return { valid: diagnostics.every(({ severity }) => severity !== 'error'), diagnostics };
}
