/** Opens the state that a command's flags name. */

import { existsSync } from 'node:fs';
import type { Header } from '../manifest/load/header.ts';
import { diskFiles } from '../manifest/project-files.ts';
import { firstName } from '../model/address.ts';
import type { BackedStore } from '../state/backed-store.ts';
import type { Home } from '../state/history.ts';
import { refuseOtherProject } from '../state/home.ts';
import { openStore, type StateLocation } from '../state/open.ts';
import type { Snapshot } from '../state/records.ts';
import { describeHolder, type LockOptions } from '../state/store.ts';
import { UserError } from '../util/errors.ts';
import type { Invocation } from './invocation.ts';
import { originOf, provenanceOf } from './provenance.ts';

const headers = new WeakMap<object, Header>();

export async function headerOf({ options }: Invocation): Promise<Header> {
  const header =
    headers.get(options) ?? (await import('../manifest/load/header.ts')).readHeader(options.chdir, diskFiles);
  headers.set(options, header);
  return header;
}

export async function projectOf(invocation: Invocation): Promise<string | undefined> {
  const { project } = invocation.options;
  return project === undefined ? (await headerOf(invocation)).project : project || undefined;
}

export async function homeOf(invocation: Invocation): Promise<Home> {
  return { project: await projectOf(invocation), origin: await originOf(invocation.options.chdir) };
}

/**
 * A stack from before the project had a name is the project's if it came from the same place in a repository. A folder's
 * name proves less, so the manifest must then also declare all that is in the stack.
 */
function claimFor(invocation: Invocation): StateLocation['claim'] {
  return async (home, addresses) => {
    const [origin, { resources }] = [await originOf(invocation.options.chdir), await headerOf(invocation)];
    const declared = addresses.filter((address) => resources.has(firstName(address)));
    const isSamePlace = home?.origin === origin;
    if (isSamePlace && origin.includes('/')) return true;
    if (declared.length > 0 && declared.length === addresses.length && (isSamePlace || !home)) return true;
    if (declared.length > 0)
      invocation.err.prose(
        `The state has a stack of this name that belongs to no project${home ? `, from ${home.origin}` : ''}. It is left alone. If it is this project's, run "vmctl state migrate" as docs/teams.md describes.`,
      );
    return false;
  };
}

/** Opens the store, runs `work`, and closes the store. `overrides` names another stack than the flags do. */
export async function withStore<T>(
  invocation: Invocation,
  work: (store: BackedStore) => Promise<T>,
  overrides?: Partial<StateLocation>,
): Promise<T> {
  const { options, err, signal } = invocation;
  const { chdir: directory, stack, state } = options;
  if (!existsSync(directory)) throw new UserError(`there is no folder ${directory}`, 'Check the path after -C.');
  if (!overrides && options.project === undefined)
    (await import('../manifest/load/header.ts')).refuseUnlisted(stack, (await headerOf(invocation)).stacks);
  const store = await openStore({
    ...{ directory, stack, state, signal },
    project: await projectOf(invocation),
    claim: claimFor(invocation),
    notice: (message) => err.prose(message),
    ...overrides,
  });
  try {
    return await work(store);
  } finally {
    await store.close();
  }
}

/** For a command that needs no manifest. `--project` says whose stack is meant, and a folder with no resources is no project. */
export async function admit({ options }: Invocation, snapshot: Snapshot, stack = options.stack): Promise<void> {
  if (!snapshot.home || !options.state || options.project !== undefined) return;
  const { project, resources } = (await import('../manifest/load/header.ts')).readHeader(
    options.chdir,
    diskFiles,
    true,
  );
  if (project === undefined && resources.size === 0 && snapshot.home.project === undefined) return;
  refuseOtherProject({ project, resources, stack, origin: await originOf(options.chdir) }, snapshot);
}

export function lockOptions(invocation: Invocation, command: string): LockOptions {
  const { options, signal, err } = invocation;
  return {
    admit: (snapshot) => admit(invocation, snapshot),
    command,
    signal,
    timeoutMs: options.lockTimeout ?? 0,
    provenance: () => provenanceOf(options.chdir),
    onWait: (holder) => err.prose(`Waiting for the state, which is in use by ${describeHolder(holder)}.`),
  };
}
