/** Places in the source files of a project, for messages. */
import { secretsIn } from './redaction.ts';

export interface SourceFile {
  /** Absolute. */
  readonly path: string;
  /** Relative to the project, as messages show it. */
  readonly name: string;
  readonly text: string;
}

export interface Place {
  readonly file: SourceFile;
  readonly offset: number;
  readonly length: number;
}

export interface Position {
  readonly file: string;
  readonly line: number;
  readonly column: number;
  /** Absent if the line holds a secret. */
  readonly sourceLine?: string;
}

const concealed = new WeakMap<SourceFile, Place[]>();

/** A secret is recognised by its spelling too, because a mistake may keep vmctl from learning that it is one. */
const LOOKS_SECRET = new RegExp(
  [
    String.raw`(?:pas+w[a-z]{0,4}|passphrase|secret|token|private_key)["']?\s?[:=]\s{0,9}(?!["']?\$\{\{|\{ ?kind:)\S`,
    String.raw`sensitive\(\s?r?["']`,
    String.raw`://[^\s/:]{0,200}:(?!\d+/)[^@]{1,200}@`,
    String.raw`://[^\s?]{1,500}\?[^\s=]{1,200}=`,
  ].join('|'),
  'i',
);
/** Where a secret can be written under any name: the default of a sensitive variable, and the inputs of a module. */
const MAY_DECLARE_SECRET = /\b(?:sensitive|inputs)\b(?!\()/;

/** Marks a place as holding a secret, so that messages do not quote its line. */
export function hideFromExcerpts(place: Place): void {
  const places = concealed.get(place.file);
  if (places) places.push(place);
  else concealed.set(place.file, [place]);
}

export function hideAllFromExcerpts(file: SourceFile): SourceFile {
  concealed.set(file, [{ file, offset: 0, length: file.text.length }]);
  return file;
}

const examined = new WeakSet<SourceFile>();

/** For a file whose structure is broken. Nothing then tells where its secrets are, so if it may have one, all is hidden. */
export function hideIfSecretsPossible(file: SourceFile): void {
  if (examined.has(file)) return;
  examined.add(file);
  if (LOOKS_SECRET.test(file.text) || MAY_DECLARE_SECRET.test(file.text)) hideAllFromExcerpts(file);
}

export function isConcealed({ file, offset }: Place, length = 0): boolean {
  return (concealed.get(file) ?? []).some(
    (part) => part.offset <= offset + length && offset <= part.offset + part.length,
  );
}

/** Searching a longer line for secrets would be slow, so it is not quoted. */
const MOST_COLUMNS_SEARCHED = 10_000;

export function positionOf({ file, offset }: Place): Position {
  const start = offset === 0 ? 0 : file.text.lastIndexOf('\n', offset - 1) + 1;
  const end = file.text.indexOf('\n', offset);
  let line = 1;
  for (let at = file.text.indexOf('\n'); at >= 0 && at < start; at = file.text.indexOf('\n', at + 1)) line++;
  const text = file.text.slice(start, end < 0 ? undefined : end);
  const isSecret =
    text.length > MOST_COLUMNS_SEARCHED ||
    isConcealed({ file, offset: start, length: 0 }, text.length) ||
    LOOKS_SECRET.test(text) ||
    secretsIn(text).length > 0;
  return { file: file.name, line, column: offset - start + 1, sourceLine: isSecret ? undefined : text };
}

export function formatPlace(place: Place): string {
  const { file, line, column } = positionOf(place);
  return `${file}:${line}:${column}`;
}
