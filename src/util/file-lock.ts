import Database from 'better-sqlite3';
import { codeOf } from './errors.ts';

export type LockMode = 'shared' | 'exclusive';

/**
 * Takes an operating-system file lock through SQLite. Returns a function that releases it, or undefined if it is
 * already held. Never delete the file or open it in another way: either silently breaks the lock.
 */
export function tryFileLock(path: string, mode: LockMode): (() => void) | undefined {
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
