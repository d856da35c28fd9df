import { validate as check } from '../../engine/plan/plan.ts';
import { type Diagnostic, DiagnosticsError, ManifestError, toDiagnostic } from '../../model/diagnostic.ts';
import type { Handler } from '../definitions/command.ts';
import { openProject } from '../project-access.ts';
import { diagnosticToJson, renderDiagnostics } from '../render/diagnostics.ts';

export const validate: Handler = async ({ options, out, err }) => {
  let diagnostics: readonly Diagnostic[];
  try {
    const project = await openProject(options);
    check(project);
    diagnostics = project.diagnostics.all();
  } catch (error) {
    if (!(error instanceof DiagnosticsError || error instanceof ManifestError)) throw error;
    diagnostics = error instanceof DiagnosticsError ? error.diagnostics : [toDiagnostic(error)];
  }
  const valid = diagnostics.every(({ severity }) => severity !== 'error');
  if (options.json) out.json({ valid, diagnostics: diagnostics.map(diagnosticToJson) });
  else {
    if (diagnostics.length > 0) err.prose(renderDiagnostics(diagnostics, err));
    if (valid) out.line('The manifests are valid.');
  }
  return valid ? 0 : 1;
};
