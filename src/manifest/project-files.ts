import { closeSync, openSync, readdirSync, readSync } from 'node:fs';
import { codeOf, messageOf, UserError } from '../util/errors.ts';
import { formatSize, KiB, MiB } from '../util/units.ts';

const MAX_FILE_BYTES = 16 * MiB;

/** Every read of a project's files and environment goes through this, so that a run can record or replay its inputs. */
export interface ProjectFiles {
  read(path: string): Buffer;
  list(directory: string): string[];
  env(name: string): string | undefined;
}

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

function encodingOf([first, second]: Buffer): string {
  // Without a byte-order mark, UTF-16 is recognised by the zero byte in its first character.
  if ((first === 0xff && second === 0xfe) || (first && second === 0)) return 'utf-16le';
  return (first === 0xfe && second === 0xff) || (first === 0 && second) ? 'utf-16be' : 'utf-8';
}

/** Decodes UTF-8 or UTF-16, drops byte-order marks and normalises line endings. `invalidAt` is the first bad offset. */
export function decodeText(bytes: Buffer): { text: string; invalidAt?: number } {
  const decode = (fatal: boolean) =>
    new TextDecoder(encodingOf(bytes), { fatal })
      .decode(bytes)
      .replace(/\r\n?/g, '\n')
      // Concatenating files leaves their byte-order marks at the starts of lines.
      .replace(/^\ufeff+/gm, '');
  try {
    const text = decode(true);
    return text.includes('\0') ? { text, invalidAt: text.indexOf('\0') } : { text };
  } catch {
    const text = decode(false);
    return { text, invalidAt: Math.max(0, text.indexOf('\ufffd')) };
  }
}
