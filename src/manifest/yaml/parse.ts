import { isAlias, isMap, isScalar, isSeq, type Scalar, type YAMLMap } from 'yaml';
import type { Diagnostics } from '../../model/diagnostic.ts';
import {
  formatPlace,
  hideIfSecretsPossible,
  isConcealed,
  type Place,
  type SourceFile,
} from '../../model/source-location.ts';
import { parseTemplate } from '../expr/template.ts';
import { CHARACTERS_PER_WEIGHT, formatLimit, LIMITS, LimitError, tooDeepValue } from '../limits.ts';
import { readDocuments } from './documents.ts';
import { lookalikeIn, mistakeInJson } from './lookalikes.ts';
import type { Entry, Node } from './node.ts';
import { QUOTE_IT, reportSyntax } from './syntax-errors.ts';

export interface YamlOptions {
  /** If false, `${{` is plain text. */
  readonly expressions: boolean;
}

/** The library accepts these tags, but a value has no such type. Each maps to what is read in its place. */
const IGNORED_TAGS: ReadonlyMap<string, string> = new Map([
  ['!!binary', 'its base64 text'],
  ['!!set', 'a map of nulls'],
]);
/** The items under these tags would be lost. */
const UNSUPPORTED_TAGS = ['!!omap', '!!pairs'];

const BINARY_REMEDY =
  'Add "encoding: b64" ("gz+b64" for gzip), which replaces an existing machine. To keep that as it is, only remove the tag.';

class Converter {
  private readonly anchors = new Map<string, { node: Node; weight: number; depth: number }>();
  /** The weight of everything converted so far, with aliases expanded. */
  private weight = 0;
  private aliasWeight = 0;
  private level = 0;
  /** The deepest level that the current node has reached, with aliases expanded. */
  private deepest = 0;

  constructor(
    private readonly file: SourceFile,
    private readonly diagnostics: Diagnostics,
    private readonly options: YamlOptions,
  ) {}

  convert(yaml: unknown, fallback: Place): Node {
    if (isAlias(yaml)) return this.alias(yaml.source, this.placeOf(yaml.range, fallback));
    if (!isScalar(yaml) && !isSeq(yaml) && !isMap(yaml)) return { type: 'literal', place: fallback, value: null };
    const place = this.placeOf(yaml.range, fallback);
    const tag = yaml.tag?.replace('tag:yaml.org,2002:', '!!') ?? '';
    if (UNSUPPORTED_TAGS.includes(tag)) {
      this.refuse(`the tag ${tag} is not supported`, place, 'Remove the tag, and write a plain list or map.');
      return { type: 'invalid', place };
    }
    const readAs = IGNORED_TAGS.get(tag);
    if (readAs) {
      hideIfSecretsPossible(this.file);
      const message = `the tag ${tag} is ignored, and the value is ${readAs}`;
      this.diagnostics.add({ severity: 'warning', message, place, remedy: 'Remove the tag.' });
    }
    const before = this.weight;
    this.weight += isScalar(yaml) ? 1 + Math.floor(place.length / CHARACTERS_PER_WEIGHT) : 1;
    const outerDeepest = this.deepest;
    this.deepest = ++this.level;
    let node: Node;
    if (isScalar(yaml)) node = this.scalar(yaml, place);
    else if (isMap(yaml)) node = this.map(yaml, place);
    else node = { type: 'list', place, items: yaml.items.map((item) => this.convert(item, place)) };
    const depth = this.deepest - --this.level;
    this.deepest = Math.max(this.deepest, outerDeepest);
    if (yaml.anchor) this.anchors.set(yaml.anchor, { node, weight: this.weight - before, depth });
    return node;
  }

  refuse(message: string, place: Place, remedy?: string): void {
    hideIfSecretsPossible(this.file);
    this.diagnostics.error(message, place, remedy);
  }

  /** Whether an error about the structure may quote what is at `place`. */
  private canQuote(place: Place): boolean {
    hideIfSecretsPossible(this.file);
    return !isConcealed(place);
  }

  /** Reports characters that only look like YAML's syntax. Returns true if they made YAML misread the structure. */
  private isMisread({ type }: Scalar, place: Place, role: 'key' | 'value'): boolean {
    const found = type === 'PLAIN' ? lookalikeIn(place, role) : undefined;
    if (found?.severity === 'error') hideIfSecretsPossible(this.file);
    if (found) this.diagnostics.add(found);
    return found?.severity === 'error';
  }

  private alias(name: string, place: Place): Node {
    const target = this.anchors.get(name);
    if (!target) {
      const anchor = this.canQuote(place) ? `anchor &${name}` : 'such anchor';
      this.refuse(`no ${anchor} comes before this`, place, 'Define it above, or quote text that starts with *.');
      return { type: 'invalid', place };
    }
    this.deepest = Math.max(this.deepest, this.level + target.depth);
    if (this.deepest > LIMITS.valueNesting) throw tooDeepValue(place);
    this.weight += target.weight;
    this.aliasWeight += target.weight;
    if (this.aliasWeight <= LIMITS.aliasWeight) return target.node;
    const message = `the aliases of this file expand to more than ${formatLimit(LIMITS.aliasWeight)} values`;
    throw new LimitError(message, place, 'Look for aliases of aliases. Repeat resources with count or for_each.');
  }

  /** Rejects a key that holds an expression, or part of one that YAML split at ": ". */
  private isValidKey(name: string, place: Place): boolean {
    if (!this.options.expressions || !name.includes('${{')) return true;
    if (name.includes('}}')) {
      this.refuse('a key cannot hold an expression', place, "Compute the whole map: '${{ {key: value} }}'.");
    } else this.refuse('an expression with ": " in it must be quoted', place, QUOTE_IT);
    return false;
  }

  private placeOf(range: readonly number[] | null | undefined, fallback: Place): Place {
    const [start, end] = range ?? [];
    return start === undefined || end === undefined
      ? fallback
      : { file: this.file, offset: start, length: end - start };
  }

  /** In `{a:b}` and `{a: b,c}`, YAML finds a key without a value. Returns true if that is refused. */
  private isStrayKey(name: string, place: Place, followsValue: boolean): boolean {
    if (name.includes(':')) {
      this.refuse('a colon needs a space after it', place, 'Write "key: value", or quote the key.');
      return true;
    }
    if (!followsValue) return false;
    // If the key may be the rest of a password, it must go no further, because messages and plans show keys.
    const severity = this.canQuote(place) ? 'warning' : 'error';
    const remedy = 'Quote a value that holds a comma, or write "key: null".';
    this.diagnostics.add({ severity, message: 'this is a key with no value', place, remedy });
    return severity === 'error';
  }

  /** A write_files entry with !!binary would put base64 text into the guest's file, unless it names its encoding. */
  private checkFileContent(yaml: YAMLMap, place: Place): void {
    const content = yaml.get('content', true);
    if (!isScalar(content) || content.tag !== 'tag:yaml.org,2002:binary' || !yaml.has('path')) return;
    content.tag = undefined;
    if (!/b(ase)?64$/.test(String(yaml.get('encoding'))))
      this.refuse('the tag !!binary would not reach the guest', this.placeOf(content.range, place), BINARY_REMEDY);
  }

  private scalar(yaml: Scalar, place: Place): Node {
    const { value, source } = yaml;
    if (value === null || typeof value === 'boolean') return { type: 'literal', place, value };
    // Keep a number such as 22.10 or 0644 as text, because it would not print as it was written.
    if (typeof value === 'number' && String(value) === source) return { type: 'literal', place, value };
    if (this.isMisread(yaml, place, 'value')) return { type: 'invalid', place };
    const text = typeof value === 'string' ? value : (source ?? '');
    if (!this.options.expressions || !text.includes('${{')) return { type: 'literal', place, value: text };
    const parts = this.diagnostics.attempt(() => parseTemplate(text, place));
    return parts ? { type: 'template', place, parts } : { type: 'invalid', place };
  }

  private map(yaml: YAMLMap, place: Place): Node {
    const entries = new Map<string, Entry>();
    const merged: Node[] = [];
    this.checkFileContent(yaml, place);
    let hasValues = false;
    for (const pair of yaml.items) {
      if (!isScalar(pair.key)) {
        this.refuse(
          'a key must be plain text',
          place,
          'Write an expression as ${{ … }}, and quote text that starts with { or [.',
        );
        return { type: 'invalid', place };
      }
      const key = this.placeOf(pair.key.range, place);
      const name = pair.key.source ?? String(pair.key.value);
      if (this.isMisread(pair.key, key, 'key') || !this.isValidKey(name, key)) return { type: 'invalid', place };
      const isBare = yaml.flow && pair.value === null && pair.key.type === 'PLAIN';
      if (isBare && this.isStrayKey(name, key, hasValues)) return { type: 'invalid', place };
      hasValues ||= pair.value !== null;
      const value = this.convert(pair.value, key);
      const earlier = entries.get(name);
      if (name === '<<' && pair.key.type === 'PLAIN') merged.push(...(value.type === 'list' ? value.items : [value]));
      else if (earlier) {
        this.refuse(
          this.canQuote(key) ? `duplicate key "${name}"` : 'duplicate key',
          key,
          `Keep this one or the one at ${formatPlace(earlier.key)}.`,
        );
      } else entries.set(name, { key, value });
    }
    for (const source of merged) {
      if (source.type === 'map') {
        for (const [name, entry] of source.entries) if (!entries.has(name)) entries.set(name, entry);
      } else if (source.type !== 'invalid') {
        this.refuse('<< merges maps only', source.place, 'Point it at the anchor of a map.');
      }
    }
    return { type: 'map', place, entries };
  }
}

/** Returns one node for each document of the file. */
export function parseYaml(
  file: SourceFile,
  diagnostics: Diagnostics,
  options: YamlOptions = { expressions: true },
): Node[] {
  const converter = new Converter(file, diagnostics, options);
  const start = { file, offset: 0, length: 0 };
  const invalid: Node = { type: 'invalid', place: start };
  const mistake = mistakeInJson(file);
  if (mistake) {
    converter.refuse(...mistake);
    return [invalid];
  }
  try {
    return Array.from(readDocuments(file), (document) =>
      reportSyntax(document, file, diagnostics) ? invalid : converter.convert(document.contents, start),
    );
  } catch (error) {
    hideIfSecretsPossible(file);
    throw error;
  }
}
