import { spawnSync } from 'node:child_process';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { checkCloudInit } from '../../../src/toolkit/machine/first-boot/check.ts';
import { renderCloudInit } from '../../../src/toolkit/machine/first-boot/documents.ts';

const PYTHON = ['python3', '/usr/bin/python3'].find((name) => spawnSync(name, ['-c', 'import yaml']).status === 0);

/** Each text as PyYAML loads it, or "invalid". */
function byPyYaml(texts) {
  const script = `import json, sys, yaml
def load(text):
    try: return yaml.safe_load(text)
    except yaml.YAMLError: return 'invalid'
print(json.dumps([load(text) for text in json.load(sys.stdin.buffer)], default=repr))`;
  return JSON.parse(spawnSync(PYTHON, ['-c', script], { input: JSON.stringify(texts) }).stdout.toString());
}

function verdictOn(config) {
  const said = [];
  const note = (verdict) => (problem) => said.push(`${verdict}: ${problem.message}`);
  checkCloudInit(config, { refuse: note('refused'), warn: note('warned') });
  return said.join('\n');
}

const VALID = [
  'packages: [\n"vim",\n"git"\n]\n',
  'users:\n  - name: ops\n    groups: [\n      adm, sudo\n]\n',
  'runcmd:\n  - "echo one\n  two"\n',
  'timezone: "UTC"# ours\n',
  'a: 1\na: 2\n',
  'a: 1\r\nb: [2]\r\n',
  '---\na: !!binary |\n  AAECAw==\nb: !!set {x}\nc: !!omap [x: 1]\n...\n',
  'a: &a {x: 1}\nb: {<<: *a}\n',
  'a: "x\ty" # z\tz\nb: |\n  x\n  \ty\n',
  '',
];
const REFUSED = ['a: 1\n b: 2', 'a: [1, 2\nb: 3', 'a: "x\nb: 3', 'a:\n\t- b', 'a: 1\n---\nb: 2', 'a: b: c'];
const DOUBTED = ['a:\t1', 'a: x\ty', 'a: !Ref b', 'a: *missing', 'a: \x1b[0m'];

describe.skipIf(!PYTHON)('compared with PyYAML', () => {
  test.each([
    ['passes in silence', VALID, false, /^$/],
    ['is refused', REFUSED, true, /^refused: user_data is not valid YAML: .* on its line \d$/],
    ['gets a warning', DOUBTED, true, /^warned: .*likely to reject: .* on its line 2$/],
  ])('text that %s', (_, bodies, isInvalid, verdict) => {
    const texts = bodies.map((body) => `#cloud-config\n${body}`);
    expect(byPyYaml(texts).map((value) => value === 'invalid')).toEqual(texts.map(() => isInvalid));
    for (const user_data of texts) expect(verdictOn({ user_data }), user_data).toMatch(verdict);
  });

  test('a map reaches the guest with the values that it has', () => {
    const words = 'yes No ON y ~ null 0644 0o644 0x1F 0b11 1_000 1:30 1.10 1e3 .inf .NaN 2001-01-01 = << - ? _ é 😀';
    const text = fc.oneof(fc.constantFrom(...words.split(' ')), fc.string(), fc.string({ unit: 'binary' }));
    const value = fc.oneof(text, fc.integer(), fc.boolean(), fc.constant(null), fc.array(text));
    const maps = fc.sample(fc.dictionary(text, value, { noNullPrototype: true }), { seed: 1, numRuns: 300 });
    expect(byPyYaml(maps.map((user_data) => renderCloudInit({ user_data }, 'vm').user_data))).toEqual(maps);
  });

  test('meta data that only PyYAML reads still gets its defaults', () => {
    const [read] = byPyYaml([renderCloudInit({ meta_data: 'keys: [\na\n]\nzone: "b"# c' }, 'vm').meta_data]);
    expect(read).toEqual({ keys: ['a'], zone: 'b', 'instance-id': expect.any(String), 'local-hostname': 'vm' });
  });
});

const MIME =
  'Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\n\n#cloud-config\nruncmd: []\n--b--\n';

test.each([
  ['## template: jinja\n#cloud-config\n{% if v1.distro %}\nruncmd: [{{ x }}]\n{% endif %}', /^$/],
  ['\r\n#cloud-config\r\nruncmd: []\r\n', /^$/],
  [MIME, /^$/],
  [`From nobody Thu Jan  1 00:00:00 2026\r\n${MIME}`, /^$/],
  [`\n${MIME}`, /^warned: .*MIME-Version/],
  ['\ufeff#cloud-config\nruncmd: []', /^warned: .*byte-order mark/],
  ['\n#!/bin/sh\ntrue', /^warned: .*must start with "#!"/],
  ['##template:jinja\n#cloud-config\nruncmd: []', /^warned: .*misspelt/],
  ['## template: jinja\nruncmd: []', /^warned: .*line after its jinja header/],
  ['H4sIAAAAAAAAA1NOzskvTdFNzs9Ly0znAgAFVrO4DgAAAA==', /^warned: .*gzip in base64/],
  ['#cloud-config\n- runcmd: []', /^warned: .*not a map/],
  ['#cloud-config-archive\ntype: x', /^warned: .*not a list/],
])('how cloud-init would take %j is said at plan', (user_data, verdict) => {
  expect(verdictOn({ user_data })).toMatch(verdict);
});

test('a MIME part has its type declared, so its header may be loose', () => {
  expect(verdictOn({ user_data: '\ufeff#cloud-config\nruncmd: []', user: 'ann' })).toBe('');
  expect(verdictOn({ user_data: [{ content: '##template:jinja\n#cloud-config\n' }] })).toBe('');
});
