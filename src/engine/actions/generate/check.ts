/** `import --generate`: plans the manifest before it is written, since it must import its objects and change nothing. */
import { join, resolve } from 'node:path';
import type { ProjectFiles } from '../../../manifest/project-files.ts';
import { firstName } from '../../../model/address.ts';
import { DiagnosticsError } from '../../../model/diagnostic.ts';
import { loadProject } from '../../desired/project.ts';
import { Session } from '../../desired/session.ts';
import type { Change } from '../../plan/changes.ts';
import { makePlan } from '../../plan/plan.ts';
import type { ActionContext } from '../context.ts';

const DRAFT_NAME = 'draft of import.vmctl.yaml';

/** Why the resource with this key cannot be written. */
export interface Flaw {
  readonly key: string;
  readonly why: string;
}

function withDraft(files: ProjectFiles, directory: string, text: string): ProjectFiles {
  return {
    ...files,
    list: (folder) => [...files.list(folder), ...(folder === directory ? [DRAFT_NAME] : [])],
    read: (path) => (path === join(directory, DRAFT_NAME) ? Buffer.from(text) : files.read(path)),
  };
}

function whatChanges({ action, fields }: Change): string | undefined {
  if (action !== 'import') return `a plan would ${action} part of it`;
  return fields.length > 0 ? `a manifest cannot describe its ${fields.map(({ path }) => path).join(', ')}` : undefined;
}

/** Returns at most one flaw for each of `keys`, which are the resources that `text` declares. */
export async function findFlaws(
  context: ActionContext,
  { snapshot, hosts }: Session,
  { text, secrets }: { readonly text: string; readonly secrets: Readonly<Record<string, string>> },
  keys: readonly string[],
): Promise<Flaw[]> {
  const source = context.projectSource();
  const files = withDraft(source.files, resolve(source.directory), text);
  const project = await loadProject(
    { ...source, files, variables: { ...source.variables, ...secrets } },
    context.drivers,
  );
  const session = new Session(project, snapshot, { ...hosts.environment, notice() {} });
  const flawsIn = (found: readonly { address?: string; why?: string }[]) => {
    const flaws = found.flatMap(({ address = '', why }) => (why ? { key: firstName(address), why } : []));
    const declared = new Set(keys);
    return flaws.filter(({ key }) => declared.delete(key));
  };
  try {
    const { changes } = await makePlan(session, { target: keys });
    return flawsIn(changes.map((change) => ({ address: change.address, why: whatChanges(change) })));
  } catch (error) {
    if (!(error instanceof DiagnosticsError)) throw error;
    const errors = error.diagnostics.filter(({ severity }) => severity === 'error');
    const flaws = flawsIn(errors.map(({ address, message }) => ({ address, why: message })));
    if (flaws.length === 0) context.notice(`The new manifest could not be checked: ${errors[0]?.message}`);
    return flaws;
  } finally {
    await session.close();
  }
}
