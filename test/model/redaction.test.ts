import fc from 'fast-check';
import { expect, test } from 'vitest';
import { credentialsInUrl, maskPrivateKeys } from '../../src/model/credential-forms.ts';
import {
  conceal,
  concealCredentials,
  mentionsSecret,
  redact,
  redactData,
  redactJson,
  redactOutput,
} from '../../src/model/redaction.ts';
import { newCanary, tracesOf } from '../state/canary.ts';
import { ref } from '../support/model.ts';

const base64 = (text: string) => Buffer.from(text).toString('base64');

test('a private key is masked in output, also while another one is a known secret', () => {
  const key = (body) => `-----BEGIN EC PRIVATE KEY-----\n${body}\n-----END EC PRIVATE KEY-----`;
  conceal(key('zq7-known'));
  expect(redactOutput(key('zq7-other'))).toBe(key('(sensitive)'));
});

test('a secret is masked within any text, and within that text in base64', () => {
  const around = fc.string({ unit: 'grapheme' });
  fc.assert(
    fc.property(around, around, (before, after) => {
      const canary = newCanary();
      const text = `${before}${canary}${after} ${base64(before + canary + after)}`;
      expect(tracesOf(canary, text)).toHaveLength(2);
      conceal(canary);
      expect(tracesOf(canary, redactData(text))).toEqual([]);
    }),
    { seed: 1, numRuns: 60 },
  );
});

test.each([
  ['JSON', 'p\\"<&> w/örd'],
  ['a URL', 'p%22%3C%26%3E%20w%2F%C3%B6rd'],
  ['a form', 'p%22%3C%26%3E+w%2F%C3%B6rd'],
  ['XML', 'p&quot;&lt;&amp;&gt; w/örd'],
])('a secret is masked as %s spells it', (_, spelling) => {
  conceal({ nested: ['p"<&> w/örd'] });
  expect(redact(`bad ${spelling}!`)).toBe('bad (sensitive)!');
});

test('the lines of a key are masked however they are indented, and overlapping secrets leave no rest', () => {
  conceal(['BEGIN\nAAAABBBBCCCCDDDDEEEEFFFF\nEND\n', 'one-two-three', 'two-three-four']);
  expect(redact('key: |\n  AAAABBBBCCCCDDDDEEEEFFFF\none-two-three-four')).toBe('key: |\n  (sensitive)\n(sensitive)');
});

test('a secret that is an ordinary word is masked in messages, and garbles neither data nor addresses', () => {
  concealCredentials({
    auth: { password: 'admin', token: 'openstack' },
    user: 'operator',
    url: 'https://u:web_server@h',
  });
  expect(redact('operator sent "admin" to admin_net')).toBe('operator sent "(sensitive)" to admin_net');
  const data = { user: 'admin', name: 'openstack-1', address: 'web_server[0]' };
  expect(redactJson({ ...data, message: 'not openstack', note: 'is web_server' })).toEqual({
    ...data,
    message: 'not (sensitive)',
    note: 'is (sensitive)',
  });
});

test('the password of any URL in a message is masked', () => {
  expect(redact('no backup postgres://u:p@ss@db/x, nor https://h:8443/a@b')).toBe(
    'no backup postgres://u:(sensitive)@db/x, nor https://h:8443/a@b',
  );
});

test.each([
  ['https://h/i.img?sig=a&b=c: refused', 'https://h/i.img?(sensitive): refused'],
  ['"https://ghp_token@h/x"', '"https://(sensitive)@h/x"'],
  ['https://u:p@h/x?a#part', 'https://u:(sensitive)@h/x?(sensitive)#part'],
  ['https://bob@example.org:pw@h/x', 'https://(sensitive)@example.org:(sensitive)@h/x'],
  ['postgres://h/db?user=ci&password=pw', 'postgres://h/db?user=ci&password=(sensitive)'],
  ['https://h/my image?v=1&sig=abc', 'https://h/my image?v=1&sig=(sensitive)'],
  ['{"url":"http://db:80","to":"root@example.org"}', '{"url":"http://db:80","to":"root@example.org"}'],
  ['docker://nginx:1.2@sha256:ab', 'docker://nginx:1.2@sha256:ab'],
  ['Did you mean https://h/x?', 'Did you mean https://h/x?'],
  ['qemu+ssh://root@h/system?keyfile=id', 'qemu+ssh://root@h/system?keyfile=id'],
])('the credentials and the query of a web URL are masked, once: %s', (text, masked) => {
  expect([redact(text), redact(masked)]).toEqual([masked, masked]);
});

test.each([
  ['https://h/i.img?download=1&format=qcow2', []],
  ['https://u:p%40ss@h/', ['p%40ss', 'p@ss']],
  ['https://h/?sig=abcd&v=2', ['abcd']],
  ['https://h/?t=0123456789abcdef', ['0123456789abcdef']],
  ['https://h/get?file=debian-12-genericcloud.qcow2&keymap=us&author=me', []],
  ['https://myorg@h/repo', []],
  ['https://ghp_0123456789abcdef@h/repo', ['ghp_0123456789abcdef']],
  ['https://bob@example.org:correct horse@h/my image?a=b c&sig=abcd\n', ['correct horse', 'abcd']],
  ['postgres://h/db?application_name=Deploy-2024-01&password=abcd', ['abcd']],
  [`"http://u:${ref('vars.pw')}@${ref('self.ip')}/?token=abcd"`, ['abcd']],
  ['qemu+unix:///system?socket=/run/Libvirt0/socket', []],
])('only what can be a credential in %s counts as one', (url, expected) => {
  expect([...new Set(credentialsInUrl(url))]).toEqual(expected);
});

test('each line of a secret is masked in what a command prints, and not in a plan', () => {
  conceal('#cloud-config\r\nword: two words\r\n');
  expect(redactOutput('> word: two words')).toBe('> (sensitive)');
  expect(redact('#cloud-config')).toBe('#cloud-config');
});

test('data holds a credential only where that is no part of a longer name', () => {
  concealCredentials({ password: 'lab-cloud-pw' });
  const texts = ['lab-cloud-pw-01.example.org', 'my.lab-cloud-pw', 'password: lab-cloud-pw.', base64('=lab-cloud-pw')];
  expect(texts.map(mentionsSecret)).toEqual([false, false, true, true]);
});

// Each of these took minutes when the cost grew with the square of the size.
test('large text is masked', () => {
  const log = Array.from({ length: 40_000 }, (_, at) => `entry-${at}-of-a-long-log`).join('\n');
  conceal(log);
  expect(redactOutput(`${log.slice(0, log.lastIndexOf('\n'))}\nend`)).toMatch(/^(\(sensitive\)\n){39999}end$/);
  expect(maskPrivateKeys(`-----BEGIN PRIVATE KEY-----\nx${' '.repeat(500_000)}x`)).toMatch(/-\n\(sensitive\)$/);
  expect(credentialsInUrl(`http://${'a'.repeat(500_000)} x`)).toEqual([]);
}, 60_000);
