import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { shaCrypt } from '../../../src/drivers/local/kinds/shared/sha-crypt.ts';
import { newProject } from '../../support/lab.ts';
import { localProject } from './support.ts';

const has = (program: string) => !spawnSync(program, ['-?']).error;
const copyTo = (path: string, expression: string) => ({ kind: 'local.file', path, content: `\${{ ${expression} }}` });

describe.each([
  ['local.random', 'hex', /^[\da-f]{16}$/],
  ['local.password', 'value', /^(?=.*\d)(?=.*[a-z])(?=.*[A-Z])[A-Za-z][A-Za-z\d]{23}$/],
  ['local.ssh_key', 'public_key', /^ssh-ed25519 \S{68}$/],
])('%s', (kind, attribute, shape) => {
  const resources = (triggers?: unknown) => ({ it: { kind, triggers }, copy: copyTo('copy', `it.${attribute}`) });

  test('stays the same until its triggers change, or it is replaced', async () => {
    const run = await localProject(resources());
    await run.apply();
    const first = run.read('copy');
    expect(first).toMatch(shape);
    await run.apply();
    expect([run.read('copy'), await run.actions()]).toEqual([first, []]);
    run.declare(resources({ round: 2 }));
    expect(await run.actions()).toEqual(expect.arrayContaining(['replace it', 'update copy']));
    await run.apply();
    const second = run.read('copy');
    await run.apply({ replace: ['it'] });
    expect(new Set([first, second, run.read('copy')]).size).toBe(3);
    await run.apply({ destroy: true });
    expect(await run.actions()).toEqual(expect.arrayContaining(['create it', 'create copy']));
  });

  test.each([0, 1, 2, 3])('a crash at commit %i of a create or a delete is recovered from', async (at) => {
    const run = await localProject(resources());
    for (const options of [{}, { destroy: true }]) {
      await run.crash(at, at % 2 === 0, options);
      await run.apply();
      expect(run.read('copy')).toMatch(shape);
      expect(await run.actions()).toEqual([]);
    }
  });
});

test('a random value keeps to its bounds, and its forms agree', async () => {
  const it = { kind: 'local.random', bytes: 3, min: -7, max: -7 };
  const run = await localProject({ it, copy: copyTo('copy', 'jsonencode(it)') });
  await run.apply();
  const { value, hex, base64, mac } = JSON.parse(run.read('copy'));
  expect([value, Buffer.from(base64, 'base64').toString('hex'), hex.length]).toEqual([-7, hex, 6]);
  expect(mac).toMatch(/^52:54:00(:[\da-f]{2}){3}$/);
});

test.skipIf(!has('openssl')).each(['a', 'pässword', 'x'.repeat(64), 'y'.repeat(200)])(
  'the hash of %s matches that of openssl',
  (text) => {
    const theirs = execFileSync('openssl', ['passwd', '-6', '-salt', 'Salt./0123456789', text], { encoding: 'utf8' });
    expect(shaCrypt(text, 'Salt./0123456789')).toBe(theirs.trim());
  },
);

test.skipIf(!has('ssh-keygen')).each(['ed25519', 'ecdsa', 'rsa'])('ssh-keygen reads the %s key', async (type) => {
  const run = await localProject({
    key: { kind: 'local.ssh_key', type, comment: 'lab key' },
    secret: copyTo('id', 'key.private_key'),
    facts: copyTo('facts', 'key.public_key + "\\n" + key.fingerprint'),
  });
  await run.apply();
  const [publicKey, fingerprint] = run.read('facts').split('\n');
  const keygen = (flag: string) =>
    execFileSync('ssh-keygen', [flag, '-f', run.project.path('id')], { encoding: 'utf8' });
  expect(keygen('-y').trim()).toBe(publicKey);
  expect(keygen('-l')).toContain(` ${fingerprint} `);
});

test('no path of this machine reaches the state, so a moved project has nothing to do', async () => {
  const project = newProject()
    .write({ resources: { inner: { kind: 'module', source: './mod' } } })
    .write(
      { resources: { note: copyTo('out/note', '"hi"'), run: { kind: 'local.command', create: ['touch', 'ran'] } } },
      'mod/vmctl.yaml',
    );
  await project.apply();
  expect(readdirSync(project.path('mod')).sort()).toEqual(['out', 'ran', 'vmctl.yaml']);
  expect(readFileSync(project.path('.vmctl/default.db'), 'latin1')).not.toContain(project.directory);
  const moved = newProject();
  cpSync(project.directory, moved.directory, { recursive: true });
  expect(await moved.actions()).toEqual([]);
  await moved.destroy();
  expect([readdirSync(moved.path('mod/out')), readdirSync(project.path('mod/out'))]).toEqual([[], ['note']]);
});
