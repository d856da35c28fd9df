/** What a guest is offered, as a scripted SSH server on the loopback sees it. */
import { readFileSync } from 'node:fs';
import { describe, expect, test, vi } from 'vitest';
import { CannotProbe } from '../../../src/util/errors.ts';
import {
  hasOpenSsh,
  key,
  logIn,
  newHome,
  publicKey,
  startAgent,
  startScriptedServer,
} from '../../transport/ssh/support.ts';
import { machine } from './scripted.ts';

/** The user has one key in a file and one in the agent. The guest refuses all logins. */
async function setUp() {
  const home = newHome();
  home.configure(`IdentityFile ${key('file')}`);
  vi.stubEnv('SSH_AUTH_SOCK', await startAgent(home.path('agent'), key('agent')));
  const { port, offers } = await startScriptedServer(undefined, () => false);
  const { ready, timesOut, object } = machine();
  const tryOnce = (ssh) =>
    ready({ wait_for: 'ssh', ssh: { host: '127.0.0.1', port, ...ssh } }, timesOut).catch((error) => error);
  return { home, port, offers, object, tryOnce };
}

describe.skipIf(!hasOpenSsh)("a guest's login", () => {
  test.each([
    ['private_key', () => readFileSync(key('guest'), 'utf8')],
    ['private_key_file', () => key('guest')],
    ['password', () => 'a password'],
  ])("with %s offers none of the user's keys until the host key is known", async (field, value) => {
    const { offers, object, tryOnce } = await setUp();
    const given = field === 'password' ? field : publicKey('guest');
    expect((await tryOnce({ [field]: value() })).remedy).toContain('none of your own');
    expect(offers.splice(0)).toEqual([given]);
    object.notes.host_key = publicKey('host');
    await tryOnce({ [field]: value() });
    expect(offers).toEqual([given, publicKey('file'), publicKey('agent')]);
  });

  test("with no key or password in the manifest offers the user's", async () => {
    const { offers, tryOnce } = await setUp();
    await tryOnce({});
    expect(offers).toEqual(['file', 'agent'].map(publicKey));
  });

  test('offers nothing to a revoked host key, whatever else vouches for it', async () => {
    const { home, port, offers, tryOnce } = await setUp();
    home.write('known_hosts', `@revoked * ${publicKey('host')}\n`);
    for (const ssh of [
      {},
      { password: 'a password', private_key_file: key('guest') },
      { host_key: publicKey('host') },
    ]) {
      const error = await tryOnce(ssh);
      expect([error instanceof CannotProbe, error.message]).toEqual([
        true,
        expect.stringMatching(/revoked at .*known_hosts:1/),
      ]);
    }
    await expect(logIn({ host: 'hv', port, hostKeys: 'ignore' })).rejects.toThrow('is revoked');
    expect(offers).toEqual([]);
  });
});
