import type { Inputs } from '../../manifest/eval/evaluation.ts';
import { loadManifest } from '../../manifest/load/load.ts';
import { gatherVariables, type VariableSources } from '../../manifest/load/variable-sources.ts';
import { Diagnostics } from '../../model/diagnostic.ts';
import type { DriverEntry } from '../../sdk/index.ts';
import { Catalog } from '../providers/catalog.ts';
import { listResources } from './scope.ts';

export interface ProjectSource extends VariableSources {
  readonly directory: string;
  readonly stack: string;
}

export interface Project extends Inputs {
  readonly catalog: Catalog;
}

export async function loadProject(source: ProjectSource, drivers: readonly DriverEntry[]): Promise<Project> {
  const diagnostics = new Diagnostics();
  const manifest = loadManifest(source.directory, source.files, diagnostics);
  const catalog = new Catalog(drivers);
  await catalog.loadForManifest(manifest, diagnostics);
  const variables = gatherVariables(manifest, source, diagnostics);
  const project = { manifest, variables, catalog, diagnostics, stack: source.stack, files: source.files };
  // Counting is far cheaper than planning, so a project with too many instances is refused at once.
  listResources(project, catalog);
  return project;
}
