import { accessSync, constants, existsSync } from 'node:fs';
import { isAbsolute } from 'node:path';
import type { BackedStore } from '../state/backed-store.ts';
import { openStore, type StateLocation } from '../state/open.ts';
import { describeHolder, type LockedState, type LockOptions, type StateStore } from '../state/store.ts';
import { codeOf, messageOf, UserError } from '../util/errors.ts';
import type { Invocation } from './invocation.ts';

/** A file behind a closed folder looks absent, and a plan from no state would create everything again. */
function refuseUnreadable(path: string): void {
  try {
    accessSync(path, constants.R_OK);
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return;
    if (codeOf(error) !== 'EACCES')
      throw new UserError(`cannot read the state: ${messageOf(error)}`, 'Check its path.');
    throw new UserError(
      `cannot read the state ${path}: permission denied`,
      'It is private to the user who made it, perhaps through sudo. Run vmctl as that user, or chown its folder.',
    );
  }
}

/** `elsewhere` opens another state than the one that the flags name. */
export async function withStore<T>(
  { options, err }: Invocation,
  work: (store: BackedStore) => Promise<T>,
  elsewhere: Partial<StateLocation> = {},
): Promise<T> {
  const { chdir: directory, stack, state } = options;
  if (!existsSync(directory)) throw new UserError(`there is no folder ${directory}`, 'Check the path after -C.');
  const store = await openStore({ directory, stack, state, notice: (message) => err.prose(message), ...elsewhere });
  try {
    if (isAbsolute(store.label)) refuseUnreadable(store.label);
    return await work(store);
  } finally {
    await store.close();
  }
}

/** For commands that read without the lock. */
export async function warnIfInUse({ err }: Invocation, store: StateStore): Promise<void> {
  const holder = await store.holder();
  if (holder) err.prose(`The state is in use by ${describeHolder(holder)}, so this may show its unfinished work.`);
}

export function lockOptions({ options, signal, err }: Invocation, command: string): LockOptions {
  return {
    command,
    signal,
    timeoutMs: options.lockTimeout ?? 0,
    onWait: (holder) => err.prose(`Waiting for the state, which is in use by ${describeHolder(holder)}.`),
  };
}

export function withLockedState<T>(
  invocation: Invocation,
  command: string,
  work: (state: LockedState, store: StateStore) => Promise<T>,
): Promise<T> {
  return withStore(invocation, async (store) => {
    const state = await store.lock(lockOptions(invocation, command));
    try {
      return await work(state, store);
    } finally {
      await state.release();
    }
  });
}
