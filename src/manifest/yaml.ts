import { type Document, isAlias, isMap, isScalar, isSeq, parseAllDocuments, type Scalar, type YAMLMap } from 'yaml';
import type { Diagnostics } from './diagnostic.ts';
import type { Entry, Node } from './node.ts';
import { formatPlace, type Place, type SourceFile } from './source.ts';
import { parseTemplate } from './template.ts';

class Converter {
  private readonly anchors = new Map<string, Node>();

  constructor(
    private readonly file: SourceFile,
    private readonly diagnostics: Diagnostics,
  ) {}

  convert(yaml: unknown, fallback: Place): Node {
    if (isAlias(yaml)) {
      const place = this.placeOf(yaml.range, fallback);
      const target = this.anchors.get(yaml.source);
      if (!target) this.diagnostics.error(`no anchor &${yaml.source} comes before this`, place, 'Define it above.');
      return target ?? { type: 'invalid', place };
    }
    if (!isScalar(yaml) && !isSeq(yaml) && !isMap(yaml)) return { type: 'literal', place: fallback, value: null };
    const place = this.placeOf(yaml.range, fallback);
    let node: Node;
    if (isScalar(yaml)) node = this.scalar(yaml, place);
    else if (isMap(yaml)) node = this.map(yaml, place);
    else node = { type: 'list', place, items: yaml.items.map((item) => this.convert(item, place)) };
    if (yaml.anchor) this.anchors.set(yaml.anchor, node);
    return node;
  }

  private placeOf(range: readonly number[] | null | undefined, fallback: Place): Place {
    const [start, end] = range ?? [];
    return start === undefined || end === undefined
      ? fallback
      : { file: this.file, offset: start, length: end - start };
  }

  private scalar({ value, source }: Scalar, place: Place): Node {
    if (value === null || typeof value === 'boolean') return { type: 'literal', place, value };
    // A number that would not print as it was written, such as 22.10 or 0644, keeps its spelling.
    if (typeof value === 'number' && String(value) === source) return { type: 'literal', place, value };
    const text = typeof value === 'string' ? value : (source ?? '');
    if (!text.includes('${{')) return { type: 'literal', place, value: text };
    const parts = this.diagnostics.attempt(() => parseTemplate(text, place));
    return parts ? { type: 'template', place, parts } : { type: 'invalid', place };
  }

  private map(yaml: YAMLMap, place: Place): Node {
    const entries = new Map<string, Entry>();
    const merged: Node[] = [];
    for (const pair of yaml.items) {
      if (!isScalar(pair.key)) {
        this.diagnostics.error('a key must be plain text', place, 'Quote a value that starts with { or [.');
        continue;
      }
      const key = this.placeOf(pair.key.range, place);
      const name = pair.key.source ?? String(pair.key.value);
      const value = this.convert(pair.value, key);
      const earlier = entries.get(name);
      if (name === '<<' && pair.key.type === 'PLAIN') merged.push(...(value.type === 'list' ? value.items : [value]));
      else if (earlier) {
        this.diagnostics.error(
          `duplicate key "${name}"`,
          key,
          `Keep this one or the one at ${formatPlace(earlier.key)}.`,
        );
      } else entries.set(name, { key, value });
    }
    for (const source of merged) {
      if (source.type === 'map') {
        for (const [name, entry] of source.entries) if (!entries.has(name)) entries.set(name, entry);
      } else if (source.type !== 'invalid') {
        this.diagnostics.error('<< merges maps only', source.place, 'Point it at the anchor of a map.');
      }
    }
    return { type: 'map', place, entries };
  }
}

function reportSyntax(document: Document, file: SourceFile, diagnostics: Diagnostics): void {
  const lines = new Set<number>();
  for (const { message, pos } of document.errors) {
    // One slip tends to raise several errors on its line.
    const line = file.text.lastIndexOf('\n', pos[0] - 1);
    if (lines.has(line)) continue;
    lines.add(line);
    const place = { file, offset: pos[0], length: pos[1] - pos[0] };
    diagnostics.error(`invalid YAML: ${message}`, place, 'Check the indentation and the quotes here.');
  }
}

/** One node for each sound document of the file. */
export function parseYaml(file: SourceFile, diagnostics: Diagnostics): Node[] {
  // The library's own check for duplicate keys is quadratic.
  return parseAllDocuments(file.text, { uniqueKeys: false, prettyErrors: false }).map((document) => {
    const start = { file, offset: 0, length: 0 };
    if (document.errors.length === 0) return new Converter(file, diagnostics).convert(document.contents, start);
    reportSyntax(document, file, diagnostics);
    return { type: 'invalid', place: start };
  });
}
