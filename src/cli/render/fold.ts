import { stripVTControlCharacters } from 'node:util';

/** A word, with the spaces before it. A quoted phrase, which may be a command to copy, is one word. */
const PHRASE = / *(?:"[^"]*"|\S)+/g;
const WORD = / *\S+/g;

const widthOf = (text: string) => stripVTControlCharacters(text).length;

function foldLine(line: string, columns: number): string {
  if (widthOf(line) <= columns) return line;
  const indent = ' '.repeat(line.length - line.trimStart().length + 2);
  const words = (line.match(PHRASE) ?? []).flatMap((phrase) =>
    widthOf(indent + phrase.trimStart()) > columns ? (phrase.match(WORD) ?? []) : phrase,
  );
  const lines: string[] = [];
  for (const word of words) {
    const last = lines.pop();
    if (last === undefined) lines.push(word);
    else if (widthOf(last + word) <= columns) lines.push(last + word);
    else lines.push(last, indent + word.trimStart());
  }
  return lines.join('\n');
}

/** Breaks long lines between words, and indents the continuation lines. A path or URL stays whole, however long. */
export function fold(text: string, columns: number): string {
  return text.replace(/.+/g, (line) => foldLine(line, columns));
}
