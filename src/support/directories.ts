import { homedir } from 'node:os';
import { join } from 'node:path';

export function cacheDirectory(): string {
  return process.env.VMCTL_CACHE_DIR || join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'vmctl');
}

/** Not under the cache: deleting a lock file would silently void the lock. */
export function lockDirectory(): string {
  return join(process.env.XDG_STATE_HOME || join(homedir(), '.local', 'state'), 'vmctl', 'locks');
}
