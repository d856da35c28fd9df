import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { UserError } from '../../support/errors.ts';
import { inspect, openForWriting, readSnapshot, removeSidecars, writeDatabase } from './database.ts';

const KEPT = 10;

const stamp = () => new Date().toISOString().replaceAll(':', '');

/** Oldest first. */
function rollingBackups(state: string): string[] {
  const directory = `${state}.backups`;
  const names = existsSync(directory) ? readdirSync(directory) : [];
  return names
    .filter((name) => name.endsWith('.db'))
    .sort()
    .map((name) => join(directory, name));
}

export function copyState(state: string, target: string): void {
  const bytes = inspect(state, (database) => database.serialize());
  writeDatabase(target, (temporary) => writeFileSync(temporary, bytes));
}

export function takeRollingBackup(state: string): string {
  mkdirSync(`${state}.backups`, { recursive: true, mode: 0o700 });
  const target = join(`${state}.backups`, `${stamp()}.db`);
  copyState(state, target);
  for (const old of rollingBackups(state).slice(0, -KEPT)) rmSync(old);
  return target;
}

/** The caller holds the state lock. The file that is displaced is kept beside the state. */
export function restoreBackup(state: string, chosen: string | undefined): string {
  const source = chosen ?? rollingBackups(state).at(-1);
  if (!source || !existsSync(source)) {
    const what = source ? `there is no file ${source}` : `the state ${state} has no backup`;
    throw new UserError(what, 'Name a file that "vmctl state backup" wrote.');
  }
  const restored = inspect(source, readSnapshot);
  const staged = `${state}.restoring`;
  copyState(source, staged);
  // A serial is never used twice, or a plan saved against other contents would pass for current.
  const database = openForWriting(staged);
  database.prepare('UPDATE meta SET serial = ?').run(Math.max(restored.serial + 1, Date.now()));
  database.close();
  if (existsSync(state)) {
    const displaced = `${state}.replaced-${stamp()}`;
    for (const suffix of ['-wal', '']) if (existsSync(state + suffix)) renameSync(state + suffix, displaced + suffix);
  }
  removeSidecars(state);
  renameSync(staged, state);
  return source;
}
