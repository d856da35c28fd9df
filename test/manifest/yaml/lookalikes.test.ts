import { expect, test } from 'vitest';
import { formatPlace } from '../../../src/model/source-location.ts';
import { load } from '../support.ts';

/** Each `_` in the text stands for a no-break space. */
async function read(name: string, text: string) {
  const files = { [name]: text.replaceAll('_', '\u00a0') };
  const { diagnostics, variables } = await load('variables: { a: {}, b: {} }', { files, variableFiles: [name] });
  const said = diagnostics.all().map(({ severity, place, message }) => `${severity} ${formatPlace(place)} ${message}`);
  return { said, value: variables.get('a')?.value };
}

test.each([
  ['// why\n{"a": 1}', '1:1'],
  ['{\n  // why\n  "a": 1\n}', '2:3'],
  ['{"a": 1 // why\n}', '1:9'],
  ['{"a": 1// why\n}', '1:8'],
  ['{"a": /* why */ 1}', '1:7'],
  ['{"a": [\n  // "x",\n  "y"]}', '2:3'],
  ['{"a": {\n  // old: 2,\n  "k": 1}}', '2:3'],
  ['{"a": 1}\n// why', '2:1'],
])('the comment in %j is named, whatever the file is called', async (text, place) => {
  for (const name of ['v.json', 'values'])
    expect((await read(name, text)).said).toEqual([`error ${name}:${place} JSON has no comments`]);
});

test.each([
  ['v.json', '{"a":_1}', '1:6 this is a no-break space'],
  ['v.json', '{"a": “x”}', '1:7 this is a curly quote'],
  ['v.yaml', 'a:_1\nb:_2', '1:3 this is a no-break space'],
  ['v.yaml', 'a_: 1', '1:2 this is a no-break space'],
  ['v.yaml', 'a: "x"_', '1:7 this is a no-break space'],
  ['v.yaml', 'a:\n  k:_x', '2:5 this is a no-break space'],
  ['v.yaml', 'a:\n  -_x\n  -_y', '2:4 this is a no-break space'],
  ['v.yaml', 'a:\n  - k:_x', '2:7 this is a no-break space'],
  ['v.yaml', 'a:\n\u3000k: 1', '2:1 this is a special space, U+3000'],
  ['v.yaml', 'a: 1\n\u200bb: 2', '2:1 this is a special space, U+200B'],
  ['v.yaml', 'a: 1\n\x1a', '2:1 this is a control character'],
  ['v.yaml', '<<<<<<< HEAD\na: 1', '1:1 this is the marker of a merge conflict'],
  ['v.yaml', 'a: {k:x}', '1:5 a colon needs a space after it'],
  ['v.yaml', 'a: {k: Hello, world}', '1:15 this is a key with no value'],
])('%s with %j is refused', async (name, text, expected) => {
  expect((await read(name, text)).said).toEqual([`error ${name}:${expected}`]);
});

test.each([
  ['a: x_', '1:5 this is a no-break space', 'x\u00a0'],
  ['a: x_# why', '1:5 this is a no-break space', 'x\u00a0# why'],
  ['a: [x,_y]', '1:7 this is a no-break space', ['x', '\u00a0y']],
  ['a: !!set {x}', '1:10 the tag !!set is ignored, and the value is a map of nulls', { x: null }],
  ['a: !!binary AAEC', '1:13 the tag !!binary is ignored, and the value is its base64 text', 'AAEC'],
  ['a: “x”', '1:4 these curly quotes are part of the text', '“x”'],
  ['a:\n  – x', '2:3 this only looks like "- ", and is part of the text', '– x'],
  ['a:\n  k：x', '2:4 this only looks like ": ", and is part of the text', 'k：x'],
])('%j keeps its value, with a warning', async (text, warning, value) => {
  expect(await read('v.yaml', text)).toEqual({ said: [`warning v.yaml:${warning}`], value });
});

test.each([
  ['v.json', '{"a": "http://x /* \\" // “y”_"}', 'http://x /* " // “y”\u00a0'],
  ['v.json', '# see http://x // y\n{"a": http://x/*,}', 'http://x/*'],
  ['v.yaml', 'a: [//server/share, /*]', ['//server/share', '/*']],
  ['v.yaml', 'a: Note:_10_kg – “net”', 'Note:\u00a010\u00a0kg – “net”'],
  ['v.yaml', 'a: "_x_"', '\u00a0x\u00a0'],
  ['v.yaml', 'a: |\n  k:_x_\n', 'k:\u00a0x\u00a0\n'],
  ['v.yaml', 'a: {x, y}', { x: null, y: null }],
])('%s with %j is no mistake', async (name, text, value) => {
  expect(await read(name, text)).toEqual({ said: [], value });
});

test.each([
  ['k', 'warning'],
  ['password', 'error'],
])('in a manifest, a key with no value after %s is reported as %s', async (key, severity) => {
  const { diagnostics } = await load(`locals: { a: { ${key}: 1, b } }\nresources: {}`);
  expect(diagnostics.all()).toMatchObject([{ severity, message: 'this is a key with no value' }]);
});
