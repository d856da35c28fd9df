/** The rules for the layout of src/. docs/architecture.md gives the reasons. */
import { posix } from 'node:path';
import { findCycle } from '../src/util/graph.ts';
import { groupBy } from '../src/util/json.ts';

/** The text of each file, by its path below src/. */
export type Sources = ReadonlyMap<string, string>;

const MOST_FILES = 20;
const DRIVER_PARTS = ['api', 'driver.ts', 'index.ts', 'kinds'];

const MODEL = ['util/', 'model/'];
const ENGINE = [...MODEL, 'manifest/', 'state/', 'sdk/index.ts'];
const DRIVER = ['util/', 'transport/', 'sdk/index.ts', 'toolkit/'];
const RECORDS = [...ENGINE, 'engine/providers/'];
const DESIRED = [...RECORDS, 'engine/records/'];
const PLAN = [...DESIRED, 'engine/desired/'];
const APPLY = [...PLAN, 'engine/plan/'];
const ACTIONS = [...APPLY, 'engine/planfile/', 'engine/apply/'];

/** What each layer may import besides itself. */
const LAYERS: Readonly<Record<string, readonly string[]>> = {
  'util/': [],
  'model/': ['util/'],
  'transport/': MODEL,
  'manifest/': MODEL,
  'state/': MODEL,
  'sdk/': MODEL,
  'toolkit/': [...MODEL, 'transport/', 'sdk/index.ts'],
  'engine/providers/': ENGINE,
  'engine/records/': RECORDS,
  'engine/desired/': DESIRED,
  'engine/plan/': PLAN,
  'engine/planfile/': APPLY,
  'engine/apply/': APPLY,
  'engine/actions/': ACTIONS,
  'engine/index.ts': [...ACTIONS, 'engine/actions/'],
  'cli/': [...ENGINE, 'toolkit/', 'drivers/index.ts', 'engine/index.ts'],
};

function layersWith(drivers: readonly string[]): [layer: string, allowed: readonly string[]][] {
  return [
    ...Object.entries(LAYERS),
    ['drivers/index.ts', ['sdk/index.ts', ...drivers.map((name) => `drivers/${name}/index.ts`)]],
    ...drivers.flatMap((name): [string, string[]][] => [
      [`drivers/${name}/api/`, DRIVER],
      [`drivers/${name}/kinds/`, [...DRIVER, `drivers/${name}/api/`]],
      [`drivers/${name}/`, DRIVER],
    ]),
  ];
}

/** Imports of types and dynamic imports count too, and TypeScript takes `a.js` for `a.ts`. */
function importsOf(file: string, text: string): string[] {
  const specifiers = text.matchAll(/(?:\bfrom |\bimport ?\(?\s*)['"`](\.\.?\/[^'"`]*)/g);
  return [...specifiers]
    .map(([, specifier = '']) => posix.join(posix.dirname(file), specifier.replace(/\.js$/, '.ts')))
    .filter((target) => target !== '../package.json');
}

export function* violationsIn(sources: Sources): Generator<string> {
  const files = [...sources.keys()];
  const imports = new Map([...sources].map(([file, text]) => [file, importsOf(file, text)]));
  const inDrivers = files.filter((file) => /^drivers\/\w+\//.test(file)).map((file) => file.split('/'));
  const drivers = groupBy(inDrivers, ([, name = '']) => name);
  const layers = layersWith([...drivers.keys()]);

  for (const [file, targets] of imports) {
    const [layer, allowed] = layers.find(([prefix]) => file.startsWith(prefix)) ?? [];
    if (!layer || !allowed) {
      yield `${file} is in no layer`;
      continue;
    }
    for (const target of targets)
      if (![layer, ...allowed].some((prefix) => target.startsWith(prefix))) yield `${file} must not import ${target}`;
  }

  const cycle = findCycle(files, (file) => imports.get(file) ?? []);
  if (cycle) yield `import cycle: ${cycle.join(' → ')}`;

  for (const [folder, { length }] of groupBy(files, posix.dirname))
    if (length > MOST_FILES) yield `${folder} holds ${length} files, and the limit is ${MOST_FILES}`;

  for (const [name, paths] of drivers) {
    const parts = [...new Set(paths.map(([, , part]) => part))].sort();
    if (parts.join() !== DRIVER_PARTS.join()) yield `drivers/${name} must hold exactly ${DRIVER_PARTS.join(', ')}`;
    // "local" is also a word of the manifest language.
    const mention = name === 'local' ? /'local[.']/ : new RegExp(name, 'i');
    for (const [file, text] of sources)
      if (/^(engine|sdk)\//.test(file) && mention.test(text)) yield `${file} names the driver ${name}`;
  }
}
