import type { Inputs } from '../../manifest/eval/evaluation.ts';
import type { StackReads } from '../../manifest/eval/other-stack.ts';
import { Prefetched } from '../../manifest/eval/prefetch.ts';
import type { CheckDeclaration } from '../../manifest/load/declarations.ts';
import { refuseUnlisted } from '../../manifest/load/header.ts';
import { loadManifest } from '../../manifest/load/load.ts';
import { loadPolicies } from '../../manifest/load/load-check.ts';
import { gatherVariables, type VariableSources } from '../../manifest/load/variable-sources.ts';
import { Diagnostics } from '../../model/diagnostic.ts';
import type { DriverEntry } from '../../sdk/index.ts';
import { Catalog } from '../providers/catalog.ts';
import { listResources, prefetch } from './scope.ts';

export interface ProjectSource extends VariableSources {
  readonly directory: string;
  /** From `--policy`, as absolute paths. */
  readonly policies?: readonly string[];
}

export interface Project extends Inputs {
  readonly catalog: Catalog;
  readonly policies: readonly CheckDeclaration[];
  readonly stackReads: StackReads;
}

/** Adds the checks of these policies, which are read from `files`. */
export async function withPolicies(
  project: Project,
  { policies: paths = [], files }: Pick<ProjectSource, 'policies' | 'files'>,
): Promise<Project> {
  const { manifest, catalog, diagnostics } = project;
  const added = loadPolicies(paths, manifest.directory, files, diagnostics);
  await catalog.checkKindsOf(added, diagnostics);
  return { ...project, policies: [...project.policies, ...added] };
}

export async function loadProject(source: ProjectSource, drivers: readonly DriverEntry[]): Promise<Project> {
  const diagnostics = new Diagnostics();
  const manifest = loadManifest(source.directory, source.files, diagnostics);
  refuseUnlisted(source.stack, manifest.stacks);
  const catalog = new Catalog(drivers);
  await catalog.loadForManifest(manifest, diagnostics);
  const variables = gatherVariables(manifest, source, diagnostics);
  const { stack, files } = source;
  // The policies are read before any command of the manifest runs.
  const project = await withPolicies(
    {
      manifest,
      variables,
      catalog,
      diagnostics,
      stack,
      files,
      policies: [],
      prefetched: new Prefetched(),
      stackReads: new Map(),
    },
    source,
  );
  await prefetch(project, catalog);
  // Counting is far cheaper than planning, so a project with too many instances is refused at once.
  listResources(project, catalog);
  return project;
}
