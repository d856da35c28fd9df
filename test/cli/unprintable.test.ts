import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { inventoryOf, inventoryToYaml } from '../../src/cli/render/ansible.ts';
import { Output } from '../../src/cli/render/output.ts';
import { renderPlan } from '../../src/cli/render/plan.ts';
import { toPrintableYaml } from '../../src/model/data-text.ts';
import { newProject } from '../support/lab.ts';

const CHARACTERS = [...'\x07\b\r\x1b\x7f\x85\x9b\u061c\u200b\u200f\u2028\u202e\u2066\ufeff\u{e0041}'];
const NAME = `a${CHARACTERS.join('')}\x1b[8m\x1b]0;title\x07z`;
const rawIn = (text: string) => CHARACTERS.filter((character) => text.includes(character));

function printed(isTTY: boolean, write: (output: Output) => void) {
  let text = '';
  const output = new Output({ isTTY, writable: true, write: (more) => (text += more) } as never, true);
  write(Object.assign(output, { colour: true }));
  return text;
}

test("vmctl's own colours pass, and those in a name do not", () => {
  expect(printed(true, (output) => output.line(output.paint('red', 'a\x1b[8mb')))).toBe(
    '\x1b[31ma\\u001b[8mb\x1b[0m\n',
  );
});

test('scripts and emoji stay as they are', () => {
  const text = 'שלום می\u200cخواهم 👩\u200d🔧 ❤\ufe0f 日本';
  expect(printed(true, (output) => output.line(text))).toBe(`${text}\n`);
});

test('a value is exact in a pipe, and escaped on a terminal', () => {
  expect(printed(false, (output) => output.verbatim(NAME))).toBe(`${NAME}\n`);
  expect(printed(true, (output) => output.verbatim('a\u202eb'))).toBe('a\\u202eb\n');
});

test('printed YAML reads back the same', () => {
  const unit = fc.constantFrom(...CHARACTERS, ...'a \n\t\\"\'#', 'u', 'word '.repeat(9));
  fc.assert(
    fc.property(fc.string({ unit }), (text) => {
      const yaml = toPrintableYaml({ [text]: [text] });
      expect([rawIn(yaml), parse(yaml)]).toEqual([[], { [text]: [text] }]);
    }),
    { seed: 1, numRuns: 300 },
  );
  const machine = { address: NAME, name: 'vm', kind: 'k', id: 'i', provider: 'p', ips: [], groups: [], login: {} };
  const yaml = inventoryToYaml(inventoryOf([machine], {}));
  expect([rawIn(yaml), parse(yaml).all.hosts.vm.vmctl_address]).toEqual([[], NAME]);
});

test("a line break in a host's name for something cannot forge a line of the plan", async () => {
  const forged = 'x\nNo changes.';
  const fields = [{ path: forged, before: { [forged]: 1 }, after: null }];
  const changes = [{ address: 'vm', kind: 'k', action: 'update', impact: 'live', fields, extras: [forged] }];
  expect(await renderPlan({ changes }, { paint: (_, text) => text })).not.toMatch(/^No changes/m);
});

test('no command prints such a name unescaped, and programs still read it exactly', async () => {
  const file = { kind: 'local.file', for_each: [NAME], path: '${{ each.key }}', content: `${NAME}\n${NAME}` };
  const outputs = { text: NAME, [NAME]: { [NAME]: NAME } };
  const project = newProject().write({ resources: { file }, outputs });
  const show = async (...args: string[]) => {
    const { stdout, stderr } = await project.run(...args);
    expect([args, rawIn(stdout + stderr)]).toEqual([args, []]);
    expect(stdout + stderr).toMatch(/\\u202e|#8238;/);
    return stdout;
  };
  const [plan] = await Promise.all([show('plan'), show('plan', '--markdown'), show('graph'), show(`--${NAME}`)]);
  await show('apply', '--auto-approve', '--verbose');
  const [address] = /file\[".*"\]/.exec(plan);
  const [json, yaml, record] = await Promise.all([
    show('output', '--json'),
    show('output', NAME),
    show('state', 'show', address),
    show('state', 'list'),
    show('history'),
    show('output', `no ${NAME}`),
  ]);
  expect([JSON.parse(json), parse(yaml), parse(record).id]).toEqual([outputs, outputs[NAME], NAME]);
  expect(await project.ok('output', 'text')).toBe(`${NAME}\n`);
});

test('the marks of an excerpt stay under the culprit', async () => {
  const { stderr } = await newProject().write('locals: { a: "\u202e", b: "${{ nope }}" }').run('validate');
  const [, , line, marks] = stderr.split('\n');
  expect(line.slice(marks.indexOf('^'), marks.length)).toBe('nope');
});
