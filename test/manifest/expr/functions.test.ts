import { describe, expect, test } from 'vitest';
import { EXAMPLE_FILES } from '../../../src/manifest/expr/functions/files.ts';
import { TOPICS } from '../../../src/manifest/expr/functions/index.ts';
import { compute } from '../support.ts';

const files = EXAMPLE_FILES;

describe.each(TOPICS)('$title', ({ functions }) => {
  for (const [name, { examples }] of Object.entries(functions)) {
    test(`the examples of ${name}`, async () => {
      expect(examples.length).toBeGreaterThan(0);
      for (const [expression, result] of examples) {
        expect(expression).toContain(`${name}(`);
        expect((await compute(expression, { files })).value, expression).toEqual(result);
      }
    });
  }
});
