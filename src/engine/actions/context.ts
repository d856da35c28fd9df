/** What an action is handed by its caller, and the ways in which it opens the project and the state. */

import type { DriverEntry } from '../../sdk/index.ts';
import { refuseOtherProject } from '../../state/home.ts';
import type { Snapshot } from '../../state/records.ts';
import type { LockedState, LockOptions, StateStore } from '../../state/store.ts';
import { loadProject, type Project, type ProjectSource } from '../desired/project.ts';
import { Session } from '../desired/session.ts';
import { validate } from '../plan/plan.ts';

export interface ActionContext {
  readonly drivers: readonly DriverEntry[];
  /** Aborts with `Interrupted`. */
  readonly signal: AbortSignal;
  /** Returns where the manifests and the variables come from. Throws if they were given wrongly. */
  projectSource(): ProjectSource;
  /** Opens the store, runs `work`, and closes the store. */
  withStore<T>(work: (store: StateStore) => Promise<T>): Promise<T>;
  /** Returns how to wait for the lock. `command` is shown to other runs, and in the history. */
  lockOptions(command: string): LockOptions;
  /** Returns where the project is kept, and whether its state is somewhere that other projects could use too. */
  origin?(): Promise<{ readonly origin: string; readonly isShared: boolean }>;
  /** Receives what the drivers have to tell the user. */
  notice(message: string): void;
}

export function openProject(context: ActionContext): Promise<Project> {
  return loadProject(context.projectSource(), context.drivers);
}

/** For an action that needs neither commands nor other stacks. Their values are unknown. */
export function openProjectOffline(context: ActionContext, stack?: string): Promise<Project> {
  const source = context.projectSource();
  const files = { ...source.files, run: undefined, readStack: undefined };
  return loadProject({ ...source, files, stack: stack ?? source.stack }, context.drivers);
}

/** Runs `work` with the state locked. */
export async function withLock<T>(
  store: StateStore,
  options: LockOptions,
  work: (state: LockedState) => Promise<T>,
): Promise<T> {
  const state = await store.lock(options);
  try {
    return await work(state);
  } finally {
    await state.release();
  }
}

/** Runs `work` in a session on `snapshot`, and then closes the session's connections. */
export async function withSessionOn<T>(
  { signal, notice, origin }: ActionContext,
  { project, store, snapshot }: { project: Project; store: StateStore; snapshot: Snapshot },
  work: (session: Session) => Promise<T>,
): Promise<T> {
  const place = snapshot.home && (await origin?.());
  const { manifest, stack } = project;
  if (place?.isShared)
    refuseOtherProject(
      { project: manifest.project, resources: manifest.resources, origin: place.origin, stack },
      snapshot,
    );
  const session = new Session(project, snapshot, { locks: store.locks, signal, notice });
  try {
    return await work(session);
  } finally {
    await session.close();
  }
}

/** For an action that only reads. It takes no lock. */
export function withSession<T>(
  context: ActionContext,
  project: Project,
  work: (session: Session) => Promise<T>,
): Promise<T> {
  return context.withStore(async (store) =>
    withSessionOn(context, { project, store, snapshot: await store.read() }, work),
  );
}

/** For an action that writes. The session sees the state as it is once the lock is held. */
export async function withLockedSession<T>(
  context: ActionContext,
  project: Project,
  command: string,
  work: (session: Session, state: LockedState) => Promise<T>,
): Promise<T> {
  // Report a broken manifest before locking, so that it leaves no lock file behind.
  if (project.diagnostics.all().length > 0) validate(project);
  const place = await context.origin?.();
  const home = place && { project: project.manifest.project, origin: place.origin };
  // The session admits the project by its own manifest, which may be that of a saved plan.
  return context.withStore((store) =>
    withLock(store, { ...context.lockOptions(command), home, admit: undefined }, async (state) => {
      const result = await withSessionOn(context, { project, store, snapshot: await state.read() }, (session) =>
        work(session, state),
      );
      if (place?.isShared) await state.settleHome?.();
      return result;
    }),
  );
}
