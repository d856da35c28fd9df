import { readFileSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import type { Call } from '../../../fixtures/sim/host.ts';
import { rescueToFile } from '../../../src/engine/apply/rescue.ts';
import { HostError, Interrupted, type UserError } from '../../../src/util/errors.ts';
import { sleep } from '../../../src/util/wait.ts';
import { amended, Model, ref } from '../../support/model.ts';

const assigned = { kind: 'model.assigned' };

/** Holds back the first create call, as a slow host would, and returns a function that completes it. */
async function lateCreate(model: Model) {
  let late: Call<unknown> | undefined;
  model.host.network = async (call) => {
    if (call.verb !== 'make') return call.land();
    late = call;
    throw new HostError('timed out', 'unknown');
  };
  await model.tryApply();
  model.fail(undefined);
  return () => late?.land();
}

test('the intent, with its token, is on disk before the call is sent', async () => {
  const model = new Model().declare({ a: assigned });
  const seen: unknown[] = [];
  model.host.network = async (call) => {
    if (call.writes) seen.push((await model.records())[0]);
    return call.land();
  };
  await model.apply();
  const { token, id } = model.object('a');
  expect(seen).toMatchObject([
    { token, intent: { step: 'make' } },
    { id, intent: { step: 'fill' } },
  ]);
});

test('a create whose reply was lost is found by its token and finished, and plan says so without writing', async () => {
  const model = new Model().declare({ a: assigned });
  await model.fail('make a', 'unknown', true).tryApply();
  expect(await model.statuses()).toEqual(['a pending']);
  const before = readFileSync(model.setting.store.label);
  expect((await model.fail(undefined).plan()).changes).toMatchObject([
    { action: 'resume', reason: 'its create was interrupted at "make"' },
  ]);
  expect(readFileSync(model.setting.store.label).equals(before)).toBe(true);
  expect(await model.apply()).toEqual([]);
  expect(model.object('a').whole).toBe(true);
});

test('recovery never adopts by name alone', async () => {
  const model = new Model().declare({ a: {} });
  await model.crash(0, true);
  model.host.objects.set('theirs', {
    id: 'theirs',
    kind: 'model.chosen',
    name: 'a',
    values: {},
    holds: {},
    whole: false,
  });
  await expect(model.plan()).rejects.toThrow('a model.chosen named "a" already exists (theirs)');
});

test('an empty object with the same name that appears between plan and apply is not taken for ours', async () => {
  const model = new Model().declare({ a: { kind: 'model.unmarked' } });
  await model.tryApply({
    onPlan: () =>
      model.host.objects.set('/a', {
        id: '/a',
        kind: 'model.unmarked',
        name: 'a',
        values: {},
        holds: {},
        whole: false,
      }),
  });
  expect(await model.statuses()).toEqual([]);
});

test('a create that completes after its retry is planned for deletion', async () => {
  const model = new Model().declare({ a: assigned });
  const land = await lateCreate(model);
  await model.apply();
  const { id } = model.object('a');
  land();
  expect(await model.apply()).toEqual(['delete a']);
  expect(model.object('a').id).toBe(id);
});

test('a create that completes after a destroy is still found and deleted', async () => {
  const model = new Model().declare({ a: assigned });
  const land = await lateCreate(model);
  await model.apply({ destroy: true });
  land();
  expect(await model.apply({ destroy: true })).toEqual(['delete a']);
});

test('a duplicate from a timed-out create is deleted by the same apply that finds the recorded object gone', async () => {
  const model = new Model().declare({ a: assigned });
  const land = await lateCreate(model);
  await model.apply();
  model.host.objects.clear();
  land();
  await model.apply({ destroy: true });
  expect(model.names()).toEqual([]);
});

test('a clone that inherited the mark is left alone', async () => {
  const model = new Model().declare({ a: assigned });
  await model.apply();
  model.host.objects.set('clone', { ...model.object('a'), id: 'clone' });
  await model.apply({ destroy: true });
  expect([...model.host.objects.keys()]).toEqual(['clone']);
});

test('a restart that a crash cut off is done, although the host already shows the new value', async () => {
  const model = new Model().declare({ a: { secret: 'one' } });
  await model.apply();
  await model.declare({ a: { secret: 'two' } }).crash(2, true);
  await model.apply();
  expect(model.object('a').booted).toBe('two');
});

test('a replacement that dies between machine and disk still rebuilds the disk', async () => {
  const model = new Model().declare({ vm: { disk: 'x' } });
  await model.apply();
  const disk = model.object('vm').holds.part;
  await model.declare({ vm: { disk: 'x', flavor: 'other' } }).crash(1, false);
  await model.apply();
  expect(model.names()).toEqual(['part', 'vm']);
  expect(model.object('vm').holds.part).not.toBe(disk);
});

test('only a definite "not found" means gone, and deleting what is gone succeeds', async () => {
  const model = new Model().declare({ a: {} });
  await model.apply();
  const plan = await model.fail('read a').plan();
  expect(plan.changes).toEqual([]);
  expect(plan.diagnostics).toMatchObject([{ severity: 'error', address: 'a' }]);
  await model.fail(undefined).apply({ destroy: true, onPlan: () => model.host.objects.clear() });
  expect(await model.statuses()).toEqual([]);
});

test('a timeout leaves the outcome unknown, and the next apply carries on', async () => {
  let slow = true;
  const model = new Model((kind) =>
    amended(kind, {
      write: {
        create: async (context) => {
          await kind.write.create(context);
          await context.step('settle', () => sleep(slow ? 60_000 : 0, context.signal));
        },
      },
    }),
  );
  const { failures } = await model.declare({ a: { timeouts: { create: '1s' } } }).tryApply();
  expect(failures).toMatchObject([{ status: 'pending', message: 'the create timed out after 1s' }]);
  slow = false;
  expect(await model.declare({ a: {} }).apply()).toEqual([]);
});

test('an exception in a driver loses nothing', async () => {
  const model = new Model().declare({ a: assigned, b: {} });
  model.host.network = async ({ verb, name, land }) => {
    const result = land();
    if (`${verb} ${name}` === 'make a') throw new TypeError('undefined is not an object');
    return result;
  };
  await model.tryApply();
  expect(await model.statuses()).toEqual(['a pending', 'b ready']);
  await model.fail(undefined).apply();
  expect(model.names()).toEqual(['a', 'b']);
});

test('a state that cannot be written stops the run before the next call, and the result is saved elsewhere', async () => {
  const model = new Model().declare({ a: assigned, b: { depends_on: ['a'] } });
  const onCommit = (commit: { journal?: { event: string } }, write: () => Promise<void>) =>
    commit.journal?.event === 'done' ? Promise.reject(new Error('database or disk is full')) : write();
  const error = (await model.tryApply({ onCommit, rescue: rescueToFile() }).catch((thrown) => thrown)) as UserError;
  const file = /\/\S+\.jsonl/.exec(error.remedy ?? '')?.[0];
  onTestFinished(() => void (file && rmSync(dirname(file), { recursive: true })));
  expect(error.message).toBe('cannot write the state: database or disk is full');
  expect(model.host.log).toEqual(['make a']);
  expect(readFileSync(file ?? '', 'utf8')).toContain(model.object('a').id);
});

test('the first interrupt starts no new step, and the running one is recorded', async () => {
  const model = new Model().declare({ a: assigned, b: { link: ref('a') } });
  const stop = new AbortController();
  model.host.network = async (call) => {
    if (call.writes) stop.abort(new Interrupted());
    return call.land();
  };
  expect((await model.tryApply({ signal: stop.signal })).result).toBe('interrupted');
  expect(model.host.log).toEqual(['make a']);
  expect(await model.records()).toMatchObject([{ id: model.object('a').id, done: ['make'] }]);
});

test('a late create is not forgotten while its host is down', async () => {
  const model = new Model().declare({ a: {} });
  let late: (() => unknown) | undefined;
  model.host.network = async ({ verb, land }) => {
    if (verb !== 'make') return land();
    late = land;
    throw new Error('lost');
  };
  await model.tryApply();
  await model.fail(undefined).declare({}).apply();
  late?.();
  const now = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 2 * 3_600_000);
  onTestFinished(() => now.mockRestore());
  model.host.down = true;
  await model.tryApply();
  model.host.down = false;
  await model.apply();
  expect(model.names()).toEqual([]);
});

test('an object that has gone but left traces is made again, and the traces are cleared first', async () => {
  const traces = new Set<string>();
  const model = new Model((kind) =>
    amended(kind, {
      read: {
        observe: async (host, object) =>
          (await kind.read.observe(host, object)) ?? (traces.has(object.mark.token) ? { traces: true } : undefined),
      },
      write: {
        delete: (context) =>
          context.step('clear', () =>
            model.host.call('clear', 'a', undefined, () => traces.delete(context.object.mark.token)),
          ),
      },
    }),
  );
  await model.declare({ a: { lifecycle: { protect: true, retain: true } } }).apply();
  traces.add(model.object('a').id);
  model.host.objects.clear();
  expect((await model.plan()).changes).toMatchObject([
    { action: 'delete', impact: 'none', reason: 'it is gone, but its create left something behind' },
    { action: 'create', reason: 'it is gone from the host' },
  ]);
  await model.crash(0, true);
  expect(await model.apply()).toEqual(['clear a', 'make a']);
  expect([traces.size, await model.statuses(), await model.actions()]).toEqual([0, ['a ready'], []]);
});
