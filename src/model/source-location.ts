/** Places in the source files of a project, for messages. */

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

/** Marks a place as holding a secret, so that messages do not quote its line. */
export function hideFromExcerpts(place: Place): void {
  concealed.set(place.file, [...(concealed.get(place.file) ?? []), place]);
}

export function isConcealed({ file, offset }: Place, length = 0): boolean {
  return (concealed.get(file) ?? []).some(
    (part) => part.offset <= offset + length && offset <= part.offset + part.length,
  );
}

export function positionOf({ file, offset }: Place): Position {
  const start = offset === 0 ? 0 : file.text.lastIndexOf('\n', offset - 1) + 1;
  const end = file.text.indexOf('\n', offset);
  let line = 1;
  for (let at = file.text.indexOf('\n'); at >= 0 && at < start; at = file.text.indexOf('\n', at + 1)) line++;
  const text = file.text.slice(start, end < 0 ? undefined : end);
  const sourceLine = isConcealed({ file, offset: start, length: 0 }, text.length) ? undefined : text;
  return { file: file.name, line, column: offset - start + 1, sourceLine };
}

export function formatPlace(place: Place): string {
  const { file, line, column } = positionOf(place);
  return `${file}:${line}:${column}`;
}
