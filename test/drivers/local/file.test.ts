import { readdirSync, renameSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { localProject } from './support.ts';

const note = (content: string) => ({ note: { kind: 'local.file', path: 'out/note', content } });

async function withTemporaryName() {
  const run = await localProject(note('first'));
  const temporary = async () => `out/.vmctl-${(await run.store.read()).objects[0]?.token}.tmp`;
  return { ...run, temporary, listing: () => readdirSync(run.project.path('out')) };
}

test('a file is known as ours when its create is killed twice, with an edit in between', async () => {
  const run = await withTemporaryName();
  await run.crash(0, true);
  run.project.write('fir', await run.temporary());
  run.declare(note('second'));
  await run.crash(1, false);
  await run.apply();
  expect([run.listing(), run.read('out/note'), await run.actions()]).toEqual([['note'], 'second', []]);
});

test("a killed update's temporary file is cleared, even if the file has gone since", async () => {
  const run = await withTemporaryName();
  await run.apply();
  renameSync(run.project.path('out/note'), run.project.path(await run.temporary()));
  await run.apply();
  expect([run.listing(), run.read('out/note')]).toEqual([['note'], 'first']);
});

test('a file that appears beside an unfinished temporary file is not adopted', async () => {
  const run = await withTemporaryName();
  await run.crash(0, true);
  run.project.write('fir', await run.temporary()).write('first', 'out/note');
  await run.apply({ destroy: true });
  expect(run.listing()).toEqual(['note']);
  rmSync(run.project.path('out/note'));
  await run.apply();
});

test('deleting a file counts as data loss only if it was edited by hand', async () => {
  const run = await localProject(note('first'));
  await run.apply();
  expect((await run.plan({ destroy: true })).changes).toMatchObject([{ impact: 'none' }]);
  run.project.write('mine', 'out/note');
  expect((await run.plan({ destroy: true })).changes).toMatchObject([{ impact: 'data-loss' }]);
});
