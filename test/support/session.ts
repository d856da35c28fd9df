import { loadProject, type ProjectSource } from '../../src/engine/desired/project.ts';
import { Session } from '../../src/engine/desired/session.ts';
import { diskFiles } from '../../src/manifest/project-files.ts';
import type { LockedState } from '../../src/state/store.ts';
import type { Model } from './model.ts';

export function sourceOf({ setting }: Model): ProjectSource {
  const { directory, files = diskFiles, variables = {} } = setting;
  return { directory, stack: 'default', files, variables };
}

/** Reads the state as `plan` does, without its lock. */
export async function sessionOf(model: Model, source = sourceOf(model), state?: LockedState) {
  const { drivers, store } = model.setting;
  const environment = { locks: store.locks, signal: new AbortController().signal, notice() {} };
  return new Session(await loadProject(source, drivers), await (state ?? store).read(), environment);
}

export async function locked<T>(model: Model, work: (state: LockedState) => Promise<T>, lineage?: string) {
  const state = await model.setting.store.lock({
    command: 'test',
    timeoutMs: 0,
    signal: new AbortController().signal,
    lineage,
  });
  return work(state).finally(() => state.release());
}
