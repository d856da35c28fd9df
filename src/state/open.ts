import { existsSync, realpathSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { lockDirectory } from '../util/directories.ts';
import { UserError } from '../util/errors.ts';
import { fileLocks } from '../util/named-locks.ts';
import { BackedStore } from './backed-store.ts';
import { SqliteStore } from './sqlite/store.ts';

export interface StateLocation {
  readonly directory: string;
  readonly stack: string;
  /** A path or a URL. */
  readonly state?: string;
  /** Reports why the store is waiting, such as a lost connection. */
  notice?(message: string): void;
}

export async function openStore({ directory, stack, state, notice = () => {} }: StateLocation): Promise<BackedStore> {
  if (!/^\w[\w.-]{0,63}$/.test(stack)) {
    throw new UserError(
      `"${stack}" cannot name a stack`,
      'Use up to 64 letters, digits, dots, hyphens and underscores.',
    );
  }
  if (state && /^postgres(ql)?:\/\//i.test(state)) {
    const { PostgresBackend } = await import('./postgres/backend.ts');
    return new BackedStore(new PostgresBackend(state, stack, notice));
  }
  // Do not treat a mistyped URL as a file name: it may contain a password.
  if (state && /:\/\/|^postgres(ql)?:|(^|\s)(host|password|dbname)=/i.test(state)) {
    throw new UserError(
      'the state is neither a file path nor a PostgreSQL URL',
      'Write it like state.db or postgres://USER@HOST/DATABASE.',
    );
  }
  const path = state ? resolve(state) : join(resolve(directory), '.vmctl', `${stack}.db`);
  // Resolve symbolic links, so that every path to the state uses the same lock file and WAL.
  return new SqliteStore(existsSync(path) ? realpathSync(path) : path, fileLocks(lockDirectory()));
}
