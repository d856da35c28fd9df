import { expect, test } from 'vitest';
import { Model, ref } from '../../support/model.ts';

const nodes = (fields = {}, rolling = 1, stem = 'n') => ({
  count: 3,
  name: `${stem}${ref('index')}`,
  wait: true,
  lifecycle: { rolling },
  ...fields,
});

/** Applies, and returns the deletes, restarts and waits in their order. */
async function story(model: Model, options = {}) {
  const lines: string[] = [];
  model.host.network = async ({ verb, name, land }) => {
    if (verb === 'wait') await new Promise((resolve) => setTimeout(resolve, 20));
    if (/^(delete|restart|wait)$/.test(verb) && !name.startsWith('part')) lines.push(`${verb} ${name}`);
    return land();
  };
  await model.apply(options);
  return lines.join(', ');
}

test('each instance is replaced and ready before the next is touched', async () => {
  const model = new Model().declare({ node: nodes({ disk: 'old' }) });
  await model.apply();
  model.declare({ node: nodes({ disk: 'new' }) });
  expect(await story(model)).toBe('delete n0, wait n0, delete n1, wait n1, delete n2, wait n2');
  expect(await model.actions()).toEqual([]);
});

test('restarts go in batches of the given size, and changes that disturb nobody do not wait', async () => {
  const model = new Model().declare({ node: nodes({ secret: 'a' }, 2) });
  await model.apply();
  expect(await story(model.declare({ node: nodes({ secret: 'b' }, 2) }))).toBe(
    'restart n0, restart n1, wait n0, wait n1, restart n2, wait n2',
  );
  const { operations } = await model.declare({ node: nodes({ secret: 'b', size: 2 }, 1) }).plan();
  expect(operations.flatMap(({ waitsFor }) => [...waitsFor])).toEqual([]);
});

test('re-imaging three nodes where the second fails leaves the third untouched, also on a second try', async () => {
  const model = new Model().declare({ node: nodes({ disk: 'old' }) });
  await model.apply();
  const third = structuredClone([model.object('n2'), model.host.get(model.object('n2').holds.part ?? '')]);
  model.declare({ node: nodes({ disk: 'new' }) });
  for (const call of ['make n1', 'wait n1', 'wait n1']) {
    expect((await model.fail(call).tryApply()).failures.map(({ address }) => address)).toEqual(['node[1]']);
    expect(third.map(({ id }) => model.host.get(id))).toEqual(third);
  }
  expect(await story(model)).toBe('wait n1, delete n2, wait n2');
});

test('what depends on one instance goes down only with its batch', async () => {
  const member = { count: 3, name: `m${ref('index')}`, base: ref('node[index]') };
  const model = new Model().declare({ node: nodes({ flavor: 'a' }), member });
  await model.apply();
  await model
    .declare({ node: nodes({ flavor: 'b' }), member })
    .fail('wait n1')
    .tryApply();
  expect(model.host.log).toContain('delete m1');
  expect(model.host.log).not.toContain('delete m2');
});

test('two rolling groups, one after the other, each keep their batches', async () => {
  const cluster = (flavor: string) => ({
    control: nodes({ flavor, count: 2 }, 1, 'c'),
    worker: nodes({ flavor, count: 2, depends_on: ['control'] }, 1, 'w'),
  });
  const model = new Model().declare(cluster('a'));
  await model.apply();
  expect(await story(model.declare(cluster('b')))).toBe(
    'delete c0, wait c0, delete c1, wait c1, delete w0, wait w0, delete w1, wait w1',
  );
});

test('a shared base rolls when old and new can stand side by side, and is refused otherwise', async () => {
  const declare = (name: string, flavor: string) =>
    model.declare({ image: { kind: 'model.unmarked', name, flavor }, node: nodes({ volume: ref('image'), flavor }) });
  const model = new Model();
  await declare('v1', 'a').apply();
  await expect(declare('v1', 'b').plan()).rejects.toThrow('rolling cannot be kept');
  expect(await story(declare('v2', 'b'))).toBe('delete n0, wait n0, delete n1, wait n1, delete n2, wait n2, delete v1');
});

test('--target changes one instance outside its batch', async () => {
  const model = new Model().declare({ node: nodes({ flavor: 'a' }) });
  await model.apply();
  expect(await model.declare({ node: nodes({ flavor: 'b' }) }).actions({ target: ['node[2]'] })).toEqual([
    'replace node[2]',
  ]);
});

test('instances that all failed their last wait still go one at a time', async () => {
  const model = new Model().declare({ node: nodes() });
  await model.apply();
  model.host.network = async ({ verb, land }) => (verb === 'wait' ? (false as never) : land());
  await model.declare({ node: nodes({ size: 2 }) }).tryApply();
  expect(await model.statuses()).toEqual(['node[0] unready', 'node[1] unready', 'node[2] unready']);
  expect(await story(model.declare({ node: nodes({ flavor: 'new' }) }))).toBe(
    'delete n0, wait n0, delete n1, wait n1, delete n2, wait n2',
  );
});

test.each([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11])(
  'after a crash at commit %i, no second instance goes down',
  async (at) => {
    const model = new Model().declare({ node: nodes({ disk: 'old' }) });
    await model.apply();
    const left: number[] = [];
    model.host.network = async ({ verb, name, land }) => {
      const others = model.host.ours().filter((it) => it.whole && /^n/.test(it.name) && it.name !== name);
      if (verb === 'delete') left.push(others.length);
      return land();
    };
    await model.declare({ node: nodes({ disk: 'new' }) }).crash(at, at % 3 > 0);
    await model.apply();
    expect(Math.min(...left)).toBe(2);
    expect(await model.actions()).toEqual([]);
  },
);

test.each([
  ['edited', {}],
  ['replaced', { flavor: 'new' }],
])('an update does not wait for the delete of what rolling instances hold until they are %s', async (_, fields) => {
  const declare = (count: number, label: string, more = {}) =>
    model.declare({
      pool: { name: 'pool', label },
      disk: { kind: 'model.assigned', count, name: `d${ref('index')}`, base: ref('pool') },
      node: nodes({ link: ref(`disk[index % ${count}]`), ...more }),
    });
  const model = new Model();
  await declare(3, 'a').apply();
  await declare(1, 'b', fields).apply();
  expect(
    model.host
      .ours()
      .map(({ name }) => name)
      .sort(),
  ).toEqual(['d0', 'n0', 'n1', 'n2', 'pool']);
  expect(await model.actions()).toEqual([]);
});
