import { openStore } from '../state/open.ts';
import { describeHolder, type LockedState, type LockOptions, type StateStore } from '../state/store.ts';
import type { Invocation } from './invocation.ts';

export async function withStore<T>({ options }: Invocation, work: (store: StateStore) => Promise<T>): Promise<T> {
  const store = await openStore({ directory: options.chdir, stack: options.stack, state: options.state });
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
    onWait: (holder) => err.line(`Waiting for the state, which is in use by ${describeHolder(holder)}.`),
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
