import { readdirSync, readFileSync } from 'node:fs';

/** All reading of a project goes through this, so that a run can record or replay its inputs. */
export interface ProjectFiles {
  read(path: string): Buffer;
  list(directory: string): string[];
  env(name: string): string | undefined;
}

export const diskFiles: ProjectFiles = {
  read: (path) => readFileSync(path),
  list: (directory) => readdirSync(directory),
  env: (name) => process.env[name],
};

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
  readonly sourceLine: string;
}

export function positionOf({ file, offset }: Place): Position {
  const start = offset === 0 ? 0 : file.text.lastIndexOf('\n', offset - 1) + 1;
  const end = file.text.indexOf('\n', offset);
  let line = 1;
  for (let at = file.text.indexOf('\n'); at >= 0 && at < start; at = file.text.indexOf('\n', at + 1)) line++;
  const sourceLine = file.text.slice(start, end < 0 ? undefined : end);
  return { file: file.name, line, column: offset - start + 1, sourceLine };
}

export function formatPlace(place: Place): string {
  const { file, line, column } = positionOf(place);
  return `${file}:${line}:${column}`;
}

/** Text as editors save it: UTF-8 or UTF-16, with any byte-order mark and line ending. */
export function decodeText(bytes: Buffer): string {
  let encoding = 'utf-8';
  if (bytes[0] === 0xff && bytes[1] === 0xfe) encoding = 'utf-16le';
  if (bytes[0] === 0xfe && bytes[1] === 0xff) encoding = 'utf-16be';
  return new TextDecoder(encoding).decode(bytes).replace(/\r\n?/g, '\n');
}
