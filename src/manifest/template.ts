import { type ASTNode, Environment, ParseError } from '@marcbachmann/cel-js';
import { ManifestError } from './diagnostic.ts';
import type { Place } from './source.ts';

export interface Expression {
  readonly ast: ASTNode;
  /** Where the text between the braces stands. */
  readonly place: Place;
}

export type TemplatePart = string | Expression;

let parser: Environment | undefined;

/** The place of one node of an expression. */
export function placeIn({ place }: Pick<Expression, 'place'>, range: { start: number; end: number }): Place {
  if (range.end > place.length + 1) return place;
  return { file: place.file, offset: place.offset + range.start, length: range.end - range.start };
}

function parseExpression(source: string, place: Place): Expression {
  parser ??= new Environment({ unlistedVariablesAreDyn: true, enableOptionalTypes: true });
  try {
    return { ast: parser.parse(source).ast, place };
  } catch (error) {
    if (!(error instanceof ParseError)) throw error;
    throw new ManifestError(
      `invalid expression: ${error.summary}`,
      error.range ? placeIn({ place }, error.range) : place,
      'Expressions are CEL. Write $${{ for a literal ${{.',
    );
  }
}

/** The index of the `}}` that ends an expression, passing over strings and map literals. */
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

/** Splits text into literal runs and expressions. `place` covers the text as written, quotes and all. */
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
    if (close < 0) throw new ManifestError('this ${{ is never closed', opening, 'End it with }}, or write $${{.');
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
