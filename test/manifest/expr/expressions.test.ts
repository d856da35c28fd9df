import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { parseTemplate } from '../../../src/manifest/expr/template.ts';
import { ManifestError } from '../../../src/model/diagnostic.ts';
import { flatten } from '../../../src/model/value.ts';
import { compute, SEEDED, scopeOf, awkwardText as text } from '../support.ts';

test.each([
  ['1 + 0.5', 1.5],
  ['2 * 1.5 == 3', true],
  ['7 / 2', 3],
  ['7\u00a0+ size("\u00a0")', 8],
  ['7 / 2.0', 3.5],
  ['locals.ratio * 2 / 2', 1.5],
  ['locals.spelt * 2', 3],
  ['0.1 + 0.2', 0.3],
  ['-7 % 3', -1],
  ['1 in [1.0]', true],
  ['false ? "a" : null', null],
  ['true ? 1 : [][0]', 1],
  ['locals.enabled ? 1 : 2', 1],
  ['locals.enabled == true && !locals.?missing.hasValue()', true],
  ['{"a": {"b": 1}}.?x.y.orValue(5)', 5],
  ['{"a": null}.?a.b', null],
  ['has({"a": 1}.constructor)', false],
  ['{"__proto__": 1}["__proto__"]', 1],
  ['(locals).größe + (locals.package)', 3],
  ['["a"].map(loop, loop + "ü")', ['aü']],
  ['[0, 1].exists(n, n == 0 || [][n])', true],
  ['"}}" + \'${{\'', '}}${{'],
  ['{"a": {"b": 1}}', { a: { b: 1 } }],
  ['replace("a", "a", "$&$&")', '$&$&'],
  ['format("%05d|%-3s|%+d", -42, "a", 1)', '-0042|a  |+1'],
  ['matches(format("%040d", 0) + "!", "^(0+)+$")', false],
])('%s', async (expression, value) => {
  const locals = { ratio: 1.5, spelt: '1.50', enabled: 'yes', größe: 1, package: 2 };
  expect((await compute(expression, {}, { locals })).value).toEqual(value);
});

async function withText(value: string, output: string) {
  const scope = await scopeOf(JSON.stringify({ variables: { t: {} }, outputs: { x: output } }), {
    variables: { t: value },
  });
  return flatten(scope.output('x'), () => {});
}

test('the scanner returns any text once ${{ is escaped, and any text inside a string literal', async () => {
  await fc.assert(
    fc.asyncProperty(text, text, async (outside, inside) => {
      const escaped = outside.replaceAll('${{', () => '$${{');
      expect(await withText('', `${escaped}|\${{ ${JSON.stringify(inside)} }}${escaped}`)).toBe(
        `${outside}|${inside}${outside}`,
      );
    }),
    SEEDED,
  );
});

test('the scanner refuses what it cannot read with a place inside the text, and never crashes', () => {
  fc.assert(
    fc.property(text, text, (a, b) => {
      const written = `\${{${a}}}${b}`;
      try {
        expect(
          parseTemplate(written, { file: { path: '', name: '', text: written }, offset: 0, length: written.length }),
        ).not.toEqual([]);
      } catch (error) {
        expect(error).toBeInstanceOf(ManifestError);
        expect(error.place.offset).toBeLessThanOrEqual(written.length);
      }
    }),
    { ...SEEDED, numRuns: 3000 },
  );
});

test('a value is never scanned again, and survives JSON, YAML 1.1, base64 and URLs', async () => {
  const expression = `\${{ [vars.t, jsondecode(jsonencode(vars.t)), base64decode(base64encode(vars.t)),
    yamldecode(yamlencode([vars.t]))[0], yamlencode({vars.t: [vars.t]}), "k: " + jsonencode(vars.t), urlencode(vars.t)] }}`;
  await fc.assert(
    fc.asyncProperty(text, async (value) => {
      const [a, b, c, d, yaml, line, url] = await withText(value, expression);
      expect([a, b, c, d, new URL(`http://h/?q=${url}&r`).searchParams.get('q')]).toEqual(Array(5).fill(value));
      if (value !== '<<') expect(parse(yaml, { version: '1.1' })).toEqual({ [value]: [value] });
      expect(parse(line, { version: '1.1' })).toEqual({ k: value });
    }),
    SEEDED,
  );
});

test('a shell reads what shellquote returns as one word', async () => {
  const values = fc.sample(text, SEEDED).filter((value) => !value.includes('\0'));
  const words = await Promise.all(values.map((value) => withText(value, '${{ shellquote(vars.t) }}')));
  const printed = execFileSync('sh', { input: `printf '%s\\0' ${words.join(' ')}`, encoding: 'utf8' });
  expect(printed.split('\0').slice(0, -1)).toEqual(values);
});
