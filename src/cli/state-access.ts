/** Opens the state that a command's flags name. */
import { existsSync } from 'node:fs';
import type { BackedStore } from '../state/backed-store.ts';
import { openStore, type StateLocation } from '../state/open.ts';
import { describeHolder, type LockOptions } from '../state/store.ts';
import { UserError } from '../util/errors.ts';
import type { Invocation } from './invocation.ts';

/** Opens the store, runs `work`, and closes the store. `overrides` takes precedence over the flags. */
export async function withStore<T>(
  { options, err, signal }: Invocation,
  work: (store: BackedStore) => Promise<T>,
  overrides: Partial<StateLocation> = {},
): Promise<T> {
  const { chdir: directory, stack, state } = options;
  if (!existsSync(directory)) throw new UserError(`there is no folder ${directory}`, 'Check the path after -C.');
  const store = await openStore({
    directory,
    stack,
    state,
    signal,
    notice: (message) => err.prose(message),
    ...overrides,
  });
  try {
    return await work(store);
  } finally {
    await store.close();
  }
}

export function lockOptions({ options, signal, err }: Invocation, command: string): LockOptions {
  return {
    command,
    signal,
    timeoutMs: options.lockTimeout ?? 0,
    onWait: (holder) => err.prose(`Waiting for the state, which is in use by ${describeHolder(holder)}.`),
  };
}
