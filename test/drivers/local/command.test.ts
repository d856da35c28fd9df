import { existsSync } from 'node:fs';
import { expect, test, vi } from 'vitest';
import { Interrupted } from '../../../src/util/errors.ts';
import { localProject } from './support.ts';

const shell = (script: string, ...args: string[]) => ['sh', '-c', script, 'sh', ...args];
const logged = (fields = {}) => ({
  job: {
    kind: 'local.command',
    create: shell('echo up $N >> log'),
    destroy: shell('echo down $N >> log'),
    environment: { N: 1 },
    ...fields,
  },
});
const failure = async (run) => JSON.stringify((await run.tryApply()).failures, ['error', 'message', 'remedy']);
const isRunning = (pid: string) => existsSync(`/proc/${pid.trim()}/cwd`);

test('values arrive as they are, by argument, environment and standard input', async () => {
  const text = `$(touch oops) "a" 'b'; \`c\` * é\nnext`;
  const create = shell('printf "%s|%s|" "$1" "$V"; cat; echo', text);
  const run = await localProject({
    job: { kind: 'local.command', create, environment: { V: text }, stdin: text },
    copy: { kind: 'local.file', path: 'copy', content: '${{ job.stdout }}' },
  });
  await run.apply();
  expect([run.read('copy'), existsSync(run.project.path('oops'))]).toEqual([[text, text, text].join('|'), false]);
});

test('it runs once, again when a trigger changes, and is undone with the values that made it', async () => {
  const run = await localProject(logged({ triggers: ['a'] }));
  await run.apply();
  await run.apply();
  run.declare(logged({ triggers: ['b'] }));
  await run.apply();
  run.declare(logged({ triggers: ['b'], environment: { N: 2 } }));
  await run.apply();
  run.declare(logged({ triggers: ['b'], environment: { N: 2 }, destroy: shell('echo bye $N >> log') }));
  await run.apply();
  run.declare({});
  await run.apply();
  expect(run.read('log')).toBe('up 1\ndown 1\nup 1\ndown 1\nup 2\nbye 2\n');
});

test.each([
  [0, true, 'up 1\n'],
  [1, false, 'up 1\n'],
])('after a crash at commit %i it has run exactly once', async (at, durable, log) => {
  const run = await localProject(logged());
  await run.crash(at, durable);
  await run.apply();
  expect([run.read('log'), await run.actions()]).toEqual([log, []]);
  await run.crash(at, durable, { destroy: true });
  await run.apply({ destroy: true });
  expect(run.read('log')).toBe(`${log}down 1\n`);
});

test('a failed create is quoted, and its failing destroy does not block the next attempt', async () => {
  const run = await localProject(logged({ create: shell('echo no disk >&2; exit 3'), destroy: ['false'] }));
  expect(await failure(run)).toContain('sh exited with status 3:\\nno disk');
  run.declare(logged());
  await run.apply();
  expect(run.read('log')).toBe('up 1\n');
});

test('a failed destroy keeps the record, unless on_failure says continue', async () => {
  const run = await localProject(logged({ destroy: ['false'] }));
  await run.apply();
  expect((await run.tryApply({ destroy: true })).failures).toHaveLength(1);
  run.declare(logged({ destroy: ['false'], on_failure: 'continue' }));
  await run.apply();
  await run.apply({ destroy: true });
  expect(await run.actions()).toEqual(['create job']);
});

test('a shell line in place of a program gets a remedy', async () => {
  expect(await failure(await localProject(logged({ create: ['echo hi'] })))).toMatch(
    /no such program.*No shell reads this/,
  );
});

test('an interrupt ends the command and its children, and the next apply runs it again', async () => {
  const run = await localProject(
    logged({ create: shell('test -e pid && exec touch again; sleep 600 & echo $! > pid; wait') }),
  );
  const stop = new AbortController();
  const applying = run.tryApply({ signal: stop.signal });
  await vi.waitFor(() => expect(run.read('pid')).toMatch(/\d+\n/), 60_000);
  stop.abort(new Interrupted());
  await applying;
  await vi.waitFor(() => expect(isRunning(run.read('pid'))).toBe(false), 60_000);
  await run.apply();
  expect(existsSync(run.project.path('again'))).toBe(true);
});

test('an interrupted destroy is finished even if it then fails, and the create runs again for a revert', async () => {
  const resources = logged({ destroy: shell('mkdir undone && sleep 600') });
  const run = await localProject(resources);
  await run.apply();
  const stop = new AbortController();
  const destroying = run.tryApply({ destroy: true, signal: stop.signal });
  await vi.waitFor(() => expect(existsSync(run.project.path('undone'))).toBe(true), 60_000);
  stop.abort(new Interrupted());
  await destroying;
  expect(await run.actions()).toEqual(['replace job']);
  await run.apply();
  expect(run.read('log')).toBe('up 1\nup 1\n');
});

test('SIGKILL of vmctl ends the command and its children, even if they ignore other signals', async () => {
  const script = 'test -e pid && exec touch again; trap "" TERM HUP; sleep 60 & echo $! > pid; wait';
  const run = await localProject(logged({ create: shell(script) }));
  const { child, finished } = run.project.start('apply', '--auto-approve');
  await vi.waitFor(() => expect(run.read('pid')).toMatch(/\d+\n/), 60_000);
  child.kill('SIGKILL');
  await finished;
  await vi.waitFor(() => expect(isRunning(run.read('pid'))).toBe(false), 30_000);
  await run.apply();
  expect(existsSync(run.project.path('again'))).toBe(true);
});

test('what a finished command has left running outlives vmctl', async () => {
  const script = '(for n in $(seq 600); do test -e go && exec touch alive; sleep 0.1; done) >/dev/null 2>&1 &';
  const run = await localProject(logged({ create: shell(script) }));
  await run.project.apply();
  run.project.write('', 'go');
  await vi.waitFor(() => expect(existsSync(run.project.path('alive'))).toBe(true), 60_000);
});

test.each([
  [{ create: ['./vmctl.yaml'] }, /it is not executable/],
  [{ create: ['echo', 'x'.repeat(200_000)] }, /E2BIG.*as stdin/],
  [{ directory: 'vmctl.yaml' }, /ENOTDIR.*Check \\"directory/],
  [{ create: shell('exit 127') }, /sh exited with status 127/],
])('a command that cannot start says why, case %#', async (fields, message) => {
  expect(await failure(await localProject(logged(fields)))).toMatch(message);
});
