import { homedir } from 'node:os';
import { join } from 'node:path';

export function cacheDirectory(): string {
  return process.env.VMCTL_CACHE_DIR || join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'vmctl');
}

/** Not under the cache: deleting a lock file would silently void the lock. */
export function lockDirectory(): string {
  return join(process.env.XDG_STATE_HOME || join(homedir(), '.local', 'state'), 'vmctl', 'locks');
}

export function expandHome(path: string): string {
  return path.startsWith('~/') ? join(homedir(), path.slice(2)) : path;
}

/** For a path that is stored, so that it holds on a runner with another home. */
export function abbreviateHome(path: string): string {
  return path.startsWith(`${homedir()}/`) ? `~${path.slice(homedir().length)}` : path;
}
