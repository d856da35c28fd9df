import { existsSync, realpathSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { whyNoName } from '../model/address.ts';
import { lockDirectory } from '../util/directories.ts';
import { UserError } from '../util/errors.ts';
import { followLinks, isLink } from '../util/links.ts';
import { fileLocks } from '../util/named-locks.ts';
import { BackedStore } from './backed-store.ts';
import type { Claim } from './postgres/stacks.ts';
import { SqliteStore } from './sqlite/store.ts';

export interface StateLocation {
  readonly directory: string;
  readonly stack: string;
  /** Only a database keeps projects apart. */
  readonly project?: string;
  readonly claim?: Claim;
  /** A path or a URL. */
  readonly state?: string;
  /** Reports why the store is waiting, such as a lost connection. */
  notice?(message: string): void;
  /** An interrupt, which ends any wait for a server. */
  readonly signal?: AbortSignal;
}

/** Resolves symbolic links, even dangling ones, so that every path to a state uses the same lock file and WAL. */
function realStatePath(path: string): string {
  if (existsSync(path)) return realpathSync(path);
  const named = join(realStatePath(dirname(path)), basename(path));
  const target = followLinks(named);
  if (isLink(target)) {
    const remedy =
      'It leads in a circle, or to nothing and belongs to another user. Name the state itself with --state.';
    throw new UserError(`cannot read the state: the link ${target} cannot be followed`, remedy);
  }
  // The state may be on a disk that is not mounted, and must not be taken for empty.
  if (target !== named && !existsSync(dirname(target))) {
    const remedy = 'Mount or make that folder, or correct the link.';
    throw new UserError(`${named} is a link into ${dirname(target)}, which cannot be found`, remedy);
  }
  return target;
}

export function isSharedDatabase(state: string | undefined): boolean {
  return /^postgres(ql)?:\/\//i.test(state ?? '');
}

export async function openStore(location: StateLocation): Promise<BackedStore> {
  const { directory, stack, state, notice = () => {}, signal } = location;
  const problem = whyNoName(stack, 'stack') ?? whyNoName(location.project ?? 'unnamed', 'project');
  if (problem) throw new UserError(problem.message, problem.remedy);
  if (state && isSharedDatabase(state)) {
    const { PostgresBackend } = await import('./postgres/backend.ts');
    return new BackedStore(await PostgresBackend.open(state, location, notice, signal));
  }
  // Do not treat a mistyped URL as a file name: it may contain a password.
  if (state && /:\/\/|^postgres(ql)?:|(^|\s)(host|password|dbname)=/i.test(state)) {
    throw new UserError(
      'the state is neither a file path nor a PostgreSQL URL',
      'Write it like state.db or postgres://USER@HOST/DATABASE.',
    );
  }
  const path = state ? resolve(state) : join(resolve(directory), '.vmctl', `${stack}.db`);
  return new SqliteStore(realStatePath(path), fileLocks(lockDirectory), notice);
}
