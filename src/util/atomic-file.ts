import { closeSync, fsyncSync, openSync, renameSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';

/** Writes a file atomically, readable only by its owner. `fill` writes a temporary file, which is renamed to `path`. */
export function writeWhole(path: string, fill: (temporary: string) => void): void {
  const temporary = `${path}.partial`;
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
