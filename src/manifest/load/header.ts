/** The keys that say which state a project uses: `project` and `stacks`. */
import { dirname, join, resolve } from 'node:path';
import { whyNoName } from '../../model/address.ts';
import { Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import type { Place } from '../../model/source-location.ts';
import { suggest } from '../../util/suggest.ts';
import { decodeText, type ProjectFiles } from '../project-files.ts';
import { entriesIn, isEmpty, plainText } from '../yaml/entries.ts';
import type { Entries, Entry } from '../yaml/node.ts';
import { parseYaml } from '../yaml/parse.ts';
import { MANIFEST_NAME, type StackDeclaration } from './declarations.ts';

export function loadProjectName(sections: Entries): string | undefined {
  const name = plainText(sections, 'project');
  const problem = name === undefined ? undefined : whyNoName(name, 'project');
  if (problem) throw new ManifestError(problem.message, sections.get('project')?.value.place, problem.remedy);
  return name;
}

export function loadStack(name: string, { key, value }: Entry, diagnostics: Diagnostics): StackDeclaration {
  const problem = whyNoName(name, 'stack');
  if (problem) throw new ManifestError(problem.message, key, problem.remedy);
  const files = entriesIn(value, `stack "${name}"`, diagnostics, ['var_files']).get('var_files')?.value;
  const items = !files || isEmpty(files) ? [] : files.type === 'list' ? files.items : [files];
  const varFiles = items.map((item) => {
    if (item.type !== 'literal')
      throw new ManifestError('a var file must be a plain path', item.place, 'Write it out, with no expression.');
    return { path: resolve(dirname(key.file.path), String(item.value)), place: item.place };
  });
  return { name, place: key, varFiles };
}

/** A stack that `stacks` does not list is a typo. */
export function refuseUnlisted(stack: string, listed: ReadonlyMap<string, { readonly place: Place }>): void {
  const [first] = listed.values();
  if (!first || listed.has(stack)) return;
  const choices = suggest(stack, listed.keys());
  if (stack === 'default')
    throw new ManifestError('no stack is chosen', first.place, `Give --stack, or set VMCTL_STACK. ${choices}`);
  throw new ManifestError(
    `there is no stack "${stack}"`,
    first.place,
    `${choices} A new one must be listed under stacks.`,
  );
}

export interface Header {
  readonly project?: string;
  readonly stacks: ReadonlyMap<string, StackDeclaration>;
  /** The keys of its resources. Without a `project`, they are read only if asked for. */
  readonly resources: ReadonlySet<string>;
}

/** A folder or a file that cannot be read counts as none: the commands that need it will say so. */
function textsIn(directory: string, files: ProjectFiles) {
  const attempt = <T>(read: () => T) => {
    try {
      return read();
    } catch {
      return undefined;
    }
  };
  const names = attempt(() => files.list(directory))?.filter((name) => MANIFEST_NAME.test(name)) ?? [];
  return names.sort().map((name) => {
    const path = join(directory, name);
    return { path, name, text: attempt(() => decodeText(files.read(path))) ?? '' };
  });
}

/** For commands that need no more of the manifest. It may be broken, unless that hides the project's name. */
export function readHeader(directory: string, files: ProjectFiles, withResources = false): Header {
  const sources = textsIn(resolve(directory), files);
  const diagnostics = new Diagnostics();
  const [stacks, resources] = [new Map<string, StackDeclaration>(), new Set<string>()];
  let project: string | undefined;
  if (!withResources && !sources.some(({ text }) => /\b(project|stacks)\b/.test(text))) return { stacks, resources };
  for (const document of sources.flatMap((source) => parseYaml(source, diagnostics))) {
    const sections = entriesIn(document, 'a manifest', diagnostics);
    project ??= loadProjectName(sections);
    for (const name of entriesIn(sections.get('resources')?.value, 'resources', diagnostics).keys())
      resources.add(name);
    for (const [name, entry] of entriesIn(sections.get('stacks')?.value, 'stacks', diagnostics)) {
      const stack = diagnostics.attempt(() => loadStack(name, entry, diagnostics));
      if (stack) stacks.set(name, stack);
    }
  }
  if (project === undefined && sources.some(({ text }) => /^project *:/m.test(text))) diagnostics.throwIfFailed();
  return { project, stacks, resources };
}
