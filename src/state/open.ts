import { join, resolve } from 'node:path';
import { lockDirectory } from '../support/directories.ts';
import { UserError } from '../support/errors.ts';
import { fileLocks } from './named-locks.ts';
import { SqliteStore } from './sqlite/store.ts';
import type { StateStore } from './store.ts';

export interface StateLocation {
  readonly directory: string;
  readonly stack: string;
  readonly state?: string;
}

export async function openStore({ directory, stack, state }: StateLocation): Promise<StateStore> {
  if (!/^\w[\w.-]{0,63}$/.test(stack)) {
    throw new UserError(
      `"${stack}" cannot name a stack`,
      'Use up to 64 letters, digits, dots, hyphens and underscores.',
    );
  }
  if (state?.includes('://'))
    throw new UserError('this kind of state URL is not supported', 'Give --state a file path.');
  const path = state ? resolve(state) : join(resolve(directory), '.vmctl', `${stack}.db`);
  return new SqliteStore(path, fileLocks(lockDirectory()));
}
