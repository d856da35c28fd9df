import { expect, test } from 'vitest';
import { amended, Model, ref } from '../../support/model.ts';

const protect = { lifecycle: { protect: true } };

test('protect refuses a replacement, a destroy, and removal from the manifest', async () => {
  const model = new Model().declare({ a: protect });
  await model.apply();
  await expect(model.plan({ replace: ['a'] })).rejects.toThrow('a: it is protected, but would be replaced');
  await expect(model.plan({ destroy: true })).rejects.toThrow('a: it is protected, but would be deleted');
  await expect(model.declare({}).plan()).rejects.toThrow('it is protected');
  expect(await model.declare({ a: {} }).apply({ destroy: true })).toEqual(['delete a']);
});

test('protect does not stand in the way of fixing a failed create', async () => {
  const model = new Model().declare({ a: protect });
  await model.fail('fill a').tryApply();
  expect(await model.fail(undefined).apply()).toEqual(['delete a', 'make a']);
});

test('destroy --keep-protected keeps protected objects and what they need, and a later apply reattaches them', async () => {
  const model = new Model().declare({
    pool: {},
    data: { kind: 'model.unmarked', base: ref('pool'), ...protect },
    vm: { volume: ref('data'), disk: 'x' },
  });
  await model.apply();
  await model.apply({ destroy: true, keepProtected: true });
  expect(await model.statuses()).toEqual(['data ready', 'pool ready']);
  expect(await model.apply()).toEqual(['make part', 'make vm']);
  expect(model.object('vm').holds.volume).toBe('/data');
});

test('retain forgets a machine and its parts, and leaves them on the host', async () => {
  const model = new Model().declare({ vm: { disk: 'x', lifecycle: { retain: true } } });
  await model.apply();
  await expect(model.plan({ replace: ['vm'] })).rejects.toThrow('lifecycle.retain keeps it');
  expect(await model.declare({}).actions()).toEqual(['forget vm', 'forget vm.disks["root"]']);
  await model.apply();
  expect(await model.statuses()).toEqual([]);
  expect(model.names()).toEqual(['part', 'vm']);
});

test('ignore_changes leaves a field alone, also while another is updated', async () => {
  const lifecycle = { ignore_changes: ['size', 'flavor'] };
  const model = new Model().declare({ a: { size: 1, flavor: 'x', lifecycle } });
  await model.apply();
  model.object('a').values.size = 5;
  expect(await model.declare({ a: { size: 2, flavor: 'y', lifecycle } }).actions()).toEqual([]);
  await model.declare({ a: { size: 2, flavor: 'y', label: 'new', lifecycle } }).apply();
  expect(model.object('a').values).toMatchObject({ size: 5, flavor: 'x', label: 'NEW' });
  await expect(model.declare({ a: { lifecycle: { ignore_changes: ['sise'] } } }).plan()).rejects.toThrow(
    'has no field "sise"',
  );
});

test('an unready machine is waited for again, and replaced only with on_unready', async () => {
  const model = new Model().declare({ vm: { wait: true }, user: { base: ref('vm') } });
  await model.fail('wait vm').tryApply();
  expect(await model.statuses()).toEqual(['vm unready']);
  expect(await model.declare({ vm: { wait: true, lifecycle: { on_unready: 'replace' } } }).actions()).toEqual([
    'replace vm',
  ]);
  expect(await model.declare({ vm: { wait: true } }).actions()).toEqual(['resume vm']);
  expect(await model.fail(undefined).apply()).toEqual([]);
  expect(await model.statuses()).toEqual(['vm ready']);
});

test('moved_from carries an object and its parts to a new address, with no change on the host', async () => {
  const model = new Model().declare({ old: { name: 'vm', disk: 'x' } });
  await model.apply();
  model.declare({ next: { name: 'vm', disk: 'x', moved_from: 'old' } });
  expect(await model.actions()).toEqual(['move next']);
  expect(await model.apply()).toEqual([]);
  expect(await model.statuses()).toEqual(['next ready', 'next.disks["root"] ready']);
  expect(await model.declare({ next: { name: 'vm', disk: 'x', count: 1 } }).actions()).toEqual(['move next[0]']);
});

test('a lookup finds exactly one object, and manages nothing', async () => {
  const model = new Model();
  for (const size of [1, 2])
    model.host.objects.set(`theirs-${size}`, {
      id: `theirs-${size}`,
      kind: 'model.assigned',
      name: 'net',
      values: { size },
      holds: {},
      whole: true,
    });
  const using = (lookup: unknown) =>
    model.write({
      resources: {
        net: { kind: 'model.assigned', lookup },
        vm: { kind: 'model.chosen', name: 'vm', link: ref('net') },
      },
    });
  await expect(using({ name: 'net' }).plan()).rejects.toThrow(
    '2 objects match this lookup: net (theirs-1), net (theirs-2)',
  );
  await using({ name: 'net', size: 2 }).apply();
  expect(model.object('vm').holds.link).toBe('theirs-2');
  expect(await model.apply({ destroy: true })).toEqual(['delete vm']);
});

test('provision steps that ignore_changes covers do not run along with another change', async () => {
  const ran: unknown[] = [];
  const model = new Model((kind) =>
    amended(kind, {
      meta: {
        schema: kind.meta.schema.extend({ provision: kind.meta.schema.shape.label }),
        rules: { ...kind.meta.rules, provision: 'live' },
      },
      readiness: {
        waits: () => true,
        ready: async ({ spec, withSelf }) => void (spec.provision && ran.push((await withSelf()).provision)),
      },
    }),
  );
  const lifecycle = { ignore_changes: ['provision'] };
  await model.declare({ a: { provision: 'first', size: 1, lifecycle } }).apply();
  await model.declare({ a: { provision: 'edited', size: 2, lifecycle } }).apply();
  expect(ran).toEqual(['first']);
});
