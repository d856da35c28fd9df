import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { file, project, ref, refusal } from './support.ts';

test('a stack gets its own var files, and an unlisted one is a typo', async () => {
  const shop = project(
    {
      stacks: { prod: { var_files: ['envs/prod.yaml'] }, staging: { var_files: 'envs/staging.yaml' } },
      variables: { size: { type: 'number' } },
      resources: {},
      outputs: { size: ref('vars.size') },
    },
    { VMCTL_STACK: 'prod', VMCTL_VAR_size: '1' },
  );
  shop.write({ size: 9 }, 'envs/prod.yaml').write({ size: 'two' }, 'envs/staging.yaml');
  await shop.apply();
  expect(await shop.outputs()).toEqual({ size: 9 });
  expect(await refusal(shop, 'plan', '--var-file', 'envs/staging.yaml')).toContain(
    'belongs to the stack staging, not to prod',
  );
  for (const command of ['plan', 'output'])
    expect(await refusal(shop, command, '--stack', 'prdo')).toMatch(/no stack "prdo".*"prod"/s);
  expect(JSON.parse(await shop.ok('stack', 'list', '--json'))).toMatchObject([
    { stack: 'prod', status: 'applied', current: true },
    { stack: 'staging', status: 'not applied', last_run: null },
  ]);
  shop.env.VMCTL_STACK = '';
  expect(await refusal(shop, 'plan')).toContain('no stack is chosen');
  expect(await refusal(shop, 'validate')).toContain('envs/staging.yaml:1');
});

test('a stack reads the outputs of another, keeps their secrets, and a saved plan goes stale with what it read', async () => {
  const env = { VMCTL_PASSPHRASE: 'of a test' };
  const outputs = { names: ['a', 'b'], unread: 1, token: ref('token.value') };
  const network = project({ resources: { token: { kind: 'local.password' } }, outputs }, env);
  const reader = (content = 'net.outputs.token') => ({
    resources: {
      net: { kind: 'stack', state: network.path('.vmctl/default.db') },
      out: file(ref('each.key'), ref(content), { for_each: ref('net.outputs.names') }),
    },
  });
  const shop = project(reader(), env);
  expect(await shop.ok('validate')).toContain('valid');
  expect(await refusal(shop, 'plan')).toMatch(/there is no stack default.*vmctl.yaml:2/s);
  await network.apply();
  const token = (await network.ok('output', 'token')).trim();
  expect(await refusal(shop.write(reader('net.outputs.tokn')), 'plan')).toMatch(
    /the stack default has no "tokn".*"token"/s,
  );

  const printed = await shop.write(reader()).ok('plan', '--out', 'saved');
  await network.write({ resources: { token: { kind: 'local.password' } }, outputs: { ...outputs, unread: 2 } }).apply();
  expect(printed + (await shop.ok('apply', 'saved')) + (await shop.ok('history'))).not.toContain(token);
  expect(readFileSync(shop.path('b.txt'), 'utf8')).toBe(token);
  expect(readFileSync(shop.path('.vmctl/default.db'), 'latin1')).not.toContain(token);

  await shop.ok('plan', '--out', 'saved');
  await network.apply('--replace', 'token');
  expect(await refusal(shop, 'apply', 'saved')).toContain('stale: net.outputs.token has changed');
  await network.ok('state', 'migrate', 'elsewhere.db');
  await shop.destroy();
});

test('an undo goes back to the outputs that the earlier run read', async () => {
  const network = project({ resources: {}, outputs: { n: 'one', unread: 'not-for-the-log' } });
  const net = { kind: 'stack', state: network.path('.vmctl/default.db') };
  const shop = project({ undo: { keep: '1d' }, resources: { net, a: file('a', ref('net.outputs.n')) } });
  await network.apply();
  await shop.apply();
  await network.write({ resources: {}, outputs: { n: 'two' } }).apply();
  await shop.apply();
  await shop.ok('undo', '--auto-approve');
  expect(readFileSync(shop.path('a.txt'), 'utf8')).toBe('one');
  expect(readFileSync(shop.path('.vmctl/default.db'), 'latin1')).not.toContain('not-for-the-log');
});

test("no command writes to another project's stack, or empties its trash", async () => {
  const shop = project({ project: 'shop', undo: { keep: '1d' }, resources: { key: { kind: 'local.password' } } });
  shop.env.VMCTL_STATE = shop.path('shared.db');
  const other = project({ resources: { a: file('a') } }, { ...shop.env, VMCTL_NEW_PASSPHRASE: 'of a test' });
  await shop.apply();
  const commands = ['undo --auto-approve', 'taint key', 'state rm key', 'state rekey', 'state migrate moved.db'];
  for (const command of commands)
    expect(await refusal(other, ...command.split(' ')), command).toContain('belongs to the project shop');
  await other.ok('taint', 'key', '--project', 'shop');
  await shop.destroy();
  expect(await refusal(other, 'trash', 'empty', '--auto-approve')).toContain('belongs to the project shop');
});

test('a variable comes from a command, which runs once, with no shell, and never at validate', async () => {
  const from = (command, more = {}) => ({
    variables: { token: { sensitive: true, from: { command, ...more } } },
    resources: { out: file('out', ref('vars.token')) },
  });
  const shop = project(from(['sh', 'get.sh', `$HOME-${ref('stack.name')}`]), { VMCTL_PASSPHRASE: 'of a test' });
  shop.write('echo ran >>runs; echo "s3cret-of-$1"', 'get.sh').write('', 'runs');
  await shop.ok('validate');
  const printed =
    (await shop.ok('plan', '--out', 'saved')) + (await shop.ok('apply', 'saved')) + (await shop.ok('show', 'saved'));
  await shop.ok('plan', '--var', 'token=given-by-hand');
  expect([readFileSync(shop.path('runs'), 'utf8'), readFileSync(shop.path('out.txt'), 'utf8')]).toEqual([
    'ran\n',
    's3cret-of-$HOME-default',
  ]);
  expect(printed).not.toContain('s3cret');

  for (const [manifest, message] of [
    [from(['sh', '-c', 'echo locked >&2; exit 3']), 'ended with status 3: locked'],
    [from(['sleep', '60'], { timeout: '100ms' }), 'did not end within 100ms'],
    [from(['pass show db']), 'there is no program "pass show db"'],
    [from('pass show db'), 'as a list of words'],
    [from(['true']), 'printed nothing'],
  ])
    expect(await refusal(shop.write(manifest), 'plan')).toContain(message);
});

test('show prints a saved plan as plan did', async () => {
  const shop = project({ resources: { a: file('a') } });
  for (const flags of [[], ['--json'], ['--markdown']])
    expect(await shop.ok('plan', '--out', 'saved', ...flags)).toBe(await shop.ok('show', 'saved', ...flags));
});

test('drift is never "none" for a stack that does not exist, or that has unfinished objects', async () => {
  const shop = project({ resources: { a: file('a') } });
  expect(await refusal(shop, 'plan', '--drift')).toContain('the stack default does not exist');
  await shop.apply();
  await shop.ok('taint', 'a');
  expect(await shop.run('plan', '--drift', '--detailed-exitcode')).toMatchObject({
    status: 2,
    stdout: expect.stringMatching(/unfinished a.*it is tainted/s),
  });
});

test('the history says who changed which field, and follows an object through a move', async () => {
  const job = { GITLAB_USER_LOGIN: 'deployer', CI_COMMIT_SHA: 'c0ffee', CI_JOB_URL: 'https://ci.example.org/7' };
  const secret = { kind: 'local.password' };
  const shop = project({ resources: { a: file('a', 'one'), b: file('b', ref('secret.value')), secret } }, job);
  await shop.apply();
  const resources = {
    id: { kind: 'local.random' },
    c: file('a', ref('id.hex'), { moved_from: 'a' }),
    b: file('b', ref('secret.value')),
    secret,
  };
  await shop.write({ resources }).apply('--replace', 'secret');
  const content = readFileSync(shop.path('a.txt'), 'utf8');
  expect(JSON.parse(await shop.ok('history', 'c', '--json'))).toMatchObject([
    {
      by: 'deployer',
      commit: 'c0ffee',
      url: job.CI_JOB_URL,
      changes: [{ action: 'update', result: 'done', fields: [{ path: 'content', before: 'one', after: content }] }],
    },
    { changes: [{ address: 'a', action: 'create' }] },
  ]);
  const text = await shop.ok('history', 'b');
  expect(text).toMatch(/deployer.*commit c0ffee, https:.*update b\n +content: \(sensitive\)/s);
  expect(text).not.toContain(readFileSync(shop.path('b.txt'), 'utf8'));
});
