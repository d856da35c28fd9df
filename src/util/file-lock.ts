import { createHash } from 'node:crypto';
import { existsSync, readlinkSync, realpathSync, rmSync } from 'node:fs';
import { hostname } from 'node:os';
import { basename, dirname, join } from 'node:path';
import Database from 'better-sqlite3';
import { privateDirectoryIn } from './directories.ts';
import { codeOf } from './errors.ts';

const MOUNT_NAMESPACE = '/proc/self/ns/mnt';

export type LockMode = 'shared' | 'exclusive';

/** Releases a lock. */
export type Unlock = () => void;

/**
 * Takes an operating-system file lock through SQLite. Returns undefined if it is already held. Never open the file in
 * another way, because closing it would silently release the lock.
 */
export function tryLockOneFile(path: string, mode: LockMode): Unlock | undefined {
  const database = new Database(path, { timeout: 0 });
  try {
    database.pragma('journal_mode = MEMORY');
    database.exec(mode === 'exclusive' ? 'BEGIN EXCLUSIVE' : 'BEGIN; SELECT count(*) FROM sqlite_master');
    return () => database.close();
  } catch (error) {
    database.close();
    if (codeOf(error) === 'SQLITE_BUSY') return undefined;
    throw error;
  }
}

/** Containers may share /tmp and a host name, and still mean different files by one path. */
export function spareFor(path: string): string {
  const mounts = existsSync(MOUNT_NAMESPACE) ? readlinkSync(MOUNT_NAMESPACE) : '';
  const identity = `${hostname()} ${mounts} ${join(realpathSync(dirname(path)), basename(path))}`;
  // Not TMPDIR, which may differ between two runs.
  return join(privateDirectoryIn('/tmp'), `${createHash('sha256').update(identity).digest('hex').slice(0, 32)}.lock`);
}

/** A process that opened the file just before this locks a deleted spare. Its real lock holds all the same. */
function deleteIfUnlocked(spare: string): void {
  let unlock: Unlock | undefined;
  try {
    unlock = tryLockOneFile(spare, 'exclusive');
    if (unlock) rmSync(spare);
  } catch {
    // The next holder deletes it.
  }
  unlock?.();
}

function tryLockSpare(path: string, mode: LockMode): Unlock | undefined {
  try {
    const spare = spareFor(path);
    const unlock = tryLockOneFile(spare, mode);
    if (!unlock) return undefined;
    return () => {
      unlock();
      deleteIfUnlocked(spare);
    };
  } catch {
    // Without a writable /tmp, the lock still works for as long as its file is left alone.
    return () => {};
  }
}

/**
 * Locks `path`, and a spare file in /tmp. If `path` or its folder is deleted or replaced, the spare still keeps out
 * this user's other processes.
 */
export function tryFileLock(path: string, mode: LockMode): Unlock | undefined {
  const unlockSpare = tryLockSpare(path, mode);
  if (!unlockSpare) return undefined;
  let unlock: Unlock | undefined;
  try {
    unlock = tryLockOneFile(path, mode);
  } finally {
    if (!unlock) unlockSpare();
  }
  if (!unlock) return undefined;
  return () => {
    unlock();
    unlockSpare();
  };
}
