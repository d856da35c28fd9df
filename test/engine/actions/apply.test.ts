import { expect, test } from 'vitest';
import { applyProject } from '../../../src/engine/index.ts';
import { Model } from '../../support/model.ts';
import { contextOf } from './support.ts';

/** Applies, and returns the callbacks that were called, followed by the result or the error. */
async function trace(model: Model, overrides = {}, options = {}) {
  const calls: unknown[] = [];
  const request = {
    show: async () => void calls.push('show'),
    confirm: async () => void calls.push('confirm'),
    withProgress(_, run) {
      calls.push('progress');
      return run(() => {});
    },
    ...overrides,
  };
  const outcome = await applyProject(contextOf(model), options, request).then(
    (applied) => applied.result,
    (error) => error.message,
  );
  return [...calls, outcome];
}

test('a plan is shown, confirmed and applied, and an empty plan needs no confirmation', async () => {
  const model = new Model().declare({ a: {} });
  expect(await trace(model)).toEqual(['show', 'confirm', 'progress', 'succeeded']);
  expect(model.names()).toEqual(['a']);
  expect(await trace(model)).toEqual(['show', 'progress', 'succeeded']);
});

test('nothing is changed if either callback refuses', async () => {
  const model = new Model().declare({ a: {} });
  expect(await trace(model, { show: () => Promise.reject(new Error('no')) })).toEqual(['no']);
  expect(await trace(model, { confirm: () => Promise.reject(new Error('no')) })).toEqual(['show', 'no']);
  expect([model.names(), await model.statuses()]).toEqual([[], []]);
});

test('a denied plan is shown, and refused before the user is asked', async () => {
  const model = new Model().declare({ a: {} });
  await model.apply();
  expect(await trace(model, { deny: ['live'] }, { destroy: true })).toEqual([
    'show',
    '--deny live refuses this plan: delete a',
  ]);
  expect(model.names()).toEqual(['a']);
});
