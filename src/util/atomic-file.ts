import { closeSync, fsyncSync, openSync, renameSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';

/**
 * Writes a file atomically, readable only by its owner. `fill` writes a temporary file, which is renamed to `path`.
 * Any file of the temporary name is deleted first, so give a unique one where no lock guards `path`.
 */
export function writeAtomically(path: string, fill: (temporary: string) => void, temporary = `${path}.partial`): void {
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
