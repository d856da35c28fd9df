/** The local side of a provision step's `upload`. */
import { createHash } from 'node:crypto';
import { readdir, stat } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { codeOf, messageOf, UserError } from '../../../util/errors.ts';
import { digestOfFile } from '../../images/digest.ts';

export interface LocalEntry {
  readonly path: string;
  /** Empty for the upload itself. */
  readonly relative: string;
  /** Undefined for a folder. */
  readonly file?: { readonly bytes: number; readonly executable: boolean };
}

async function walk(path: string, relative: string): Promise<LocalEntry[]> {
  const facts = await stat(path);
  if (facts.isFile()) return [{ path, relative, file: { bytes: facts.size, executable: (facts.mode & 0o100) !== 0 } }];
  if (!facts.isDirectory()) throw new UserError(`cannot upload ${path}: it is neither a file nor a folder`);
  const entries: LocalEntry[] = [{ path, relative }];
  for (const name of (await readdir(path)).sort())
    entries.push(...(await walk(join(path, name), posix.join(relative, name))));
  return entries;
}

/** Folders come before what they hold. Links are followed. */
export function entriesUnder(path: string): Promise<LocalEntry[]> {
  return walk(path, '').catch((error: unknown) => {
    if (!codeOf(error)) throw error;
    throw new UserError(
      `cannot read what upload names: ${messageOf(error)}`,
      'A relative path starts at its manifest. For text that this apply makes, use content.',
    );
  });
}

export async function digestOfUpload(path: string, signal: AbortSignal): Promise<string> {
  const hash = createHash('sha256');
  for (const entry of await entriesUnder(path)) {
    const content = entry.file && (await digestOfFile(entry.path, 'sha256', signal));
    hash.update(JSON.stringify([entry.relative, entry.file?.executable, content]));
  }
  return hash.digest('hex').slice(0, 16);
}
