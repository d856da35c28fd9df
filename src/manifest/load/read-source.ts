import { relative } from 'node:path';
import { ManifestError } from '../../model/diagnostic.ts';
import { hideFromExcerpts, type SourceFile } from '../../model/source-location.ts';
import { codeOf } from '../../util/errors.ts';
import { decodeText, type ProjectFiles, whyUnreadable } from '../project-files.ts';

/** Reads a manifest or a var file. `root` is the project's folder. */
export function readSource(path: string, root: string, files: ProjectFiles, secret = false): SourceFile {
  const name = relative(root, path);
  let bytes: Buffer;
  try {
    bytes = files.read(path);
  } catch (error) {
    const remedy = codeOf(error) ? 'Check the path and the permissions.' : 'Split it into several files.';
    throw new ManifestError(`cannot read ${name}: ${whyUnreadable(error)}`, undefined, remedy);
  }
  const { text, invalidAt } = decodeText(bytes);
  const file = { path, name, text };
  if (secret) hideFromExcerpts({ file, offset: 0, length: text.length });
  if (invalidAt === undefined) return file;
  throw new ManifestError('this is not UTF-8 or UTF-16', { file, offset: invalidAt, length: 1 }, 'Save it as UTF-8.');
}
