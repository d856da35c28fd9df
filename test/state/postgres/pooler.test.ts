/** The pooler is a mock of RDS Proxy, which cannot run here. PgBouncer is tested in the lab. */

import { expect, test, vi } from 'vitest';
import { Connection } from '../../../src/state/postgres/connection.ts';
import { assertOwnSession } from '../../../src/state/postgres/pooler.ts';
import { serverAt } from '../../../src/state/postgres/url.ts';

vi.mock('../../../src/state/postgres/connection.ts', () => ({
  Connection: class {
    pid = 1;
    async query(text: string) {
      if (text.includes('pg_try_advisory_lock(')) this.pid = 2;
    }
    serverPid = async () => this.pid;
    async open() {}
    async close() {}
  },
}));

test('a pooler that shares a process only until its client takes a lock is accepted', async () => {
  const server = serverAt('postgres://vmctl@localhost/vmctl', {});
  expect(await assertOwnSession(new Connection(server), server, 'test', new AbortController().signal)).toBe(2);
});
