import { expect, test } from 'vitest';
import { EXAMPLE_FILES } from '../../../src/manifest/expr/functions/files.ts';
import { TOPICS } from '../../../src/manifest/expr/functions/index.ts';
import { childrenOf } from '../../../src/manifest/expr/syntax.ts';
import { parseTemplate } from '../../../src/manifest/expr/template.ts';
import { newProject } from '../../support/lab.ts';
import { compute, mistakes } from '../support.ts';

const files = EXAMPLE_FILES;

function literalsIn(node) {
  return node.op === 'value' ? (node.args === null ? [] : [node]) : childrenOf(node).flatMap(literalsIn);
}

/** The expression once for each of its literals, with that one replaced. */
function withEachLiteral(expression: string, change: (literal: string) => string) {
  const text = `\${{${expression}}}`;
  const [{ ast }] = parseTemplate(text, { file: { path: '', name: '', text }, offset: 0, length: text.length });
  return literalsIn(ast).map(
    ({ start, end }) => expression.slice(0, start) + change(expression.slice(start, end)) + expression.slice(end),
  );
}

const examples = TOPICS.flatMap(({ functions }) => Object.entries(functions))
  .filter(([name]) => !name.endsWith('sensitive'))
  .flatMap(([, { examples: all }]) => all);
const outcome = (expression: string) => compute(expression, { files }).catch((error) => ({ error }));

test.each(examples)('in %s, a result that a secret can change is a secret', async (expression, result) => {
  const secret = withEachLiteral(expression, (literal) => `sensitive(${literal})`);
  const others = ['"zq7"', '41', 'false', 'true'].map((other) =>
    withEachLiteral(expression, () => `sensitive(${other})`),
  );
  for (const [at, marked] of secret.entries()) {
    const first = await outcome(marked);
    expect(first.value, marked).toEqual(result);
    for (const changed of others.map((all) => all[at])) {
      const second = await outcome(changed);
      if (second.error) expect(`${second.error.message} ${second.error.remedy}`, changed).not.toMatch(/zq7|41/);
      else if (JSON.stringify(second.value) !== JSON.stringify(result))
        expect([first.sensitive, second.sensitive], changed).toEqual([true, true]);
    }
  }
});

test.each([
  ['keys({"a": sensitive(1)})', false],
  ['["a"].map(k, {"name": k, "key": upper(sensitive("x"))})[0].name', false],
  ['sensitive("x") != null', false],
  ['sensitive("x") != ""', true],
  ['sensitive(true) ? 1 : 2', true],
  ['sensitive({"a": 1}).map(k, 0)', true],
  ['template("conf/hosts.tpl", {"names": [sensitive("a")]})', true],
])('%s is sensitive: %s', async (expression, sensitive) => {
  expect((await compute(expression, { files })).sensitive).toBe(sensitive);
});

test.each([
  'locals:\n  x: ${{ vars.map.zq8 }}',
  'locals:\n  x: \'${{ {"zq8": 1}[vars.text] }}\'',
  'locals:\n  x: ${{ vars.map.map(k, cidrhost(k, 1)) }}',
  'locals:\n  x: ${{ jsondecode(vars.text) }}',
  'locals:\n  x: ${{ yamldecode("*" + vars.text) }}',
  'locals:\n  x: ${{ regex("", "(" + vars.text) }}',
  'locals:\n  x: ${{ template(vars.text) }}',
  'resources:\n  a: { kind: local.ssh_key, type: "${{ vars.text }}" }',
  'resources:\n  a: { kind: libvirt.domain, name: a, memory: "${{ vars.map.zq7 }}" }',
  'resources:\n  a: { kind: libvirt.domain, name: a, interfaces: ["${{ vars.map }}"] }',
  'resources:\n  a: { kind: local.command, create: [a], environment: "${{ {vars.text: [1]} }}" }',
  'resources:\n  a: { kind: local.random, depends_on: "${{ vars.text }}" }',
  'resources:\n  a: { kind: local.random, provider: "${{ vars.text }}" }',
])('no message quotes a secret: %s', async (rest) => {
  const declared = 'variables:\n  text: { sensitive: true }\n  map: { type: map, sensitive: true }\n';
  const found = await mistakes(declared + rest, { variables: { text: 'zq7', map: '{zq7: 4141}' } });
  expect(found).not.toEqual([]);
  expect(found.join()).not.toMatch(/zq7|4141/);
});

test('no excerpt shows a secret that is written in a default or a var file', async () => {
  const project = newProject()
    .write(
      'variables:\n  a: { sensitive: true, default: zq7, type: number }\n  b: { sensitive: true }\n  n: { type: number }\n',
    )
    .write('{ "b": "zq7", "n": "x" }', 'values.json')
    .write('b: *zq7', 'broken.yaml');
  const { stderr } = await project.run('validate', '--var-file', 'values.json', '--var-file', 'broken.yaml');
  expect(stderr).toMatch(/broken.yaml:1:4[\s\S]*values.json:1:20[\s\S]*vmctl.yaml:2:34/);
  expect(stderr).not.toContain('zq7');
});

test("no excerpt shows a provider's password", async () => {
  const project = newProject().write(
    'providers:\n  local: { pasword: zq7 }\n  libvirt: { url: "qemu+ssh://me:zq7@host/system" }\n',
  );
  const { stderr } = await project.run('validate');
  expect(stderr).toMatch(/vmctl.yaml:2:12[\s\S]*vmctl.yaml:3:14/);
  expect(stderr).not.toContain('zq7');
});
