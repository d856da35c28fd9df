import { expect, test } from 'vitest';
import { renderDiagnostics } from '../../src/cli/render/diagnostics.ts';
import { validate } from '../../src/engine/plan/plan.ts';
import { DiagnosticsError, toDiagnostic } from '../../src/model/diagnostic.ts';
import { newProject } from '../support/lab.ts';
import { type Given, load } from './support.ts';

/** The errors as they are before masking, which cannot know a secret that was never read. */
async function errorsOf(manifest: string | Buffer, given?: Given) {
  try {
    validate(await load(manifest, given));
    return '';
  } catch (error) {
    const all = error instanceof DiagnosticsError ? error.diagnostics : [toDiagnostic(error)];
    return renderDiagnostics(all, { paint: (_, text) => text, columns: 80 } as never);
  }
}

const SENSITIVE = 'variables:\n  pw: { sensitive: true }\n  keys: { type: list, sensitive: true }\n';
const MODULE = { 'm/vmctl.yaml': 'variables: { pw: { sensitive: true } }' };
const VM = 'resources:\n  vm:\n    kind: libvirt.domain\n    name: vm\n';

/** Passwords that need quotes, and have none or the wrong ones. */
const BROKEN = [
  ...['"zq7', "'zq7", '"zq7" zq7', '"a\\zq7"', '"\\xzq7"', '*zq7', '!zq7 a', '@zq7', '%zq7', '|zq7', '>zq7'],
  ...['zq7: zq7', '[zq7', '{zq7', ']zq7', '- zq7', '{zq7: 1, zq7: 2}', '{a: 1, zq7}', '{a:zq7}', '{[zq7]: 1}'],
  ...['|\nzq7\nzq7', '"zq7"\u00a0', `${'['.repeat(200)}zq7`],
];

test.each(BROKEN)('%j is quoted from nowhere', async (value) => {
  const inFile = { files: { 'v.yaml': `pw: ${value}\n` }, variableFiles: ['v.yaml'] };
  for (const errors of [
    await errorsOf(SENSITIVE, inFile),
    await errorsOf('variables: { pw: {} }', inFile),
    await errorsOf(`variables:\n  pw:\n    default: ${value}\n    sensitive: true\n`),
    await errorsOf(`providers:\n  ovirt:\n    password: ${value}\n`),
    await errorsOf(`${VM}    ssh:\n      private_key: ${value}\n`),
    await errorsOf(`resources:\n  m:\n    kind: module\n    source: m\n    inputs:\n      pw: ${value}\n`, {
      files: MODULE,
    }),
  ]) {
    expect(errors).toMatch(/--> v(mctl)?.yaml:\d+:\d+/);
    expect(errors).not.toContain('zq7');
  }
});

const file = (text: string | Buffer) => ({ files: { 'v.yaml': text }, variableFiles: ['v.yaml'] });

test.each([
  ['a missing space', SENSITIVE, file('{pw:zq7}')],
  ['a comma', SENSITIVE, file('{pw: a,zq7}')],
  ['a secret alone', SENSITIVE, file('{zq7}')],
  ['a var file in Latin-1', SENSITIVE, file(Buffer.from('pw: zq7é', 'latin1'))],
  ['a var file beside a broken manifest', `${SENSITIVE}[`, file('pw: zq7')],
  ['--var with a colon', SENSITIVE, { variables: { 'pw:zq7': 'a' } }],
  ['--var with base64 and no name', SENSITIVE, { variables: { zq7: '=' } }],
  ['--var past a limit', SENSITIVE, { variables: { keys: `${'['.repeat(105)}zq7` } }],
  ['the environment', SENSITIVE, { env: { VMCTL_VAR_keys: '[zq7' } }],
  ['a misspelt default', 'variables:\n  pw:\n    sensitive: true\n    defualt: zq7'],
  ['a misspelt sensitive', 'variables:\n  pw: { sensitve: true, default: zq7 }'],
  ['a second default', 'variables:\n  pw:\n    sensitive: true\n    default: a\n    default: zq7'],
  ['a default with an expression', 'variables:\n  pw:\n    sensitive: true\n    default: zq7${{ nope }}'],
  ['a misspelt input', 'resources:\n  m: { kind: module, source: m, inputs: { pww: zq7 } }', { files: MODULE }],
  ["a password's neighbour", `${VM}    ssh: { usr: a, password: zq7 }`],
  ['a password under a misspelt kind', 'resources:\n  a: { kind: libvirt.doman, ssh: { password: zq7 } }'],
  ['sensitive()', 'locals:\n  a: ${{ sensitive("zq7") + nope }}'],
  ['the query of a URL', 'resources:\n  a: { kind: local.random, url: "https://host/?sig=zq7" }'],
  ['a template', 'locals:\n  a: ${{ template("t") }}', { files: { t: 'DB_PASSWORD=zq7 ${{ nope }}' } }],
])('no secret is quoted for %s', async (_, manifest, given?: Given) => {
  const errors = await errorsOf(manifest, given);
  expect(errors).toContain('error:');
  expect(errors).not.toContain('zq7');
});

test('a line that only refers to a secret is still quoted, and so is a broken file that has none', async () => {
  expect(await errorsOf(`${VM}    ssh:\n      password: \${{ nope }}`)).toContain('6 |       password: ${{ nope }}');
  expect(await errorsOf(`${VM}    memory: "1GiB`)).toContain('5 |     memory: "1GiB');
});

test('the value of a misspelt flag is not quoted', async () => {
  const { stderr } = await newProject().run('plan', '--vra=pw=zq7');
  expect(stderr).toContain("unknown option '--vra=…'");
});

test('a passphrase that was read from a file of Windows is refused with its cause', async () => {
  const project = newProject().write('resources: { a: { kind: local.password } }');
  project.env = { ...project.env, VMCTL_PASSPHRASE: 'zq7 horse' };
  await project.apply();
  project.env = { ...project.env, VMCTL_PASSPHRASE: 'zq7 horse\r' };
  const { stderr } = await project.run('plan');
  expect(stderr).toMatch(/VMCTL_PASSPHRASE is wrong.*ends with a space, a line break or a byte-order mark/s);
  expect(stderr).not.toContain('zq7');
});
