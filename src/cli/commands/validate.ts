import { validateProject } from '../../engine/index.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext } from '../engine-inputs.ts';
import { diagnosticToJson, renderDiagnostics } from '../render/diagnostics.ts';

export const validate: Handler = async (invocation) => {
  const { options, out, err } = invocation;
  const { valid, diagnostics } = await validateProject(actionContext(invocation));
  if (options.json) out.json({ valid, diagnostics: diagnostics.map(diagnosticToJson) });
  else {
    if (diagnostics.length > 0) err.prose(renderDiagnostics(diagnostics, err));
    if (valid) out.line('The manifests are valid.');
  }
  return valid ? 0 : 1;
};
