/** The part of the conformance suite for an edit that `lifecycle.keep_data` turns into an update. */
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { applyIn, crashAt, emptyTrashIn, planIn, type RunOptions, undoIn } from '../../fixtures/in-process.ts';
import type { Project } from '../../fixtures/project.ts';
import { DRIVERS } from '../../src/drivers/index.ts';
import { openStore } from '../../src/state/open.ts';
import type { Commit } from '../../src/state/store.ts';
import { chooseCrashPoints } from './conformance-case.ts';
import type { Fields } from './conformance-sample.ts';
import { newProject } from './lab.ts';

/** Before the edit, or after it. */
export type Side = 'before' | 'after';

/** All but `manifest` use the platform's own client. */
export interface MoveSample {
  readonly title: string;
  /** How many crash points a normal run takes. */
  readonly crashSample: number;
  /** The impact that the plan must give the resource `subject`. */
  readonly impact: string;
  env(): Record<string, string>;
  setUp?(project: Project): unknown;
  /** Its `providers` and `resources`, with `lifecycle` on whatever holds data. */
  manifest(side: Side, lifecycle: Fields): Fields;
  /** One sorted line for each object on all the hosts, free of ids and tokens. */
  inventory(): Promise<string[]>;
  /** Writes the text into the subject's data. */
  write(side: Side, text: string): Promise<unknown>;
  /** Asserts that the subject is whole, is as this side declares it, and has the text. */
  verify(side: Side, text: string): Promise<unknown>;
  /** Asserts that at most one copy runs, and that at most one would start with its host. It is asked after every step. */
  atMostOne?(): Promise<unknown>;
}

async function open(sample: MoveSample, undo?: Fields) {
  const project = newProject(sample.env());
  const { directory, env } = project;
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  const setting = { directory, drivers: DRIVERS, store: await openStore({ directory, stack: 'default' }) };
  const empty = await sample.inventory();
  await sample.setUp?.(project);
  const watch = async ({ journal }: Commit, write: () => Promise<void>) => {
    if (journal?.event === 'done') await sample.atMostOne?.();
    return write();
  };
  const apply = async (options: RunOptions = {}, command = applyIn) =>
    expect(await command(setting, { onCommit: watch, ...options })).toMatchObject({
      failures: [],
      result: 'succeeded',
    });
  const declare = (side: Side, keep_data = true) => project.write({ undo, ...sample.manifest(side, { keep_data }) });
  const converge = async (side: Side, text: string) => {
    declare(side);
    await apply();
    await sample.verify(side, text);
    expect((await planIn(setting)).changes).toEqual([]);
  };
  const destroy = async () => {
    await apply({ destroy: true });
    if (undo) await apply({}, emptyTrashIn);
    expect(await sample.inventory()).toEqual(empty);
  };
  onTestFinished(async () => {
    await applyIn(setting, { destroy: true }).catch(() => undefined);
    if (undo) await emptyTrashIn(setting).catch(() => undefined);
    vi.unstubAllEnvs();
  });
  declare('before', false);
  await apply();
  await sample.write('before', 'first');
  return { setting, apply, declare, converge, destroy };
}

export function moveConformance(sample: MoveSample) {
  describe(`keep_data: ${sample.title}`, () => {
    test('it is an update only with the flag, and the manifest from before the flag takes it back', async () => {
      const { setting, apply, declare, converge, destroy } = await open(sample);
      const subject = async () => (await planIn(setting)).changes.find(({ address }) => address === 'subject');
      const made = await sample.inventory();
      declare('after', false);
      expect((await planIn(setting)).changes.filter(({ keepable }) => keepable)).not.toEqual([]);
      declare('after');
      expect(await subject()).toMatchObject({ action: 'update', impact: sample.impact });
      await converge('after', 'first');
      await sample.write('after', 'second');
      declare('before', false);
      await apply();
      await sample.verify('before', 'second');
      expect(await sample.inventory()).toEqual(made);
      await destroy();
    });

    test('an undo takes it back with the newest data', async () => {
      const { apply, converge, destroy } = await open(sample, { keep: '7d' });
      await converge('after', 'first');
      await sample.write('after', 'second');
      await apply({}, undoIn);
      await sample.verify('before', 'second');
      await converge('after', 'second');
      await destroy();
    });

    test('after a crash at any step, the same manifest or the old one leaves one copy, with the data', async () => {
      const { setting, apply, declare, converge, destroy } = await open(sample);
      await converge('before', 'first');
      const inventories = { before: await sample.inventory(), after: [] as string[] };
      let commits = 0;
      declare('after');
      const count = ({ journal }: Commit, write: () => Promise<void>) => {
        if (journal) commits++;
        return write();
      };
      await apply({ parallelism: 1, onCommit: count });
      inventories.after = await sample.inventory();
      await converge('before', 'first');
      const points = Array.from({ length: commits }, (_, at) => ({ at, durable: at % 2 === 0 }));
      for (const point of chooseCrashPoints(points, sample.crashSample)) {
        for (const side of ['before', 'after'] as const) {
          const text = `crash-${point.at}-${side}`;
          await sample.write('before', text);
          declare('after');
          await expect(applyIn(setting, { parallelism: 1, onCommit: crashAt(point) })).rejects.toThrow(
            'simulated crash',
          );
          await sample.atMostOne?.();
          await converge(side, text);
          expect(await sample.inventory(), text).toEqual(inventories[side]);
          if (side === 'after') await converge('before', text);
        }
      }
      await destroy();
    });
  });
}
