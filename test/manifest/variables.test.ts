import { expect, test } from 'vitest';
import { validate } from '../../src/engine/plan/plan.ts';
import { newProject } from '../support/lab.ts';
import { compute, load, mistakes } from './support.ts';

const read = async (declaration: object, given) =>
  (await compute('vars.x', given, { variables: { x: declaration } })).value;

test('--var beats later var files, which beat earlier ones, the environment and the default', async () => {
  const files = { 'a.yaml': 'x: first', 'b.json': '\ufeff{\r\n\t"x": "second"\r\n}' };
  const env = { VMCTL_VAR_x: 'env' };
  const all = [
    {},
    { env: { VMCTL_VAR_X: 'upper' } },
    { env },
    { env, variableFiles: ['a.yaml'] },
    { env, variableFiles: ['a.yaml', 'b.json'] },
    { env, variableFiles: ['a.yaml'], variables: { x: 'flag' } },
  ];
  expect(await Promise.all(all.map((given) => read({ default: 'default' }, { files, ...given })))).toEqual([
    'default',
    'upper',
    'env',
    'first',
    'second',
    'flag',
  ]);
});

test.each([
  [{ type: 'string' }, '007', '007'],
  [{}, '${{ 1 }}', '${{ 1 }}'],
  [{ type: 'number' }, '1.50', 1.5],
  [{ type: 'bool' }, 'Yes', true],
  [{ type: 'list' }, '[a, 22.10]', ['a', '22.10']],
  [{ type: 'list(string)' }, '[1, true]', ['1', 'true']],
  [{ type: 'map(list(number))' }, '{"a": ["1"]}', { a: [1] }],
  [{ default: 2 }, '3', 3],
  [{ default: true }, 'off', false],
  [{ default: [] }, '[a]', ['a']],
])('%j reads %s', async (declaration, text, value) => {
  expect(await read(declaration, { variables: { x: text } })).toEqual(value);
});

const MANIFEST = `variables:
  least: { type: number, default: 1, validation: { condition: '\${{ vars.least <= vars.nodes }}' } }
  nodes:
    type: number
    validation:
      - condition: \${{ vars.nodes >= vars.least }}
      - condition: \${{ vars.nodes % 2 == 1 }}
        message: A quorum needs an odd number, not \${{ vars.nodes }}.
  zones: { type: list(number), default: null, validation: { condition: '\${{ size(vars.zones) > 0 }}' } }
`;
const inFile = (text: string) => ({ files: { 'v.yaml': text }, variableFiles: ['v.yaml'] });

test.each([
  [{}, undefined],
  [{ variables: { nodes: '3' } }, undefined],
  [
    { variables: { nodes: '4' } },
    'vmctl.yaml:7:20 variable "nodes" (from --var nodes) is not valid | A quorum needs an odd number, not 4.',
  ],
  [inFile('nodes: 4'), 'v.yaml:1:8 variable "nodes" is not valid | A quorum needs an odd number, not 4.'],
  [
    { env: { VMCTL_VAR_nodes: 'x' } },
    `vmctl.yaml:3:3 variable "nodes" (from VMCTL_VAR_nodes) must be a number, not text | Change the value, or the variable's type.`,
  ],
  [
    inFile('zones: [1, a]'),
    `v.yaml:1:8 variable "zones" must be a list(number), but holds text | Change the value, or the variable's type.`,
  ],
  [
    { variables: { zones: '1,2' } },
    `vmctl.yaml:9:3 --var zones is not a list | Write it in YAML or JSON, as in 'zones=[a, b]'.`,
  ],
  [inFile('ndoes: 3'), 'v.yaml:1:1 there is no variable "ndoes" | Did you mean "nodes"?'],
  [
    inFile('nodes = 3'),
    'v.yaml:1:1 a var file must be a map | Write "name: value" lines, not "name = value" or "name:value".',
  ],
  [{ variableFiles: ['none'] }, '- cannot read none: there is no such file | Check the path and the permissions.'],
])('with %j', async (given, mistake) => {
  expect(await mistakes(MANIFEST, given)).toEqual(mistake ? [mistake] : []);
});

test('a rule of a module is checked at apply if its value is unknown at plan', async () => {
  const project = newProject()
    .write({
      resources: {
        n: { kind: 'local.random', max: 5 },
        m: { kind: 'module', source: 'm', inputs: { port: '${{ n.value }}' } },
      },
    })
    .write(
      {
        variables: { port: { validation: [{ condition: '${{ vars.port > 1023 }}', message: 'Too low.' }] } },
        resources: { f: { kind: 'local.file', path: 'f', content: '${{ vars.port }}' } },
      },
      'm/vmctl.yaml',
    );
  const { status, stderr } = await project.run('apply', '--auto-approve');
  expect([status, await project.statuses()]).toEqual([1, { n: 'ready' }]);
  expect(stderr).toContain('variable "port" is not valid');
});

test.each([
  ['x:', 'error'],
  ['x: # to do', 'error'],
  ['x: ~', 'warning'],
  ['{"x": null}', 'warning'],
])('%s for a required variable is reported as %s, and leaves a default', async (text, severity) => {
  const project = await load('variables: { x: { type: string } }', inFile(text));
  if (severity === 'error') expect(() => validate(project)).toThrow('"x" is required');
  else validate(project);
  expect(project.diagnostics.all()).toMatchObject([
    {
      severity,
      message: 'variable "x" is required, but its value is empty or null',
      place: { file: { name: 'v.yaml' } },
    },
  ]);
  expect([await read({ default: 1 }, inFile(text)), await read({ default: null }, inFile(text))]).toEqual([1, null]);
});

test('empty text is a value, but not a list', async () => {
  expect(await read({ type: 'string' }, { variables: { x: '' } })).toBe('');
  await expect(read({ type: 'list' }, { variables: { x: '' } })).rejects.toThrow('"x" (from --var x) is required');
});

test("null for a module's required variable is a warning", async () => {
  const files = { 'm/vmctl.yaml': 'variables: { x: {} }\nresources: {}' };
  const project = await load('resources:\n  m: { kind: module, source: m, inputs: { x: null } }', { files });
  validate(project);
  expect(project.diagnostics.all()).toMatchObject([
    { severity: 'warning', message: 'variable "x" is required, but its value is empty or null' },
  ]);
});
