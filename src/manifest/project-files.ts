import { closeSync, openSync, readdirSync, readSync } from 'node:fs';
import { codeOf, messageOf, UserError } from '../util/errors.ts';
import type { Json } from '../util/json.ts';
import { formatSize, KiB, MiB } from '../util/units.ts';

const MAX_FILE_BYTES = 16 * MiB;

/** Every read of a project's files and environment goes through this, so that a run can record or replay its inputs. */
export interface ProjectFiles {
  read(path: string): Buffer;
  list(directory: string): string[];
  env(name: string): string | undefined;
  /** Returns what the command printed. Without this and the next, such values are unknown, as in `validate`. */
  readonly run?: (command: VariableCommand) => Promise<string>;
  readonly readStack?: (reference: StackReference) => Promise<StackOutputs>;
}

export interface VariableCommand {
  /** That of the variable. */
  readonly name: string;
  readonly argv: readonly string[];
  readonly directory: string;
  readonly timeoutMs: number;
}

export interface StackReference {
  readonly project?: string;
  readonly stack: string;
  /** A path or a URL, if it is not in the reader's own state. */
  readonly state?: string;
  readonly passphrase?: string;
}

export type StackOutputs = Readonly<Record<string, { readonly value: Json; readonly sensitive: boolean }>>;

/** Reads in chunks, because the size of a pipe or a device is not known in advance. */
function readBounded(path: string): Buffer {
  const descriptor = openSync(path, 'r');
  try {
    const pieces: Buffer[] = [];
    for (let total = 0; total <= MAX_FILE_BYTES; ) {
      const piece = Buffer.allocUnsafe(64 * KiB);
      const count = readSync(descriptor, piece);
      if (count === 0) return Buffer.concat(pieces);
      pieces.push(piece.subarray(0, count));
      total += count;
    }
    throw new UserError(`it is larger than the limit of ${formatSize(MAX_FILE_BYTES)}`);
  } finally {
    closeSync(descriptor);
  }
}

export const diskFiles: ProjectFiles = {
  read: readBounded,
  list: (directory) => readdirSync(directory),
  env: (name) => process.env[name],
};

/** Describes why a read failed, without the path, which may be secret. */
export function whyUnreadable(error: unknown): string {
  const reasons: Record<string, string> = {
    ENOENT: 'there is no such file',
    ENOTDIR: 'there is no such file',
    EISDIR: 'it is a folder',
    EACCES: 'permission denied',
  };
  const code = codeOf(error);
  return code === undefined ? messageOf(error) : (reasons[code] ?? code);
}

/** YAML's rule: UTF-16, as Windows PowerShell writes it, starts with a byte-order mark or has a zero in its first character. */
function encodingOf([first, second]: Buffer): string {
  if ((first === 0xff && second === 0xfe) || (first && second === 0)) return 'utf-16le';
  return (first === 0xfe && second === 0xff) || (first === 0 && second) ? 'utf-16be' : 'utf-8';
}

/** Returns the text with LF line endings and no byte-order marks, or undefined if the bytes are not valid text. */
export function decodeText(bytes: Buffer): string | undefined {
  let text: string;
  try {
    text = new TextDecoder(encodingOf(bytes), { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
  // Concatenating files leaves their byte-order marks at the starts of lines.
  return text.includes('\0') ? undefined : text.replace(/\r\n?/g, '\n').replace(/^\ufeff+/gm, '');
}

/** For a message about bytes that `decodeText` refused: the text before the first one that is not UTF-8. */
export function readableStart(bytes: Buffer): string {
  return bytes.toString().split(/[\0\ufffd]/, 1)[0] ?? '';
}
