import { type ASTNode, Environment, ParseError } from '@marcbachmann/cel-js';
import { ManifestError } from '../../model/diagnostic.ts';
import type { Place } from '../../model/source-location.ts';
import { ODD_SPACE } from '../yaml/lookalikes.ts';
import { childrenOf } from './syntax.ts';

export interface Expression {
  readonly ast: ASTNode;
  /** The place of the text between the braces. */
  readonly place: Place;
}

export type TemplatePart = string | Expression;

let parser: Environment | undefined;

/** The place of one node of an expression. */
export function placeIn({ place }: Pick<Expression, 'place'>, range: { start: number; end: number }): Place {
  if (range.end > place.length + 1) return place;
  return { file: place.file, offset: place.offset + range.start, length: range.end - range.start };
}

const MAX_DEPTH = 250;
const STRING = /("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')/;
const NON_ASCII_LETTER = /(?!\p{ASCII})[\p{L}\p{M}\p{N}]/u;
const RESERVED_WORD =
  /\b(?:as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return|var|void|while)\b/;
const INVALID_IN_CEL = new RegExp(
  [STRING, ODD_SPACE, NON_ASCII_LETTER, RESERVED_WORD].map(({ source }) => source).join('|'),
  'gsu',
);

/**
 * CEL allows only ASCII names, and reserves words that it never uses. Replaces such names with "x"s of the same length
 * for parsing. `restoreNames` puts them back.
 */
function maskNames(source: string): string {
  return source.replace(
    INVALID_IN_CEL,
    (match, quoted) => quoted ?? (ODD_SPACE.test(match) ? ' ' : 'x'.repeat(match.length)),
  );
}

function tooDeep(place: Place): ManifestError {
  return new ManifestError(`this expression is more than ${MAX_DEPTH} operations deep`, place, 'Split it into locals.');
}

/** Puts back the names that `maskNames` replaced, and refuses an expression that is nested too deeply. */
function restoreNames(node: ASTNode, source: string, place: Place, depth: number): void {
  if (depth > MAX_DEPTH) throw tooDeep(place);
  const written = (name: string) => source.slice(node.end - name.length, node.end);
  if (node.op === 'id') Object.assign(node, { args: written(node.args) });
  if (node.op === '.' || node.op === '.?') Object.assign(node.args, { 1: written(node.args[1]) });
  for (const child of childrenOf(node)) restoreNames(child, source, place, depth + 1);
}

/** Patterns of common syntax errors, each with its remedy. */
const SYNTAX_HINTS: readonly (readonly [RegExp, string])[] = [
  [/^\s*$/, 'Put an expression between the braces.'],
  [/[“”‘’]/, 'Use straight quotes.'],
  [/\$\{\{/, 'Inside an expression, write names without ${{ }}, and join text with +.'],
  [/[[{]\s*for\s/, 'Write a loop as list.map(x, …) or list.filter(x, …).'],
  [/\s(and|or)\s|^\s*not\s/, 'Write &&, || and ! for and, or and not.'],
  [/[^|]\|[^|]/, 'There are no filters. Write upper(x), or x.orValue(fallback).'],
  [/[^=!<>]=[^=]/, 'Compare with ==, and write a map as {"key": value}.'],
  [/\\[dwsDWS.]/, 'Write a pattern as a raw string, as in r"\\d+".'],
];

function parseExpression(source: string, place: Place): Expression {
  parser ??= new Environment({ unlistedVariablesAreDyn: true, enableOptionalTypes: true });
  try {
    const { ast } = parser.parse(maskNames(source));
    restoreNames(ast, source, place, 0);
    return { ast, place };
  } catch (error) {
    if (error instanceof RangeError) throw tooDeep(place);
    if (!(error instanceof ParseError)) throw error;
    throw new ManifestError(
      `invalid expression: ${error.summary}`,
      error.range ? placeIn({ place }, error.range) : place,
      SYNTAX_HINTS.find(([pattern]) => pattern.test(source))?.[1] ??
        'Expressions are CEL. Write $${{ for a literal ${{.',
    );
  }
}

/** Returns the index of the `}}` that ends an expression, skipping strings and map literals. */
function findEnd(text: string, from: number): number {
  let depth = 0;
  for (let at = from; at < text.length; at++) {
    const character = text.charAt(at);
    if (character === '"' || character === "'") {
      const quote = text.startsWith(character.repeat(3), at) ? character.repeat(3) : character;
      const raw = /[rR]/.test(text.charAt(at - 1));
      at += quote.length;
      while (at < text.length && !text.startsWith(quote, at)) at += !raw && text[at] === '\\' ? 2 : 1;
      at += quote.length - 1;
    } else if (character === '{') depth++;
    else if (character === '}' && depth > 0) depth--;
    else if (text.startsWith('}}', at)) return at;
  }
  return -1;
}

/** Splits text into literal text and expressions. `place` covers the text as written, including any quotes. */
export function parseTemplate(text: string, place: Place): TemplatePart[] {
  const written = place.file.text.slice(place.offset, place.offset + place.length);
  const parts: TemplatePart[] = [];
  let literal = '';
  let done = 0;
  let writtenAt = -1;
  for (let open = text.indexOf('${{'); open >= 0; open = text.indexOf('${{', done)) {
    writtenAt = written.indexOf('${{', writtenAt + 1);
    if (open > done && text[open - 1] === '$') {
      literal += `${text.slice(done, open - 1)}\${{`;
      done = open + 3;
      continue;
    }
    const close = findEnd(text, open + 3);
    const opening = writtenAt < 0 ? place : { file: place.file, offset: place.offset + writtenAt, length: 3 };
    if (close < 0) {
      const commented = /^ +#/.test(
        place.file.text.slice(place.offset + place.length, place.offset + place.length + 80),
      );
      const remedy = commented
        ? 'YAML reads " #" as a comment. Put the whole value in quotes.'
        : 'End it with }}, or write $${{.';
      throw new ManifestError('this ${{ is never closed', opening, remedy);
    }
    literal += text.slice(done, open);
    if (literal) parts.push(literal);
    literal = '';
    const source = text.slice(open + 3, close);
    const inner = writtenAt < 0 ? place : { file: place.file, offset: opening.offset + 3, length: source.length };
    parts.push(parseExpression(source, inner));
    done = close + 2;
  }
  literal += text.slice(done);
  if (literal) parts.push(literal);
  return parts;
}
