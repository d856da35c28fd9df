import { homedir } from 'node:os';
import { join } from 'node:path';

export function userCacheDirectory(): string {
  return join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'vmctl');
}

/** Where images are cached. CI jobs may share it. */
export function cacheDirectory(): string {
  return process.env.VMCTL_CACHE_DIR || userCacheDirectory();
}

/** Locks are not kept in the cache, which users may clear: deleting a lock file silently breaks the lock. */
export function lockDirectory(): string {
  return join(process.env.XDG_STATE_HOME || join(homedir(), '.local', 'state'), 'vmctl', 'locks');
}

export function expandHome(path: string): string {
  return path.startsWith('~/') ? join(homedir(), path.slice(2)) : path;
}

/** Replaces the home folder with `~`, so that a stored path also works on a runner with another home. */
export function abbreviateHome(path: string): string {
  return path.startsWith(`${homedir()}/`) ? `~${path.slice(homedir().length)}` : path;
}
