import fc from 'fast-check';
import { memoryFiles } from '../../fixtures/in-process.ts';
import { modelDrivers } from '../../fixtures/sim/driver.ts';
import { ModelHost } from '../../fixtures/sim/host.ts';
import { DRIVERS } from '../../src/drivers/index.ts';
import { loadProject } from '../../src/engine/desired/project.ts';
import { validate } from '../../src/engine/plan/plan.ts';
import { Evaluation } from '../../src/manifest/eval/evaluation.ts';
import { DiagnosticsError, ManifestError, toDiagnostic } from '../../src/model/diagnostic.ts';
import { formatPlace } from '../../src/model/source-location.ts';
import { flatten } from '../../src/model/value.ts';

export interface Given {
  files?: Record<string, string | Buffer>;
  variables?: Record<string, string>;
  variableFiles?: string[];
  env?: Record<string, string>;
  stack?: string;
}

export function load(
  manifest: string | Buffer,
  { files, variables = {}, variableFiles = [], env = {}, stack = 'default' }: Given = {},
) {
  const all = Object.entries({ 'vmctl.yaml': manifest, ...files }).map(([name, text]) => [`/project/${name}`, text]);
  const texts = Object.fromEntries(all);
  return loadProject(
    {
      directory: '/project',
      stack,
      files: { ...memoryFiles(() => texts), env: (name) => env[name] },
      variables,
      variableFiles: variableFiles.map((name) => `/project/${name}`),
    },
    [...DRIVERS, ...modelDrivers({ main: new ModelHost(), other: new ModelHost() })],
  );
}

/** Returns each error as "file:line:column message | remedy". */
export async function mistakes(manifest: string | Buffer, given?: Given) {
  try {
    validate(await load(manifest, given));
    return [];
  } catch (error) {
    if (!(error instanceof DiagnosticsError || error instanceof ManifestError)) throw error;
    const all = error instanceof DiagnosticsError ? error.diagnostics : [toDiagnostic(error)];
    return all.map(({ place, message, remedy }) => `${place ? formatPlace(place) : '-'} ${message} | ${remedy}`);
  }
}

/** The root scope of a manifest that has no resources. */
export async function scopeOf(manifest: string, given?: Given) {
  const project = await load(manifest, given);
  project.diagnostics.throwIfFailed();
  return new Evaluation(project, { attributeNames: () => [], attribute: () => undefined }).root;
}

export async function compute(expression: string, given?: Given, rest = {}) {
  const scope = await scopeOf(JSON.stringify({ ...rest, outputs: { x: `\${{ ${expression} }}` } }), given);
  let sensitive = false;
  const value = flatten(scope.output('x') ?? null, () => {
    sensitive = true;
  });
  return { value, sensitive };
}

export const SEEDED = { seed: 4, numRuns: 300 };
const awkward = fc.constantFrom(
  '${{',
  '}}',
  '$',
  '{',
  '}',
  '"',
  "'",
  '\\',
  '\n',
  '\r',
  '\t',
  ' ',
  ': ',
  ' #',
  '- ',
  'r',
  '&',
  '<',
  'no',
  '0644',
  '1:30',
  '~',
  '<<',
  '=',
  '\u0085',
  '\u2028',
  '_',
);
export const awkwardText = fc
  .array(fc.oneof(awkward, fc.string({ unit: 'grapheme', maxLength: 3 })), { maxLength: 8 })
  .map((parts) => parts.join(''));
