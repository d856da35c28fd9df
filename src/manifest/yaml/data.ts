import { Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import { hideAllFromExcerpts, type SourceFile } from '../../model/source-location.ts';
import { UNKNOWN, type Value } from '../../model/value.ts';
import type { Node } from './node.ts';
import { parseYaml } from './parse.ts';

/** The value of a node that was parsed without expressions. */
export function dataOf(node: Node): Value {
  if (node.type === 'list') return node.items.map(dataOf);
  if (node.type === 'map') return Object.fromEntries([...node.entries].map(([key, { value }]) => [key, dataOf(value)]));
  return node.type === 'literal' ? node.value : UNKNOWN;
}

/** Parses YAML or JSON as plain data, without expressions. Throws the first error, which quotes none of it. */
export function readData(file: SourceFile): Value {
  const diagnostics = new Diagnostics();
  const documents = parseYaml(hideAllFromExcerpts(file), diagnostics, { expressions: false });
  const mistake = diagnostics.all().find(({ severity }) => severity === 'error');
  if (mistake) throw new ManifestError(mistake.message, mistake.place, mistake.remedy);
  const [only, second] = documents.filter((node) => node.type !== 'literal' || node.value !== null);
  if (second) throw new ManifestError('there is more than one document', second.place, 'Remove the "---".');
  return only ? dataOf(only) : null;
}
