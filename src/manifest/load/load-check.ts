/** The `checks` of a manifest or of a policy file. */
import { basename, dirname, join } from 'node:path';
import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import { codeOf } from '../../util/errors.ts';
import type { ProjectFiles } from '../project-files.ts';
import { entriesIn, isEmpty, plainText } from '../yaml/entries.ts';
import type { Entry } from '../yaml/node.ts';
import { parseYaml } from '../yaml/parse.ts';
import { checkReferences } from './check-references.ts';
import { type CheckDeclaration, emptyModule } from './declarations.ts';
import { readSource } from './read-source.ts';

export const CHECK_KEYS = ['kind', 'when', 'assert', 'message', 'severity'] as const;

export function loadCheck(name: string, { key, value }: Entry, diagnostics: Diagnostics): CheckDeclaration {
  const entries = entriesIn(value, `check "${name}"`, diagnostics, CHECK_KEYS);
  const [kind, when, assert, message] = CHECK_KEYS.map((one) => entries.get(one)?.value).map((node) =>
    isEmpty(node) ? undefined : node,
  );
  if (!assert)
    throw new ManifestError(`check "${name}" has no assert`, key, 'Add one, such as assert: ${{ self.vcpus <= 16 }}.');
  const severity = plainText(entries, 'severity') ?? 'error';
  if (severity !== 'error' && severity !== 'warning')
    throw new ManifestError(
      `severity cannot be "${severity}"`,
      entries.get('severity')?.value.place,
      'Write error or warning.',
    );
  if (kind?.type === 'list' && kind.items.length === 0)
    throw new ManifestError('kind lists no kind', kind.place, 'Name one, or leave kind out.');
  const kinds = (kind?.type === 'list' ? kind.items : kind && [kind])?.map((item) => {
    if (item.type !== 'literal')
      throw new ManifestError('kind must be plain text', item.place, 'Write it out, with no expression.');
    return { name: String(item.value), place: item.place };
  });
  return { name, place: key, kinds, when, assert, message, severity };
}

function filesAt(path: string, files: ProjectFiles, isNamed = true): string[] {
  try {
    const names = files.list(path).filter((name) => !name.startsWith('.'));
    return names.sort().flatMap((name) => filesAt(join(path, name), files, false));
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    // A folder that cannot be listed is reported when it is read.
    return isNamed || /\.ya?ml$/.test(path) || codeOf(error) === 'EACCES' ? [path] : [];
  }
}

/** Each path is a file, or a tree of YAML files. Its checks see nothing that a manifest could set to pass them. */
export function loadPolicies(
  paths: readonly string[],
  root: string,
  files: ProjectFiles,
  diagnostics: Diagnostics,
): CheckDeclaration[] {
  return paths.flatMap((path) => {
    const checks = filesAt(path, files).flatMap((file) => {
      const module = emptyModule(dirname(file));
      for (const document of parseYaml(readSource(file, root, files), diagnostics)) {
        const section = entriesIn(document, 'a policy', diagnostics, ['checks']).get('checks')?.value;
        for (const [name, entry] of entriesIn(section, 'checks', diagnostics)) {
          const check = diagnostics.attempt(() => loadCheck(name, entry, diagnostics));
          if (check) module.checks.set(`${module.checks.size}`, check);
        }
      }
      checkReferences(module, new Set(), diagnostics);
      return [...module.checks.values()];
    });
    // A policy that was emptied by accident must not pass everything.
    if (checks.length === 0)
      diagnostics.error(`the policy ${basename(path)} has no checks`, undefined, 'Write them under "checks:".');
    return checks;
  });
}
