import type { Document, YAMLError } from 'yaml';
import type { Diagnostics } from '../../model/diagnostic.ts';
import { isConcealed, type Place, type SourceFile } from '../../model/source-location.ts';

export const QUOTE_IT = 'Put the whole value in quotes, as in \'${{ a ? "b" : "c" }}\'.';

type Mistake = readonly [message: string, place: Place, remedy: string];

/** Finds an unquoted expression that YAML misparsed, because it is inside [ ] or { }, or contains ": ". */
function unquotedExpression(file: SourceFile, start: number, line: string): Mistake | undefined {
  const tokens = /(?<=^|[\s[{,:])(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')|\$\{\{.*?(?:\}\}|$)|(?<=^|[\s[{,])[[{]|[\]}]/g;
  const continuesFlow = /(?:^|\n)[^\n#]*[[{,]\s*$/.test(file.text.slice(Math.max(0, start - 200), start));
  let depth = continuesFlow ? 1 : 0;
  for (const { 0: token, index } of line.matchAll(tokens)) {
    if (token === '[' || token === '{') depth++;
    if (token === ']' || token === '}') depth--;
    if (!token.startsWith('${{')) continue;
    const place = { file, offset: start + index, length: token.length };
    if (depth > 0) return ['an expression inside [ ] or { } must be quoted', place, 'Write it as in ["${{ lab }}"].'];
    if (token.includes(': ')) return ['an expression with ": " in it must be quoted', place, QUOTE_IT];
  }
  return undefined;
}

function likelyCause(file: SourceFile, start: number, line: string): Mistake | undefined {
  const tab = /^ *\t/.exec(line)?.[0].length;
  if (tab) return ['YAML cannot be indented with tabs', { file, offset: start + tab - 1, length: 1 }, 'Use spaces.'];
  const space = /(?<=^ *|[:-])\u00a0/.exec(line)?.index;
  if (space !== undefined)
    return ['this is a no-break space', { file, offset: start + space, length: 1 }, 'Use a plain space.'];
  if (file.text.startsWith('```'))
    return ['this is a Markdown fence', { file, offset: 0, length: 3 }, 'Remove both ``` lines.'];
  return unquotedExpression(file, start, line);
}

function fromLibraryError({ code, message, pos }: YAMLError, file: SourceFile): Mistake {
  const place = { file, offset: pos[0], length: pos[1] - pos[0] };
  const remedies: Partial<Record<YAMLError['code'], string>> = {
    BAD_DQ_ESCAPE: 'Use single quotes, in which a backslash is plain text.',
    BLOCK_AS_IMPLICIT_KEY: 'Check the indentation, and quote a value that holds ": ".',
    TAG_RESOLVE_FAILED: 'Quote a value that starts with "!". Use ${{ }} to refer to things.',
  };
  // The library's message may quote the source, so omit it where that holds a secret.
  const said = isConcealed(place) ? 'invalid YAML' : `invalid YAML: ${message}`;
  return [said, place, remedies[code] ?? 'Check the indentation and the quotes here.'];
}

const MAX_EXAMINED = 200;

/**
 * Reports syntax errors, and returns whether there were any. Errors after the first are often its side effects, so they
 * are reported only if their cause is recognised.
 */
export function reportSyntax(document: Document, file: SourceFile, diagnostics: Diagnostics): boolean {
  const errors = [...document.errors, ...document.warnings.filter(({ code }) => code === 'TAG_RESOLVE_FAILED')];
  for (const [at, error] of errors.slice(0, MAX_EXAMINED).entries()) {
    const start = error.pos[0] === 0 ? 0 : file.text.lastIndexOf('\n', error.pos[0] - 1) + 1;
    const [line = ''] = file.text.slice(start, start + 2000).split('\n', 1);
    const mistake = likelyCause(file, start, line) ?? (at === 0 ? fromLibraryError(error, file) : undefined);
    if (mistake) diagnostics.error(...mistake);
  }
  return errors.length > 0;
}
