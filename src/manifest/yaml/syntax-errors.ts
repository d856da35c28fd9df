import type { Document, YAMLError } from 'yaml';
import type { Diagnostics } from '../../model/diagnostic.ts';
import { hideIfSecretsPossible, isConcealed, type SourceFile } from '../../model/source-location.ts';
import { type Mistake, ODD_SPACE, oddSpaceAt } from './lookalikes.ts';

export const QUOTE_IT = 'Put the whole value in quotes, as in \'${{ a ? "b" : "c" }}\'.';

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

const MISPLACED_SPACE = new RegExp(`(?<=(?:^|[-:,"'[\\]{}|>]) {0,200})${ODD_SPACE.source}`);

function likelyCause(file: SourceFile, start: number, line: string): Mistake | undefined {
  const tab = /^ *\t/.exec(line)?.[0].length;
  if (tab) return ['YAML cannot be indented with tabs', { file, offset: start + tab - 1, length: 1 }, 'Use spaces.'];
  const space = line.search(MISPLACED_SPACE);
  if (space >= 0) return oddSpaceAt(file, start + space);
  const control = line.search(/(?!\t)\p{Cc}/u);
  if (control >= 0) return ['this is a control character', { file, offset: start + control, length: 1 }, 'Remove it.'];
  if (/^([<=>|])\1{6}(?: |$)/.test(line))
    return ['this is the marker of a merge conflict', { file, offset: start, length: 7 }, 'Finish the merge.'];
  if (file.text.startsWith('```'))
    return ['this is a Markdown fence', { file, offset: 0, length: 3 }, 'Remove both ``` lines.'];
  return unquotedExpression(file, start, line);
}

/** The library's other messages may quote the source, so they are replaced where that may hold a secret. */
const QUOTES_NOTHING = new Set<YAMLError['code']>([
  'BAD_INDENT',
  'BLOCK_AS_IMPLICIT_KEY',
  'BLOCK_IN_FLOW',
  'MISSING_CHAR',
  'MULTILINE_IMPLICIT_KEY',
]);
const UNQUOTED: Partial<Record<YAMLError['code'], string>> = {
  BAD_DQ_ESCAPE: 'Invalid escape sequence',
  BAD_SCALAR_START: 'A value that starts with this character needs quotes',
  TAG_RESOLVE_FAILED: 'Unresolved tag',
};

function fromLibraryError({ code, message, pos }: YAMLError, file: SourceFile): Mistake {
  const place = { file, offset: pos[0], length: pos[1] - pos[0] };
  const remedies: Partial<Record<YAMLError['code'], string>> = {
    BAD_DQ_ESCAPE: 'Double the backslash, or use single quotes.',
    BLOCK_AS_IMPLICIT_KEY: 'Check the indentation, and quote a value that holds ": ".',
    MULTILINE_IMPLICIT_KEY: 'Look for a missing colon, comma or quote.',
    TAG_RESOLVE_FAILED: 'Quote a value that starts with "!". Use ${{ }} to refer to things.',
  };
  const said = isConcealed(place) && !QUOTES_NOTHING.has(code) ? (UNQUOTED[code] ?? 'Unexpected text') : message;
  return [`invalid YAML: ${said}`, place, remedies[code] ?? 'Check the indentation and the quotes here.'];
}

const MAX_EXAMINED = 200;

/**
 * Reports syntax errors, and returns whether there were any. Errors after the first are often its side effects, so they
 * are reported only if their cause is recognised.
 */
export function reportSyntax(document: Document, file: SourceFile, diagnostics: Diagnostics): boolean {
  const errors = [...document.errors, ...document.warnings.filter(({ code }) => code === 'TAG_RESOLVE_FAILED')];
  if (errors.length > 0) hideIfSecretsPossible(file);
  for (const [at, error] of errors.slice(0, MAX_EXAMINED).entries()) {
    const start = error.pos[0] === 0 ? 0 : file.text.lastIndexOf('\n', error.pos[0] - 1) + 1;
    const [line = ''] = file.text.slice(start, start + 2000).split('\n', 1);
    const mistake = likelyCause(file, start, line) ?? (at === 0 ? fromLibraryError(error, file) : undefined);
    if (mistake) diagnostics.error(...mistake);
  }
  return errors.length > 0;
}
