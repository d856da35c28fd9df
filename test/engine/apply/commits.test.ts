import { expect, test } from 'vitest';
import { Model } from '../../support/model.ts';

const declared = (count: number) => new Model().declare({ a: { count, name: 'a${{ index }}' } });

async function commitsOf(model: Model) {
  let commits = 0;
  await model.apply({ onCommit: (_, write) => write().then(() => void commits++) });
  return commits;
}

test('a create costs two commits a step and one more, and an apply with nothing to do costs none', async () => {
  const model = declared(10);
  const commits = await commitsOf(model);
  expect(model.host.log).toHaveLength(20);
  // The last one holds the result of the run.
  expect(commits).toBe(2 * 20 + 10 + 1);
  expect(await commitsOf(model)).toBe(0);
});

test('commits that arrive together share one transaction', async () => {
  const model = declared(16);
  await model.apply();
  const { store } = model.setting;
  const { objects, serial } = await store.read();
  const state = await store.lock({ command: 'apply', timeoutMs: 0, signal: new AbortController().signal });
  await Promise.all(objects.map((object) => state.commit({ put: [object] }))).finally(state.release);
  expect((await store.read()).serial).toBe(serial + 1);
});
