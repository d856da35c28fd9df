/** Each case gives one config to the real ssh, to vmctl, and to vmctl with no OpenSSH installed, against a real sshd. */
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { describe, expect, test, vi } from 'vitest';
import { start } from '../../../fixtures/process.ts';
import { hasOpenSsh, key, logIn, newHome, publicKey, startAgent, startSshd, USER } from './support.ts';

async function setUp(...sshdOptions: string[]) {
  const home = newHome();
  const { port } = await startSshd(...sshdOptions);
  const name = `[127.0.0.1]:${port}`;
  const known = (...lines: string[]) => home.write('known_hosts', lines.join('\n'));
  known(`${name} ${publicKey('host')}`);
  const base = ['Host *', `Port ${port}`];
  const withoutKey = (...lines: string[]) => home.configure(...lines, ...base);
  const config = (...lines: string[]) => withoutKey(...lines, 'Host *', `IdentityFile ${key('user')}`);
  config();
  /** More keys than sshd allows tries, with the right one last. */
  const fullAgent = () => startAgent(home.path('agent'), ...[...'abcdefg', 'user'].map((one) => key(one)));
  return { ...home, port, name, known, config, withoutKey, fullAgent, host: publicKey('host'), other: publicKey('a') };
}
type Setting = Awaited<ReturnType<typeof setUp>>;

const keygen = (...args: string[]) => execFileSync('ssh-keygen', ['-q', ...args], { stdio: 'pipe' });
const sshLogsIn = async ({ path }: Setting) =>
  (await start('ssh', ['-F', path('config'), '-oBatchMode=yes', '-oUpdateHostKeys=no', 'hv', 'exit']).finished)
    .status === 0;

/** "ok" and any notices, or the error and its remedy. */
async function outcome() {
  const notices: string[] = [];
  return logIn({ host: 'hv' }, undefined, (text) => notices.push(text)).then(
    () => ['ok', ...notices].join(' '),
    (error) => `${error.message} ${error.remedy}`,
  );
}

function withoutOpenSsh() {
  vi.stubEnv('PATH', '/nonexistent');
  return outcome();
}

const OK = /^ok$/;
const UNKNOWN = /is not known/;
const REVOKED = /is revoked/;
const REFUSED = /refused every SSH login/;

/** The name, what vmctl says, the set-up, and what it says without OpenSSH if that differs. */
type Case = [string, RegExp, (setting: Setting) => unknown, RegExp?];

const KNOWN_HOSTS: Case[] = [
  ['a name without its port', OK, (s) => s.known(`127.0.0.1 ${s.host}`)],
  ['another key under the name without its port', UNKNOWN, (s) => s.known(`127.0.0.1 ${s.other}`)],
  [
    'a changed key, with the right one under the bare name',
    /differs from the one at .*known_hosts:2/,
    (s) => s.known(`127.0.0.1 ${s.host}`, `${s.name} ${s.other}`),
  ],
  ['hashed names', OK, (s) => keygen('-H', '-f', s.known(`${s.name} ${s.host}\n`))],
  ['CRLF, tabs, comments and lists', OK, (s) => s.known('# old\r', '\r', ` x,${s.name}\t${s.host}\r\n`)],
  ['a negated pattern', UNKNOWN, (s) => s.known(`*,!*127.0.0.?* ${s.host}`)],
  ['an unknown marker', UNKNOWN, (s) => s.known(`@trusted ${s.name} ${s.host}`)],
  ['@revoked', /is revoked at .*known_hosts:2/, (s) => s.known(`${s.name} ${s.host}`, `@revoked * ${s.host}`)],
  ['@revoked under the bare name', REVOKED, (s) => s.known(`127.0.0.1 ${s.host}`, `@revoked 127.0.0.1 ${s.host}`)],
  ['@cert-authority beside the key', OK, (s) => s.known(`@cert-authority * ${s.other}`, `${s.name} ${s.host}`)],
  ['RevokedHostKeys as text', REVOKED, (s) => s.config(`RevokedHostKeys ${key('host')}.pub`)],
  ['RevokedHostKeys that is missing', /cannot be looked up/, (s) => s.config(`RevokedHostKeys ${s.path('none')}`)],
  ...(['host', 'a'] as const).map(
    (listed): Case => [
      `RevokedHostKeys as a binary list of "${listed}"`,
      listed === 'host' ? REVOKED : OK,
      (s) => [keygen('-k', '-f', s.path('krl'), `${key(listed)}.pub`), s.config(`RevokedHostKeys ${s.path('krl')}`)],
      /needs ssh-keygen/,
    ],
  ),
  ['HostKeyAlias', OK, (s) => [s.known(`alias ${s.host}`), s.config('HostKeyAlias Alias')]],
  ['UserKnownHostsFile none', UNKNOWN, (s) => s.config('UserKnownHostsFile none')],
  [
    'several files, with spaces and tokens',
    OK,
    (s) => [
      s.known(),
      s.write('my hosts/hv', `* ${s.host}`),
      s.config(`UserKnownHostsFile /nonexistent "${s.path('my hosts')}/%k"`),
    ],
  ],
  ['GlobalKnownHostsFile', OK, (s) => [s.known(), s.config(`GlobalKnownHostsFile ${s.write('all', `* ${s.host}`)}`)]],
  ['KnownHostsCommand', OK, (s) => [s.known(), s.config(`KnownHostsCommand /bin/echo %H "${s.host}"`)]],
  ['a KnownHostsCommand that fails', /KnownHostsCommand failed/, (s) => s.config('KnownHostsCommand /bin/false')],
  ['NoHostAuthenticationForLocalhost', OK, (s) => [s.known(), s.config('NoHostAuthenticationForLocalhost yes')]],
  [
    'accept-new and a changed key',
    /differs/,
    (s) => [s.known(`${s.name} ${s.other}`), s.config('StrictHostKeyChecking accept-new')],
  ],
  [
    'no checking and a changed key',
    /^ok StrictHostKeyChecking is off.*differs/,
    (s) => [s.known(`${s.name} ${s.other}`), s.config('StrictHostKeyChecking no')],
  ],
];

const IDENTITIES: Case[] = [
  [
    'IdentitiesOnly and the public half of a key in a full agent',
    OK,
    async (s) =>
      s.withoutKey(
        `IdentityAgent ${await s.fullAgent()}`,
        `IdentityFile ${s.write('hv.pub', publicKey('user'))}`,
        'IdentitiesOnly yes',
      ),
  ],
  [
    'a locked key file whose key is in a full agent',
    OK,
    async (s) => {
      keygen('-p', '-N', 'passphrase', '-a', '1', '-f', s.write('locked', readFileSync(key('user'))));
      vi.stubEnv('MY_AGENT', await s.fullAgent());
      s.withoutKey('IdentityAgent $MY_AGENT', `IdentityFile ${s.path('locked')}`);
    },
  ],
  [
    'a full agent and no IdentityFile',
    /too many keys.*IdentitiesOnly/,
    async (s) => s.withoutKey(`IdentityAgent ${await s.fullAgent()}`),
  ],
  [
    'IdentitiesOnly and a key that only the agent has',
    /IdentitiesOnly rules out/,
    async (s) =>
      s.withoutKey(
        `IdentityAgent ${await startAgent(s.path('agent'), key('user'))}`,
        `IdentityFile ${key('a')}`,
        'IdentitiesOnly yes',
      ),
  ],
  [
    'IdentityAgent none',
    REFUSED,
    async (s) => [
      vi.stubEnv('SSH_AUTH_SOCK', await startAgent(s.path('agent'), key('user'))),
      s.withoutKey('IdentityAgent none'),
    ],
  ],
  [
    'tokens and variables in IdentityFile',
    OK,
    (s) => {
      const hash = createHash('sha1').update(`${hostname()}127.0.0.1${s.port}${USER}`).digest('hex');
      s.write(`my keys/${hostname()}-${process.getuid?.()}-hv-${hash}-%`, readFileSync(key('user')));
      s.withoutKey('IdentityFile "${HOME}/.ssh/my keys/%l-%i-%n-%C-%%"');
    },
  ],
  ['PubkeyAuthentication no', /turns public keys off/, (s) => s.config('PubkeyAuthentication no')],
  [
    'PubkeyAcceptedAlgorithms',
    /PubkeyAcceptedAlgorithms forbids/,
    (s) => s.config('PubkeyAcceptedAlgorithms -ssh-ed25519'),
  ],
];

const CONFIG: Case[] = [
  [
    'Include, with wildcards and inside sections',
    OK,
    (s) => {
      s.write('conf.d/1.conf', `IdentityFile ${key('user')}\nHost other\nPort 1\n`);
      const wrong = s.write('wrong', 'Host *\nPort 1\n');
      s.withoutKey('Host other', `Include ${wrong}`, 'Host hv', `Include ${s.path('conf.d')}/*.conf`);
    },
  ],
  [
    'Match, CRLF and any case',
    OK,
    (s) => s.withoutKey('hostname=127.0.0.1\r', 'MATCH host 127.* originalhost hv\r', `identityFILE ${key('user')}\r`),
  ],
  ['Match exec', OK, (s) => s.withoutKey('Match exec "exit 0"', `IdentityFile ${key('user')}`), REFUSED],
  ['a Match that is skipped', OK, (s) => s.config('Match !host hv', 'Port 1'), /^ok .*config:1: this Match is skipped/],
  ['ProxyJump with a token', OK, (s) => s.config('Host hv', 'ProxyJump %r@gate', 'ProxyCommand /bin/false')],
  [
    'ProxyCommand before ProxyJump',
    /cannot reach .*no way/,
    (s) => s.config('Host hv', `ProxyCommand /bin/sh -c 'echo no way >&2; exit 1'`, 'ProxyJump gate'),
  ],
  [
    'Ciphers that the server lacks',
    /no matching .*cipher.*algorithms in the SSH config/,
    (s) => s.config('Ciphers aes128-cbc'),
  ],
  ['KexAlgorithms that the server lacks', /no matching key exchange/, (s) => s.config('KexAlgorithms -curve*')],
  [
    'HostKeyAlgorithms that the server lacks',
    /no matching host key/,
    (s) => s.config('HostKeyAlgorithms rsa-sha2-512'),
  ],
  ['MACs that vmctl lacks', /^ok .*none of the MACs/, (s) => s.config('MACs umac-128-etm@openssh.com')],
  ['BindAddress of the wrong family', /cannot reach/, (s) => s.config('BindAddress ::1')],
];

describe.skipIf(!hasOpenSsh)('the SSH config and known_hosts', () => {
  test.each([...KNOWN_HOSTS, ...IDENTITIES, ...CONFIG])('%s', async (_, expected, arrange, alone = expected) => {
    const setting = await setUp();
    await arrange(setting);
    const [bySsh, byVmctl] = await Promise.all([sshLogsIn(setting), outcome()]);
    expect(byVmctl).toMatch(expected);
    expect(byVmctl.startsWith('ok')).toBe(bySsh);
    expect(await withoutOpenSsh()).toMatch(alone);
  });

  test('accept-new adds a hashed line that ssh then trusts', async () => {
    const setting = await setUp();
    const file = setting.known(`other ${setting.other}`);
    setting.config('StrictHostKeyChecking accept-new', 'HashKnownHosts yes');
    expect(await outcome()).toBe('ok');
    expect(readFileSync(file, 'utf8')).toMatch(/^other .*\n\|1\|.*\n$/);
    setting.config();
    expect(await sshLogsIn(setting)).toBe(true);
  });

  test('the server is asked for the type of key that is known, and RequiredRSASize holds', async () => {
    const setting = await setUp(`HostKey=${key('rsa', '-t', 'rsa', '-b', '1024')}`);
    setting.known(`${setting.name} ${publicKey('rsa')}`);
    expect([await sshLogsIn(setting), await outcome()]).toEqual([true, 'ok']);
    setting.config('RequiredRSASize 1025');
    expect([await sshLogsIn(setting), await outcome()]).toEqual([false, expect.stringContaining('RequiredRSASize')]);
  });

  test('where only a certificate lets ssh in, the error names it', async () => {
    for (const [name, ...options] of [
      ['host', '-h', '-n', '127.0.0.1'],
      ['b', '-n', USER],
    ])
      keygen('-s', key('ca'), '-I', name, ...options, `${key(name)}.pub`);
    const setting = await setUp(`HostCertificate=${key('host')}-cert.pub`, `TrustedUserCAKeys=${key('ca')}.pub`);
    setting.withoutKey(`IdentityFile ${key('b')}`);
    expect([await sshLogsIn(setting), await outcome()]).toEqual([
      true,
      expect.stringContaining('b-cert.pub is a certificate'),
    ]);
    setting.known(`@cert-authority * ${publicKey('ca')}`);
    expect([await sshLogsIn(setting), await outcome()]).toEqual([
      true,
      expect.stringMatching(/by its certificate.*ssh: system/),
    ]);
  });
});
