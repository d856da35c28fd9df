import { mkdirSync, statSync } from 'node:fs';
import module from 'node:module';
import { dirname, join } from 'node:path';
import { isPrivate, userCacheDirectory } from '../util/directories.ts';

/** Node has this function from 22.8 on. */
const { enableCompileCache: enable } = module as { enableCompileCache?(directory: string): unknown };

/** Under `sudo -E`, root must not create private folders in another user's home. */
function isInOwnFolder(path: string): boolean {
  const stats = statSync(path, { throwIfNoEntry: false });
  return stats ? stats.uid === process.geteuid?.() : isInOwnFolder(dirname(path));
}

/** Lets Node keep compiled code between runs. Not in VMCTL_CACHE_DIR, which others may share. */
export function enableCompileCache(): void {
  if (!enable || process.env.NODE_DISABLE_COMPILE_CACHE !== undefined) return;
  try {
    const directory = join(userCacheDirectory(), 'code');
    if (!isInOwnFolder(directory)) return;
    mkdirSync(directory, { recursive: true, mode: 0o700 });
    // Whoever can write to the cache can run code as this user.
    if (isPrivate(directory)) enable(directory);
  } catch {
    // The cache only saves time, so vmctl runs without it.
  }
}
