import { execFileSync, spawnSync } from 'node:child_process';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { validate } from '../../src/engine/plan/plan.ts';
import { renderCloudInit } from '../../src/toolkit/machine/first-boot/documents.ts';
import { element, parseXml, serialise } from '../../src/util/xml.ts';
import { awkwardText, compute, load, mistakes, SEEDED } from './support.ts';

const PYTHON = '/usr/bin/python3';
const hasPyYaml = spawnSync(PYTHON, ['-c', 'import yaml']).status === 0;

/** As cloud-init would read them. */
function readByPyYaml(documents: string[]) {
  const program =
    'import json,sys,yaml; print(json.dumps([yaml.safe_load(d) for d in json.load(sys.stdin)], default=repr))';
  return JSON.parse(execFileSync(PYTHON, ['-c', program], { input: JSON.stringify(documents), encoding: 'utf8' }));
}

test('text stays text in XML', () => {
  fc.assert(
    fc.property(awkwardText, (text) => {
      const read = parseXml(serialise(element('a', { b: text }, text)));
      expect([read.attributes.b, read.text, read.children]).toEqual([text, text, []]);
    }),
    SEEDED,
  );
});

test.skipIf(!hasPyYaml)("text stays text for cloud-init's YAML reader, from yamlencode", async () => {
  const values = fc.sample(awkwardText, SEEDED);
  const given = { variables: { t: JSON.stringify(values) } };
  const { value: documents } = await compute('vars.t.map(t, yamlencode({t: [t]}))', given, {
    variables: { t: { type: 'list' } },
  });
  expect(readByPyYaml(documents)).toEqual(values.map((value) => ({ [value]: [value] })));
});

test.skipIf(!hasPyYaml)("text stays text for cloud-init's YAML reader, from user_data", () => {
  const values = fc.sample(awkwardText, SEEDED);
  const documents = values.map((value) => renderCloudInit({ user_data: { runcmd: [value] } }, 'vm').user_data);
  expect(readByPyYaml(documents)).toEqual(values.map((value) => ({ runcmd: [value] })));
});

test('in free-form data, a bare no is false and a quoted one is text', async () => {
  const manifest =
    'resources:\n  a:\n    kind: local.random\n    triggers: { lock: no, country: "no", mode: 0644, computed: "${{ \'no\' }}" }';
  expect(validate(await load(manifest)).get('a').desired.spec.triggers).toEqual({
    lock: false,
    country: 'no',
    mode: '0644',
    computed: 'no',
  });
});

test.each([
  ['cloudinit', '6:15 wait_for cannot be "cloudinit" | Did you mean "cloud_init"?'],
  ['[ip, shh]', '6:20 wait_for[1] cannot be "shh" | Did you mean "ssh"?'],
  ['{ port: 0 }', '6:23 wait_for.port must be at least 1 | '],
  ['{ ip: [] }', '6:21 wait_for.ip must be true or false or a map, not a list | '],
])('a mistake in one of several forms of a field is explained: %s', async (value, expected) => {
  const manifest = `resources:\n  a:\n    kind: lxd.instance\n    name: a\n    image: x\n    wait_for: ${value}`;
  expect(await mistakes(manifest)).toEqual([expect.stringContaining(expected)]);
});

test.each([
  ['local.file, path: "a\\0", content: a', 'path holds a NUL character, which no path can have'],
  ['local.file, path: a, content: "a\\ud800"', 'content holds half of a surrogate pair'],
  ['lxd.profile, name: a, description: "\\udc00"', 'description holds half of a surrogate pair'],
  ['ovirt.template, name: a, source: /a, cluster: c, storage_domain: s, os_type: "\\e"', 'os_type is not valid here'],
])('text that cannot be stored is refused: %s', async (fields, expected) => {
  expect(await mistakes(`resources:\n  a: { kind: ${fields} }`)).toEqual([expect.stringContaining(expected)]);
});
