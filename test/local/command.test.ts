import { existsSync } from 'node:fs';
import { expect, test, vi } from 'vitest';
import { Interrupted } from '../../src/support/errors.ts';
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
  const state = () => (existsSync(`/proc/${run.read('pid').trim()}/cwd`) ? 'running' : 'ended');
  await vi.waitFor(() => expect(state()).toBe('ended'), 60_000);
  await run.apply();
  expect(existsSync(run.project.path('again'))).toBe(true);
});
