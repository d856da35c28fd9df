import {
  chmodSync,
  cpSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { run } from '../../../fixtures/process.ts';
import { RELEASES } from '../../../fixtures/releases/releases.ts';
import { migrate } from '../../../src/state/migrate.ts';
import { SqliteStore } from '../../../src/state/sqlite/store.ts';
import { fileLocks } from '../../../src/util/named-locks.ts';
import { newProject } from '../../support/lab.ts';
import { bytesUnder } from '../canary.ts';
import { edgesTo, keysIn, locking, opened, record, storeSuite, write } from '../store-suite.ts';

function newPlace() {
  const project = newProject();
  const folder = project.path('state');
  const storeOf = (stack = 'default') => new SqliteStore(join(folder, `${stack}.db`), fileLocks(project.path('locks')));
  return {
    folder,
    path: join(folder, 'default.db'),
    open: async (stack?: string) => storeOf(stack),
    dump: async () => {
      // Read by another process, since closing a file drops this one's locks on it.
      const copy = newProject().path('copy');
      await run('cp', ['-r', folder, copy]);
      return bytesUnder(copy);
    },
  };
}

describe('the SQLite store', () => storeSuite(newPlace));

const secret = record('a', { spec: { secret: 'x' }, sensitive: ['secret'] });

test('without a passphrase the key is a private file, and a missing or wrong one changes nothing', async () => {
  const { open, path } = newPlace();
  await write(await open(), { put: [secret] });
  expect(statSync(`${path}.key`).mode & 0o777).toBe(0o600);
  const [key, state] = [readFileSync(`${path}.key`), readFileSync(path)];
  rmSync(`${path}.key`);
  await expect(write(await open(), { remove: ['a'] })).rejects.toThrow(`its key file ${path}.key is missing`);
  writeFileSync(`${path}.key`, btoa('k'.repeat(32)));
  await expect(write(await open(), { remove: ['a'] })).rejects.toThrow(`the key file ${path}.key is wrong`);
  expect(readFileSync(path).equals(state)).toBe(true);
  writeFileSync(`${path}.key`, key);
  expect((await (await open()).read()).objects).toEqual([secret]);
});

test('a state under a key file gets a key of its own where it migrates to', async () => {
  const [from, to] = [newPlace(), newPlace()];
  await write(await from.open(), { put: [secret] });
  await migrate(await from.open(), await to.open(), locking());
  rmSync(from.folder, { recursive: true });
  expect((await (await to.open()).read()).objects).toEqual([secret]);
});

test('sealed records that have been swapped are reported as damage', async () => {
  const { open, path } = newPlace();
  await write(await open(), { put: [secret, record('b')] });
  new Database(path).exec("UPDATE objects SET record = (SELECT record FROM objects WHERE key = 'b')").close();
  await expect((await open()).read()).rejects.toThrow('is damaged: its sealed record a was altered');
});

test('a missing edge list is reported as damage', async () => {
  const { open, path } = newPlace();
  await write(await open(), { put: [record('b', { edges: edgesTo('a', 5001) })] });
  new Database(path).exec("DELETE FROM objects WHERE address = ''").close();
  await expect((await open()).read()).rejects.toThrow('is damaged: the dependencies of b are missing');
});

test('a state and its backups have format 2 only once they hold an edge list', async () => {
  const { open, path, folder } = newPlace();
  cpSync(join(RELEASES[0]?.folder ?? '', 'plain.db'), path);
  const store = await open();
  const formatOf = (file: string) => readFileSync(file).readInt32BE(60);
  const formats = async (copy: string) => [formatOf(path), formatOf(await store.backup(join(folder, copy)))];
  await write(store, { put: [record('a', { edges: edgesTo('a', 4000) })] });
  expect(await formats('small.db')).toEqual([1, 1]);
  await write(store, { put: [record('b', { edges: edgesTo('a', 4000) })] });
  expect(await formats('large.db')).toEqual([2, 2]);
  await store.restore(undefined, locking());
  expect(await formats('restored.db')).toEqual([1, 1]);
});

test('the WAL of a killed run is read, and is checkpointed by the next run even if that writes nothing', async () => {
  const [live, killed] = [newPlace(), newPlace()];
  const state = await (await live.open()).lock(locking());
  await state.commit({ put: [record('a')] });
  cpSync(live.folder, killed.folder, { recursive: true });
  await state.release();
  expect(readdirSync(killed.folder)).toContain('default.db-wal');
  await write(await killed.open());
  expect(readdirSync(killed.folder)).toEqual(['default.db', 'default.db.lock']);
  expect(await keysIn(await killed.open())).toEqual(['a']);
});

test('a run stops when its state is taken from under it, and no later commit succeeds', async () => {
  const { open, folder } = newPlace();
  const state = await (await open()).lock(locking());
  await state.commit({ put: [record('a')] });
  renameSync(folder, `${folder}.gone`);
  await expect(state.commit({ put: [record('b')] })).rejects.toThrow('was deleted or replaced during the run');
  renameSync(`${folder}.gone`, folder);
  await expect(state.commit({ put: [record('c')] })).rejects.toThrow('was deleted or replaced during the run');
  await state.release();
});

test('a state whose path cannot be followed is refused, not read as empty', async () => {
  const { open, folder } = newPlace();
  const store = await open();
  expect((await store.read()).objects).toEqual([]);
  writeFileSync(folder, 'a file in the place of the folder');
  const refusal = { message: expect.stringMatching(/^cannot read the state: ENOTDIR/), remedy: 'Check its path.' };
  await expect(open()).rejects.toMatchObject(refusal);
  await expect(store.read()).rejects.toMatchObject(refusal);
  await expect(store.history(1)).rejects.toMatchObject(refusal);
});

test('a state in a folder that the user cannot enter is refused, not read as empty', async () => {
  const { open, path, folder } = newPlace();
  await write(await open(), { put: [record('a')] });
  chmodSync(folder, 0o000);
  const reading = run(process.execPath, ['--import', 'tsx', join(import.meta.dirname, 'unprivileged-reader.ts'), path]);
  expect(JSON.parse(await reading.finally(() => chmodSync(folder, 0o700)))).toEqual({
    message: `cannot read the state ${path}: permission denied`,
    remedy: expect.stringContaining('Run vmctl as that user, or chown its folder.'),
  });
});

test('a link to the state shares its lock', async () => {
  const { open, path, folder } = newPlace();
  await write(await open(), { put: [record('a')] });
  symlinkSync(path, join(folder, 'link.db'));
  const state = await (await open()).lock(locking());
  const linked = await opened({ directory: folder, stack: 'default', state: join(folder, 'link.db') });
  await expect(linked.lock(locking())).rejects.toThrow('is in use');
  await state.release();
});

test('the newest of the ten backups is the last one made, even if the clock went back', async () => {
  const { open, path } = newPlace();
  const store = await open();
  onTestFinished(() => void vi.useRealTimers());
  for (let n = 0; n < 13; n++) {
    vi.setSystemTime(new Date(2030 - n, 1));
    await write(store, { outputs: { run: { value: n, sensitive: false } } });
  }
  expect(readdirSync(`${path}.backups`)).toHaveLength(10);
  await store.restore(undefined, locking());
  expect((await store.read()).outputs.run?.value).toBe(11);
});
