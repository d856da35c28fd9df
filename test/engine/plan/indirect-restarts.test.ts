import { expect, test } from 'vitest';
import { amended, Model, ref } from '../../support/model.ts';

/** Every model.chosen is a running machine that uses every model.assigned, and takes its size only at a start. */
function sharingModel() {
  const restarts: string[] = [];
  const model: Model = new Model((kind) => {
    if (kind.meta.name === 'model.chosen') {
      const update = (context) => {
        if (context.restartDue) restarts.push(`${context.spec.name} at size ${model.object('shared').values.size}`);
        return kind.write.update(context);
      };
      return amended(kind, { machine: { isStopped: () => false }, write: { update } });
    }
    if (kind.meta.name !== 'model.assigned') return kind;
    const observe = async (...args) => {
      const seen = await kind.read.observe(...args);
      const machines = [...model.host.objects.values()].filter((object) => object.kind === 'model.chosen');
      return seen && { ...seen, users: machines.map(({ id, name }) => ({ id, name, running: true })) };
    };
    const rules = { ...kind.meta.rules, size: { effect: 'live', restartsUser: () => true } };
    return amended(kind, { meta: { rules }, read: { observe } });
  });
  const declare = (size, shared = {}) => model.declare({ a: {}, shared: { kind: 'model.assigned', size, ...shared } });
  return { model, restarts, declare };
}

test('a machine that does not refer to a shared object restarts after its change', async () => {
  const { restarts, declare } = sharingModel();
  await declare(1).apply();
  expect((await declare(2).plan()).changes).toMatchObject([{ address: 'a', impact: 'restart' }, { impact: 'live' }]);
  await declare(2).apply();
  await declare(2).apply();
  expect(restarts).toEqual(['a at size 2']);
});

test('a restart that a run did not reach stays due, unless the change is reverted', async () => {
  const { model, declare } = sharingModel();
  await declare(1).apply();
  await declare(2).apply({ target: ['shared'] });
  expect(await model.actions()).toEqual(['update a']);
  expect(await declare(1).actions()).toEqual(['update shared']);
});

test('a machine that the shared object depends on is not restarted, and the plan says so', async () => {
  const { declare } = sharingModel();
  const shared = { label: ref('a.serial') };
  await declare(1, shared).apply();
  const { changes, diagnostics } = await declare(2, shared).plan();
  expect(changes.map(({ address }) => address)).toEqual(['shared']);
  expect(diagnostics).toMatchObject([
    { severity: 'warning', message: expect.stringContaining('shared depends on: a') },
  ]);
});
