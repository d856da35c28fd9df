import { expect, test } from 'vitest';
import { violationsIn } from '../../scripts/layers.ts';

const driver = (name) =>
  Object.fromEntries(
    ['index.ts', 'driver.ts', 'api/client.ts', 'kinds/vm.ts'].map((file) => [`drivers/${name}/${file}`, '']),
  );
const check = (files) => [...violationsIn(new Map(Object.entries({ ...driver('one'), ...driver('two'), ...files })))];

test('imports that follow the layers pass', () => {
  expect(
    check({
      'drivers/one/kinds/vm.ts': "import { a } from '../api/client.ts';\nimport { b } from '../../../sdk/index.ts';",
      'engine/apply/a.ts': "import { a } from '../records/a.ts';",
      'cli/a.ts': "await import('../engine/index.ts');",
    }),
  ).toEqual([]);
});

test.each([
  ['util/a.ts', '../model/a.ts'],
  ['state/a.ts', '../transport/a.ts'],
  ['sdk/a.ts', '../manifest/a.ts'],
  ['toolkit/a.ts', '../state/a.ts'],
  ['engine/records/a.ts', '../desired/a.ts'],
  ['engine/plan/order/a.ts', '../../apply/a.ts'],
  ['engine/planfile/a.ts', '../apply/a.ts'],
  ['engine/actions/a.ts', '../../toolkit/a.ts'],
  ['drivers/one/kinds/vm.ts', '../../../engine/index.ts'],
  ['drivers/one/kinds/vm.ts', '../../../sdk/kind.ts'],
  ['drivers/one/kinds/vm.ts', '../../two/api/client.ts'],
  ['drivers/one/api/client.ts', '../kinds/vm.ts'],
  ['cli/a.ts', '../engine/plan/plan.ts'],
])('%s must not import %s, in any form', (file, target) => {
  const forms = [`import type {\n  A,\n} from '${target}';`, `export * from '${target}';`, `import(\n'${target}')`];
  forms.push(`import '${target.replace('.ts', '.js')}';`, `import(\`${target}\`)`);
  for (const text of forms)
    expect(check({ [file]: text })).toEqual([expect.stringContaining(`${file} must not import`)]);
});

test.each([
  [
    { 'util/a.ts': "import type { B } from './b.ts';", 'util/b.ts': "import('./a.ts')" },
    'cycle: util/a.ts → util/b.ts',
  ],
  [Object.fromEntries(Array.from({ length: 21 }, (_, at) => [`util/${at}.ts`, ''])), 'util holds 21 files'],
  [{ 'engine/loose.ts': '' }, 'engine/loose.ts is in no layer'],
  [{ 'drivers/one/helpers.ts': '' }, 'drivers/one must hold exactly'],
  [{ 'engine/plan/a.ts': "if (driver === 'two')" }, 'engine/plan/a.ts names the driver two'],
])('violation %#', (files, message) => {
  expect(check(files)).toEqual([expect.stringContaining(message)]);
});
