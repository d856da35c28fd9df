/** Judges YAML text as PyYAML, cloud-init's parser, would. Faults never quote the text, which may hold secrets. */
import { DEFAULT_SCHEMA, load, Type, YAMLException } from 'js-yaml';
import { Parser, parseDocument } from 'yaml';
import { isRecord } from '../../../util/json.ts';

const schema = DEFAULT_SCHEMA.extend(new Type('tag:yaml.org,2002:python/unicode', { kind: 'scalar' }));

export interface YamlFault {
  readonly what: string;
  readonly line: number;
  /** Both parsers reject the text. Each is stricter than PyYAML in some ways, so one alone is no proof. */
  readonly isCertain: boolean;
}

/** PyYAML takes a tab only in quotes, a block of text or a comment. Returns the offset of the first other. */
function strayTab(text: string): number | undefined {
  if (!text.includes('\t')) return undefined;
  const offsets: number[] = [];
  JSON.stringify([...new Parser().parse(text)], (_, token: unknown) => {
    if (isRecord(token) && (token.type === 'space' || token.type === 'scalar') && String(token.source).includes('\t'))
      offsets.push(Number(token.offset) + String(token.source).indexOf('\t'));
    return token;
  });
  return offsets.sort((a, b) => a - b)[0];
}

/** Keys may repeat, as in PyYAML, where the last wins. */
export function readAsPyYaml(text: string): { readonly value?: unknown; readonly fault?: YamlFault } {
  try {
    const value = load(text, { schema, json: true });
    const tab = strayTab(text);
    if (tab === undefined) return { value };
    return { value, fault: { what: 'a tab', line: text.slice(0, tab).split('\n').length, isCertain: false } };
  } catch (error) {
    const [other] = parseDocument(text, { version: '1.1', uniqueKeys: false }).errors;
    const known = error instanceof YAMLException ? error : undefined;
    const what =
      other?.code.toLowerCase().replaceAll('_', ' ') ??
      /unknown tag|unidentified alias|non-printable/.exec(known?.reason ?? '')?.[0];
    const line = other?.linePos?.[0].line ?? (known?.mark?.line ?? 0) + 1;
    return { fault: { what: what ?? 'a fault', line, isCertain: other !== undefined } };
  }
}
