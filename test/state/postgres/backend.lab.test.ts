import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as pause } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { administer, control, tool } from '../../../fixtures/labs/postgres/lab.ts';
import { Link, STALLS } from '../../../fixtures/labs/postgres/link.ts';
import { startPgBouncer } from '../../../fixtures/labs/postgres/pgbouncer.ts';
import { run } from '../../../fixtures/process.ts';
import { migrate } from '../../../src/state/migrate.ts';
import { Connection } from '../../../src/state/postgres/connection.ts';
import { lockKey } from '../../../src/state/postgres/session.ts';
import { serverAt } from '../../../src/state/postgres/url.ts';
import { Interrupted } from '../../../src/util/errors.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { edgesTo, keysIn, locking, opened, record, stepOf, storeSuite, write } from '../store-suite.ts';

await describeWithLab('postgres', 'the PostgreSQL store', (lab) => {
  const url = () => lab.env.VMCTL_STATE ?? '';
  const psql = async (statement: string) => (await run(tool('psql'), ['-XAtq', url(), '-c', statement])).trim();
  const open = (stack: string, state = url()) => opened({ directory: '.', stack, state });
  const newStack = () => `s${randomUUID().slice(0, 8)}`;

  async function linked(stack: string, query = '') {
    const link = await Link.to(url());
    onTestFinished(() => link.close());
    return { link, store: await open(stack, link.url + query) };
  }

  test('reading makes no tables, and runners that start together make them once', async () => {
    const stores = await Promise.all([1, 2, 3, 4].map(() => open(newStack())));
    expect(await Promise.all(stores.map(keysIn))).toEqual([[], [], [], []]);
    expect(await psql('\\dt')).not.toContain('vmctl');
    await Promise.all(stores.map((store) => write(store, { put: [record('a')] })));
    expect(await psql('SELECT count(*) FROM vmctl_objects')).toBe('4');
  });

  describe('as any store', () =>
    storeSuite(() => {
      const prefix = newStack();
      const dump = async () => (await run(tool('pg_dump'), ['--data-only', url()])).replace(/^\\(un)?restrict.*/gm, '');
      return { open: (stack = 'default') => open(`${prefix}-${stack}`), dump };
    }));

  test('a secret requires a passphrase, also when it comes from under a key file', async () => {
    const [store, file] = [await open(newStack()), await opened({ directory: newProject().directory, stack: 'a' })];
    const secret = record('a', { spec: { secret: 'x' }, sensitive: ['secret'] });
    await expect(write(store, { put: [secret] })).rejects.toThrow('requires VMCTL_PASSPHRASE');
    await write(file, { put: [secret] });
    await expect(migrate(file, store, locking())).rejects.toThrow('requires VMCTL_PASSPHRASE');
    expect([await keysIn(store), await keysIn(file)]).toEqual([[], ['a']]);
    vi.stubEnv('VMCTL_PASSPHRASE', 'correct horse');
    onTestFinished(() => void vi.unstubAllEnvs());
    await migrate(file, store, locking());
    expect((await store.read()).objects).toEqual([secret]);
  });

  test('a holder that is idle keeps the lock for longer than its lease', async () => {
    const stack = newStack();
    const state = await (await open(stack, `${url()}?lease=3s`)).lock(locking());
    await expect((await open(stack)).lock(locking('apply', 4000))).rejects.toThrow('is in use');
    await state.commit({ put: [record('a')] });
  });

  test("a holder that is cut off loses the state's lock and the pools', stops first, and cannot write", async () => {
    const stack = newStack();
    const { link, store } = await linked(stack, '?lease=3s');
    const state = await store.lock(locking());
    await state.commit({ put: [record('a')] });
    const next = await open(stack);
    const pool = [{ name: stack, mode: 'exclusive' }] as const;
    const patience = AbortSignal.timeout(60_000);
    await store.locks.hold(pool, patience, async () => {
      link.silence();
      await next.locks.hold(pool, patience, async () => expect(state.lost?.aborted).toBe(true));
    });
    await write(next, { put: [record('b')] });
    await expect(state.commit({ remove: ['a'] })).rejects.toThrow(/has lost its lock.*out of touch .* for 3s/);
    await state.release();
    expect(await keysIn(next)).toEqual(['a', 'b']);
  });

  test('a holder that comes back to a free lock, which another had meanwhile, cannot write', async () => {
    const stack = newStack();
    const { link, store } = await linked(stack);
    const state = await store.lock(locking());
    await state.commit({ put: [record('a')] });
    link.silence();
    await psql(`SELECT pg_terminate_backend(pid, 60000) FROM vmctl_claims WHERE stack = '${stack}'`);
    const next = await open(stack);
    await write(next, { put: [record('b')] });
    link.reset();
    await expect(state.commit({ remove: ['a'] })).rejects.toThrow('another run has had it since');
    expect(await keysIn(next)).toEqual(['a', 'b']);
  });

  test('a waiter ends a holder whose lease is over, should the server have missed it', async () => {
    const stack = newStack();
    const { link, store } = await linked(stack, '?lease=1h');
    await store.lock(locking());
    link.silence();
    await psql(`UPDATE vmctl_claims SET expires = now() WHERE stack = '${stack}'`);
    const next = await (await open(stack)).lock(locking('destroy', 60_000));
    expect(await psql(`SELECT holder ->> 'command' FROM vmctl_claims WHERE stack = '${stack}'`)).toBe('destroy');
    await next.release();
  });

  test('stacks of one name in two schemas are two states, and a schema that cannot be written is explained', async () => {
    const stack = newStack();
    await psql('CREATE SCHEMA own');
    await administer(lab.directory, 'CREATE DATABASE closed');
    const held = await (await open(stack)).lock(locking());
    const other = await open(stack, `${url()}?options=-csearch_path=own`);
    await write(other, { put: [record('a')] });
    await held.release();
    expect([await keysIn(other), await keysIn(await open(stack))]).toEqual([['a'], []]);
    await expect(write(await open(stack, `${url()}?dbname=closed`))).rejects.toMatchObject({
      message: expect.stringContaining('permission denied for schema public'),
      remedy: 'Let this user create and write tables in its schema.',
    });
  });

  test('a stalled commit ends with the lease or soon after Ctrl-C, and the process exits', async () => {
    const stall = async (how: (typeof STALLS)[number], interrupt: boolean) => {
      const link = await Link.to(url());
      onTestFinished(() => link.close());
      const project = newProject({ VMCTL_STATE: `${link.url}?lease=${interrupt ? '1h' : '4s'}` });
      const stalled = link.stallReplyTo('gate AS', how);
      const apply = project
        .write({ resources: { r: { kind: 'local.random' } } })
        .start('apply', '--auto-approve', '--stack', newStack());
      await Promise.race([stalled, apply.finished]);
      if (interrupt) apply.child.kill('SIGINT');
      const { status, stderr } = await apply.finished;
      const cause = interrupt ? 'did not answer within 5s of the interrupt' : 'out of touch with the server for 4s';
      expect([status, stderr]).toEqual([interrupt ? 130 : 1, expect.stringContaining(cause)]);
    };
    await Promise.all(STALLS.flatMap((how) => [stall(how, false), stall(how, true)]));
  });

  test('an interrupt lets a holder record its results, and ends a wait for the lock on the tables', async () => {
    const interrupt = new AbortController();
    const location = { directory: '.', stack: newStack(), state: url(), signal: interrupt.signal };
    const state = await (await opened(location)).lock(locking());
    await psql('CREATE SCHEMA blocked');
    const blocker = new Connection(serverAt(url()));
    onTestFinished(() => blocker.close());
    await blocker.open();
    await blocker.query('SELECT pg_advisory_lock($1)', [lockKey('tables')]);
    const waiter = await opened({ ...location, state: `${url()}?lease=1h&options=-csearch_path=blocked` });
    const waiting = expect(waiter.lock(locking())).rejects.toThrow('interrupted');
    while ((await psql('SELECT count(*) FROM pg_locks WHERE NOT granted')) === '0') await pause(20);
    interrupt.abort(new Interrupted());
    await waiting;
    await state.commit({ put: [record('a')] }).then(state.release);
    expect(await keysIn(await open(location.stack))).toEqual(['a']);
  });

  describe('behind PgBouncer', () => {
    const pooled = async (settings: Record<string, string | number>) => {
      const pooler = await startPgBouncer(url(), settings);
      onTestFinished(pooler.stop);
      return pooler.url;
    };
    const refusal = { remedy: expect.stringContaining('pool_mode=session') };

    test.each([
      { pool_mode: 'transaction' },
      { pool_mode: 'transaction', default_pool_size: 1 },
      { pool_mode: 'transaction', server_round_robin: 1 },
      { pool_mode: 'statement' },
    ])('with %o no lock is taken, and nothing stays on the server', async (settings) => {
      const [state, stack] = [await pooled(settings), newStack()];
      const busy = () => run(tool('psql'), ['-XAtq', state, '-c', 'SELECT pg_sleep(0.1)']);
      await Promise.all([busy(), busy(), busy()]);
      await expect(write(await open(stack, state), { put: [record('a')] })).rejects.toMatchObject(refusal);
      const pool = (await open(stack, state)).locks.hold([{ name: stack, mode: 'shared' }], locking().signal, busy);
      await expect(pool).rejects.toMatchObject(refusal);
      expect(await run(tool('psql'), ['-XAtq', state, '-c', 'SHOW idle_session_timeout'])).toBe('0\n');
      const advisoryLocks = () => psql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'");
      await expect.poll(advisoryLocks, { timeout: 30_000 }).toBe('0');
      await write(await open(stack), { put: [record('b')] });
      const reading = keysIn(await open(stack, state));
      if (settings.pool_mode === 'statement') await expect(reading).rejects.toMatchObject(refusal);
      else expect(await reading).toEqual(['b']);
    });

    test('in session mode the lock excludes, and a pool of one is enough', async () => {
      const [state, stack] = [await pooled({ pool_mode: 'session' }), newStack()];
      const held = await (await open(stack, state)).lock(locking());
      await expect((await open(stack, state)).lock(locking())).rejects.toThrow('is in use by "vmctl apply"');
      await held.commit({ put: [record('a')] }).then(held.release);
      const store = await open(stack, await pooled({ pool_mode: 'session', default_pool_size: 1 }));
      await write(store, { put: [record('b')] });
      expect(await keysIn(store)).toEqual(['a', 'b']);
    });

    test.each([{}, { ignore_startup_parameters: 'options' }])('with %o search_path picks the schema', async (more) => {
      const [state, stack] = [await pooled({ pool_mode: 'session', ...more }), newStack()];
      await psql(`CREATE SCHEMA ${stack}`);
      const store = await open(stack, `${state}?options=-csearch_path=${stack}`);
      await write(store, { put: [record('a')] });
      expect(await psql(`SELECT key FROM ${stack}.vmctl_objects`)).toBe('a');
      const reader = newProject({ VMCTL_STATE: state, PGOPTIONS: `-c search_path=${stack}` });
      expect(
        await reader.ok('state', 'backup', '--stack', stack).then(() => psql(`TABLE ${stack}.vmctl_backups`)),
      ).not.toBe('');
    });

    test('a stack that went to the default schema while search_path was dropped is not taken for empty', async () => {
      const [state, stack] = [await pooled({ ignore_startup_parameters: 'options' }), newStack()];
      await write(await open(stack, state), { put: [record('a')] });
      const reading = keysIn(await open(stack, `${state}?options=-csearch_path=infra`));
      await expect(reading).rejects.toThrow('the default schema has such a stack');
    });
  });

  test('a commit whose reply is lost is written once', async () => {
    const { link, store } = await linked(newStack());
    const state = await store.lock(locking());
    link.loseReplyTo('unanswered');
    await state.commit({ put: [record('a')], journal: stepOf('unanswered') });
    await state.commit({ journal: stepOf('next') });
    expect((await store.history(1))[0]?.steps.map(({ address }) => address)).toEqual(['unanswered', 'next']);
    expect((await store.read()).serial).toBe(1);
  });

  test('a server that has lost confirmed writes stops the run', async () => {
    const stack = newStack();
    const { link, store } = await linked(stack);
    const state = await store.lock(locking());
    await state.commit({ put: [record('a')] });
    await psql(`UPDATE vmctl_claims SET written = 0 WHERE stack = '${stack}'`);
    link.reset();
    await once(state.lost as AbortSignal, 'abort');
    await expect(state.commit({ remove: ['a'] })).rejects.toThrow('has lost writes that it had confirmed');
  });

  test('after a restart the lock waits for its holder, who carries on', async () => {
    const stack = newStack();
    const { link, store } = await linked(stack);
    const state = await store.lock(locking());
    await state.commit({ put: [record('a')] });
    link.silence();
    await control(lab.directory, 'restart', '--mode=immediate');
    const notices: string[] = [];
    const rival = await opened({ directory: '.', stack, state: url(), notice: (text) => notices.push(text) });
    const refused = expect(rival.lock(locking())).rejects.toThrow('is in use');
    while (notices.length === 0) await pause(20);
    expect(notices[0]).toMatch(/has restarted. Waiting for "vmctl apply"/);
    link.reset();
    await state.commit({ put: [record('b')] });
    await refused;
    expect(await keysIn(rival)).toEqual(['a', 'b']);
  });

  test('TLS verifies the certificate and the name', async () => {
    const trusted = `?sslmode=verify-full&sslrootcert=${lab.env.LAB_POSTGRES_CA}&application_name=secure`;
    const state = await (await open(newStack(), url() + trusted)).lock(locking());
    const ssl = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'secure'";
    expect(await administer(lab.directory, ssl)).toBe('t');
    await state.release();
    await expect(keysIn(await open('a', `${url()}?sslmode=require`))).rejects.toThrow(/self.signed certificate/);
    const byName = url().replace('127.0.0.1', 'localhost') + trusted;
    await expect(keysIn(await open('a', byName))).rejects.toThrow(/does not match certificate/);
  });

  test.each([
    ['a wrong password', (good: string) => good.replace('@', 'x@'), /authentication failed[\s\S]*PGPASSWORD/],
    ['no password', (good: string) => good.replace(/:\w+@/, '@'), /wants a password[\s\S]*PGPASSWORD/],
    ['no such database', (good: string) => `${good}x`, /"vmctlx" does not exist[\s\S]*Create the database/],
    ['a slash in the password', (good: string) => good.replace('@', '/@'), /malformed[\s\S]*Percent-encode/],
    ['a mistyped scheme', (good: string) => good.replace('://', ':/'), /neither a file path nor/],
  ])('%s gets a remedy, and the password stays out of it', async (_, spoil, message) => {
    const { status, stderr } = await newProject({ VMCTL_STATE: spoil(url()) }).run('state', 'list', '--verbose');
    expect([status, stderr]).toEqual([1, expect.stringMatching(message)]);
    expect(stderr).not.toContain(new URL(url()).password);
  });

  test.each(['commit', 'migration'])('only a %s with an edge list raises the format, or needs to', async (how) => {
    const schema = newStack();
    await psql(`CREATE SCHEMA ${schema}`);
    const inSchema = (stack: string) => open(stack, `${url()}?options=-csearch_path=${schema}`);
    const format = () => psql(`TABLE ${schema}.vmctl_format`);
    const file = await opened({ directory: newProject().directory, stack: 'a' });
    const large = { put: [record('b', { edges: edgesTo('a', 5001) })] };
    await write(file, large);
    const grow = async () =>
      how === 'commit' ? write(await inSchema('large'), large) : migrate(file, await inSchema('large'), locking());

    await (await (await inSchema('small')).lock(locking())).release();
    await psql(`REVOKE UPDATE ON ${schema}.vmctl_format FROM vmctl`);
    await write(await inSchema('small'), { put: [record('a', { edges: edgesTo('a', 5000) })] });
    await expect(grow()).rejects.toThrow('permission denied for table vmctl_format');
    expect([await format(), await keysIn(await inSchema('large'))]).toEqual(['1', []]);

    await psql(`GRANT UPDATE ON ${schema}.vmctl_format TO vmctl`);
    await grow();
    await psql(`REVOKE UPDATE ON ${schema}.vmctl_format FROM vmctl`);
    await write(await inSchema('another'), large);
    expect(await format()).toBe('2');
  });

  test('a newer format is refused', async () => {
    await write(await open(newStack()), { put: [record('a')] });
    const format = await psql('TABLE vmctl_format');
    await psql('UPDATE vmctl_format SET version = 99');
    await expect(keysIn(await open('a'))).rejects.toThrow('has format 99');
    await psql(`UPDATE vmctl_format SET version = ${format}`);
  });
});
