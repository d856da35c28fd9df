import { expect, test } from 'vitest';
import { Crash } from '../../../fixtures/in-process.ts';
import { Model, ref } from '../../support/model.ts';

const assigned = { kind: 'model.assigned' };
const unmarked = { kind: 'model.unmarked' };
const createFirst = { create_before_destroy: true };

test('replacement spreads by value: only an affected immutable field replaces a dependent', async () => {
  const model = new Model().declare({
    a: {},
    immutable: { flavor: ref('a.serial') },
    mutable: { label: ref('a.serial') },
    name_only: { flavor: ref('a.name') },
    ordered: { depends_on: ['a'] },
  });
  await model.apply();
  expect(await model.actions({ replace: ['a'] })).toEqual(['replace a', 'replace immutable', 'update mutable']);
});

test('a reference carries the incarnation, so a replacement with the same name and id is still a change', async () => {
  const model = new Model().declare({ disk: unmarked, vm: { volume: 'disk' } });
  await model.apply();

  model.host.objects.delete('/disk');
  await model.apply({ target: ['disk'] });
  expect(model.object('vm').holds.volume).toBe(model.object('disk').id);
  expect(await model.actions()).toEqual(['update vm']);
});

test('create_before_destroy deletes the old object only after dependents have moved', async () => {
  const model = new Model().declare({ net: { ...assigned, lifecycle: createFirst }, vm: { link: ref('net') } });
  await model.apply();
  await model.fail('edit vm').tryApply({ replace: ['net'] });
  expect(await model.statuses()).toEqual(['net deposed', 'net ready', 'vm ready']);
  expect(await model.fail(undefined).apply()).toEqual(['edit vm', 'delete net']);
});

test('create_before_destroy spreads to what the resource depends on', async () => {
  const pair = (name: string) => ({ a: { name }, b: { ...assigned, base: ref('a'), lifecycle: createFirst } });
  const model = new Model().declare(pair('a1'));
  await model.apply();
  expect(await model.declare(pair('a2')).apply()).toEqual(['make a2', 'make b', 'delete b', 'delete a1']);
});

test('create_before_destroy without a distinct name is refused at plan', async () => {
  const model = new Model().declare({ a: { lifecycle: createFirst } });
  await model.apply();
  await expect(model.plan({ replace: ['a'] })).rejects.toThrow('create_before_destroy needs a new chosen name');
});

test('if the new half yields nothing, the old one is current again', async () => {
  const model = new Model().declare({ a: { ...assigned, lifecycle: createFirst } });
  await model.apply();
  await model.fail('make a').tryApply({ replace: ['a'] });
  expect(await model.statuses()).toEqual(['a ready']);
  expect(await model.actions()).toEqual([]);
});

test('a base image with a new name is made first and deleted last', async () => {
  const pair = (name: string) => ({
    image: { ...unmarked, name },
    vm: { flavor: ref('image.serial'), volume: ref('image') },
  });
  const model = new Model().declare(pair('v1'));
  await model.apply();
  expect(await model.declare(pair('v2')).apply()).toEqual(['make v2', 'delete vm', 'make vm', 'delete v1']);
});

test('only a failed create taints: a failed update keeps the object and is tried again', async () => {
  const model = new Model().declare({ a: { secret: 'one' }, b: {} });
  await model.fail('fill b').tryApply();
  await model
    .declare({ a: { secret: 'two' }, b: {} })
    .fail('restart a')
    .tryApply({ target: ['a'] });
  expect(await model.statuses()).toEqual(['a ready', 'b tainted']);
  expect(await model.actions()).toEqual(['update a', 'replace b']);
  await model.fail(undefined).apply();
  expect(model.object('a').booted).toBe('two');
});

test('owned parts are rebuilt with their machine, and separate volumes are not', async () => {
  const model = new Model().declare({ data: unmarked, vm: { disk: 'x', volume: ref('data') } });
  await model.apply();
  expect(await model.apply({ replace: ['vm'] })).toEqual(['delete vm', 'delete part', 'make part', 'make vm']);
});

test('replace_on follows a resource or a value, also when they change in different applies', async () => {
  const resources = (value: string) => ({ a: {}, b: { lifecycle: { replace_on: ['a', ref(`"${value}"`)] } } });
  const model = new Model().declare(resources('x'));
  await model.apply();
  expect(await model.actions()).toEqual([]);
  expect(await model.declare(resources('y')).actions()).toEqual(['replace b']);
  model.declare(resources('x')).host.objects.delete(model.object('a').id);
  await model.apply({ target: ['a'] });
  expect(await model.actions()).not.toContain('create a');
  await model.apply();
  expect(model.host.log.filter((line) => line === 'make b')).toHaveLength(2);
});

test.each(['make next', 'fill next'])(
  'taking back a create_before_destroy that failed at "%s" keeps the old machine',
  async (call) => {
    const vm = { disk: 'x', lifecycle: { create_before_destroy: true } };
    const model = new Model().declare({ vm });
    await model.apply();
    const old = structuredClone(model.object('vm'));
    model.declare({ vm: { ...vm, name: 'next' } });
    await model.fail(call).tryApply();
    await model.fail(undefined).declare({ vm }).apply();
    expect(model.object('vm')).toEqual(old);
  },
);
test('a crash after forgetting a retained machine does not give its disk to the new one', async () => {
  const vm = { disk: 'x', lifecycle: { retain: true } };
  const model = new Model().declare({ vm });
  await model.apply();
  model.declare({ vm: { ...vm, name: 'next' } });
  let dead = false;
  const onCommit = async (commit, write) => {
    if (dead) throw new Crash();
    await write();
    dead = !!commit.remove?.length;
  };
  await model.tryApply({ onCommit }).catch(() => {});
  await model.apply();
  expect(model.object('next').holds.part).not.toBe(model.object('vm').holds.part);
});

test('replace_on follows the incarnations of a for_each resource, not its fields', async () => {
  const declare = (size: number) => ({
    a: { for_each: ['x'], name: ref('each.key'), size },
    b: { lifecycle: { replace_on: [ref('a')] } },
  });
  const model = new Model().declare(declare(1));
  await model.apply();
  expect(await model.declare(declare(2)).actions()).toEqual(['update a["x"]']);
  expect(await model.actions({ replace: ['a'] })).toEqual(['replace a["x"]', 'replace b']);
});
