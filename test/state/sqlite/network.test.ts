/** The mount table is a mock, since tests cannot mount a network file system. */

import { cpSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { expect, test, vi } from 'vitest';
import { networkMountIn, networkMountOf } from '../../../src/state/sqlite/network.ts';
import { newProject } from '../../support/lab.ts';
import { keysIn, locking, opened, record, write } from '../store-suite.ts';

vi.mock('../../../src/state/sqlite/network.ts', async (original) => ({
  ...(await original()),
  networkMountOf: vi.fn(),
}));

const TABLE = String.raw`/dev/vda / ext4 rw 0 0
auto /home autofs rw 0 0
nas:/home /home nfs4 rw,local_lock=none 0 0
/dev/vdb /home/local xfs rw 0 0
nas:/old /mnt/my\040share nfs rw,nolock,local_lock=all 0 0
me@nas: /mnt/ssh fuse.sshfs rw 0 0
`;

test.each([
  ['/srv/s.db', undefined],
  ['/homely/s.db', undefined],
  ['/home/local/s.db', undefined],
  ['/home/me/s.db', { type: 'nfs4', sharesLocks: true }],
  ['/mnt/my share/s.db', { type: 'nfs', sharesLocks: false }],
  ['/mnt/ssh/s.db', { type: 'fuse.sshfs', sharesLocks: false }],
])('%s is on %o', (path, mount) => {
  expect(networkMountIn(TABLE, path)).toEqual(mount);
});

function mounted(sharesLocks: boolean) {
  vi.mocked(networkMountOf).mockReturnValue({ type: 'nfs', sharesLocks });
  const [project, notices] = [newProject(), [] as string[]];
  const open = () => opened({ directory: project.directory, stack: 'default', notice: (text) => notices.push(text) });
  return { open, notices, folder: project.path('.vmctl') };
}

test('writer and readers share no memory, and the commits of a killed run are kept', async () => {
  const [live, killed] = [mounted(true), mounted(true)];
  const state = await (await live.open()).lock(locking());
  await state.commit({ put: [record('a')] });
  expect(await keysIn(await live.open())).toEqual(['a']);
  expect(readdirSync(live.folder).filter((name) => /-(wal|shm)$/.test(name))).toEqual(['default.db-wal']);
  cpSync(live.folder, killed.folder, { recursive: true });
  await state.release();
  await write(await killed.open(), { put: [record('b')] });
  expect([await keysIn(await killed.open()), killed.notices]).toEqual([['a', 'b'], []]);
});

test.each([true, false])(
  "another machine's holder file is passed over only if locks are shared: %s",
  async (shared) => {
    const { open, folder, notices } = mounted(shared);
    await write(await open(), { put: [record('a')] });
    expect(notices).toEqual(shared ? [] : [expect.stringContaining('from one machine only')]);
    const holder = { command: 'apply', by: 'me@elsewhere', pid: 2 ** 30, since: 'now' };
    writeFileSync(`${folder}/default.db.holder`, JSON.stringify(holder));
    expect(await (await open()).holder()).toEqual(holder);
    if (!shared) {
      await expect(write(await open(), { remove: ['a'] })).rejects.toThrow(/may be in use by .*me@elsewhere/);
      rmSync(`${folder}/default.db.holder`);
    }
    await write(await open(), { put: [record('b')] });
    expect(await keysIn(await open())).toEqual(['a', 'b']);
  },
);
