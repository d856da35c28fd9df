import type { ActionContext } from '../../../src/engine/index.ts';
import type { Model } from '../../support/model.ts';
import { sourceOf } from '../../support/session.ts';

/** The context in which an action runs against the model host. */
export function contextOf(model: Model, overrides: Partial<ActionContext> = {}): ActionContext {
  const { drivers, store } = model.setting;
  const { signal } = new AbortController();
  return {
    drivers,
    signal,
    projectSource: () => sourceOf(model),
    withStore: (work) => work(store),
    lockOptions: (command) => ({ command, signal, timeoutMs: 0 }),
    notice() {},
    ...overrides,
  };
}
