import { closeSync, fsyncSync, openSync, renameSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';
import { followLinks } from './links.ts';

/**
 * Writes a file atomically, readable only by its owner. `fill` writes a temporary file, which is then renamed. A
 * symbolic link stays, and its target is written. Any file with the temporary file's `suffix` is deleted first, so give
 * a unique one where no lock guards the path.
 */
export function writeAtomically(given: string, fill: (temporary: string) => void, suffix = '.partial'): void {
  const path = followLinks(given);
  const temporary = path + suffix;
  rmSync(temporary, { force: true });
  try {
    closeSync(openSync(temporary, 'wx', 0o600));
    fill(temporary);
    flush(temporary);
    renameSync(temporary, path);
    flush(dirname(path));
  } finally {
    rmSync(temporary, { force: true });
  }
}

export function flush(path: string): void {
  const descriptor = openSync(path, 'r');
  try {
    fsyncSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}
