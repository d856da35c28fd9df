import { relative } from 'node:path';
import { ManifestError } from '../../model/diagnostic.ts';
import { hideAllFromExcerpts, type SourceFile } from '../../model/source-location.ts';
import { codeOf } from '../../util/errors.ts';
import { decodeText, type ProjectFiles, readableStart, whyUnreadable } from '../project-files.ts';

/** Reads a manifest or a var file. `root` is the project's folder. */
export function readSource(path: string, root: string, files: ProjectFiles): SourceFile {
  const name = relative(root, path);
  let bytes: Buffer;
  try {
    bytes = files.read(path);
  } catch (error) {
    const remedy = codeOf(error) ? 'Check the path and the permissions.' : 'Split it into several files.';
    throw new ManifestError(`cannot read ${name}: ${whyUnreadable(error)}`, undefined, remedy);
  }
  const text = decodeText(bytes);
  if (text !== undefined) return { path, name, text };
  const file = hideAllFromExcerpts({ path, name, text: readableStart(bytes) });
  throw new ManifestError('this is not UTF-8', { file, offset: file.text.length, length: 1 }, 'Save it as UTF-8.');
}
