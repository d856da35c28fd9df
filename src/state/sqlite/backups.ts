import { copyFileSync, existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { writeAtomically } from '../../util/atomic-file.ts';
import { BACKUPS_KEPT, type StateDump } from '../backend.ts';
import { inspect, writeDatabase } from './database.ts';
import { readDump } from './tables.ts';

/** Names start with a sequence number, so that they sort correctly even if the clock is set back. */
const ROLLING = /^\d{8}-.*\.db$/;

const folderOf = (state: string) => `${state}.backups`;
const stamp = () => new Date().toISOString().replaceAll(':', '');

function filesIn(state: string, pattern: RegExp): string[] {
  const names = existsSync(folderOf(state)) ? readdirSync(folderOf(state)) : [];
  return names
    .filter((name) => pattern.test(name))
    .sort()
    .map((name) => join(folderOf(state), name));
}

export function newestBackup(state: string): string | undefined {
  return filesIn(state, ROLLING).at(-1);
}

function copyState(state: string, name: string): string {
  const bytes = inspect(state, (database) => database.serialize());
  const target = join(folderOf(state), name);
  mkdirSync(folderOf(state), { recursive: true, mode: 0o700 });
  writeAtomically(target, (temporary) => writeFileSync(temporary, bytes));
  return target;
}

export function takeRollingBackup(state: string): string {
  const number = Number.parseInt(basename(newestBackup(state) ?? '0'), 10) + 1;
  const target = copyState(state, `${String(number).padStart(8, '0')}-${stamp()}.db`);
  for (const old of filesIn(state, ROLLING).slice(0, -BACKUPS_KEPT)) rmSync(old, { force: true });
  return target;
}

/** Copies the state that a restore is about to replace. A damaged state is copied byte for byte, with its WAL. */
export function keepReplacedState(state: string): { readonly path: string; readonly damaged: boolean } {
  const name = `replaced-${stamp()}.db`;
  try {
    return { path: copyState(state, name), damaged: false };
  } catch {
    const path = join(folderOf(state), name);
    mkdirSync(folderOf(state), { recursive: true, mode: 0o700 });
    for (const suffix of ['', '-wal'].filter((suffix) => existsSync(state + suffix)))
      writeAtomically(path + suffix, (temporary) => copyFileSync(state + suffix, temporary));
    return { path, damaged: true };
  }
}

export function rewriteBackups(state: string, change: (dump: StateDump) => StateDump | undefined): void {
  // Delete the partial files of killed runs, which may hold the same secrets as a complete backup.
  for (const partial of filesIn(state, /\.partial$/)) rmSync(partial, { force: true });
  for (const path of filesIn(state, /\.db$/)) {
    let changed: StateDump | undefined;
    try {
      changed = change(inspect(path, readDump));
    } catch {
      // Leave a damaged backup alone: it may be the only remaining copy of some records.
    }
    if (changed) writeDatabase(path, changed);
  }
}
