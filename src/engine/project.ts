import { Diagnostics } from '../manifest/diagnostic.ts';
import type { Inputs } from '../manifest/evaluation.ts';
import { loadManifest } from '../manifest/load.ts';
import type { ProjectFiles } from '../manifest/source.ts';
import type { Value } from '../manifest/value.ts';
import { variableFromText } from '../manifest/variables.ts';
import { suggest } from '../support/suggest.ts';
import { Catalog, type DriverLoaders } from './catalog.ts';

export interface ProjectSource {
  readonly directory: string;
  readonly stack: string;
  readonly files: ProjectFiles;
  /** From `--var`. */
  readonly variables: Readonly<Record<string, string>>;
}

export interface Project extends Inputs {
  readonly catalog: Catalog;
  /** The mistakes found in loading. Checking goes on around them, so that all are reported at once. */
  readonly diagnostics: Diagnostics;
}

export async function loadProject(source: ProjectSource, loaders: DriverLoaders): Promise<Project> {
  const diagnostics = new Diagnostics();
  const manifest = loadManifest(source.directory, source.files, diagnostics);
  const catalog = new Catalog(loaders);
  await catalog.loadForManifest(manifest, diagnostics);
  const variables = new Map<string, Value>();
  for (const [name, text] of Object.entries(source.variables)) {
    const variable = manifest.variables.get(name);
    if (variable) diagnostics.attempt(() => variables.set(name, variableFromText(variable, text)));
    else
      diagnostics.error(
        `--var ${name}: there is no such variable`,
        undefined,
        suggest(name, manifest.variables.keys()),
      );
  }
  return { manifest, variables, catalog, diagnostics, stack: source.stack, files: source.files };
}
