/** The suite that every kind of every driver passes against its lab. A driver joins it with samples. */
import { describe, expect, test } from 'vitest';
import type { RunningLab } from '../../fixtures/labs/labs.ts';
import type { Plan } from '../../src/engine/plan/plan.ts';
import { Case, EVERY_CHANGE } from './conformance-case.ts';
import { changeOfCourse } from './conformance-course.ts';
import type { Edit, Fields, Platform, Sample } from './conformance-sample.ts';

export { Case } from './conformance-case.ts';
export type * from './conformance-sample.ts';

/** Their platforms cannot store a mark, or change it, so a state cannot learn that another has imported them. */
const UNMARKED = /^(local\..*|libvirt\.(pool|volume)|openstack\.(keypair|server_group))$/;

/** A second state imports everything. The first must then forget the subject, and the second can delete it. */
async function handOver(run: Case, sample: Sample) {
  const [id, made] = [await run.id(), await run.inventory()];
  const destroySecond = await run.importIntoSecondState();
  let actions: string[] = [];
  const onPlan = ({ changes }: Plan) => {
    actions = changes.filter(({ address }) => /^subject\b/.test(address)).map(({ action }) => action);
  };
  await run.apply({ destroy: true, target: ['subject'], onPlan });
  expect(new Set(actions)).toEqual(new Set(['forget']));
  expect(await run.record()).toBeUndefined();
  expect(await run.inventory()).toEqual(made);
  await run.witness(sample.verify, id);
  await destroySecond();
}

export function conformance(lab: RunningLab, platform: Platform, sample: Sample) {
  const open = () => new Case(lab, platform, sample).open();
  const subjectOf = async (run: Case) => (await run.plan()).changes.find(({ address }) => address === 'subject');

  describe(sample.title ?? sample.kind, () => {
    test('is created, has no drift, is replaced after a taint, and is left to a state that imports it', async () => {
      const run = await open();
      await run.converge();
      expect(await run.strictDrift()).toEqual([]);
      const made = await run.inventory();
      await run.project.ok('taint', 'subject');
      expect(await subjectOf(run)).toMatchObject({ action: 'replace' });
      await run.converge();
      expect(await run.inventory()).toEqual(made);
      if (!UNMARKED.test(sample.kind)) await handOver(run, sample);
      await run.destroy();
    });

    for (const { title, fields, needs, action, impact, verify } of sample.edits) {
      test(`${title}: ${action}, ${impact}`, async () => {
        const run = await open();
        await run.apply();
        const id = await run.id();
        run.declare(fields, needs);
        expect(await subjectOf(run)).toMatchObject({ action, impact });
        await run.converge(verify);
        if (action === 'update') expect(await run.id()).toBe(id);
        await run.destroy();
      });
    }

    test('drift is put back, and deletion behind our back is made good', async () => {
      const run = await open();
      await run.apply();
      if (sample.drift) {
        await run.witness(sample.drift);
        expect(await subjectOf(run)).toMatchObject({ action: 'update' });
        await run.converge();
      }
      await run.witness(sample.vanish);
      expect(await subjectOf(run)).toMatchObject({ action: 'create', reason: 'it is gone from the host' });
      await run.converge();
      await run.destroy();
    });

    const { namesake } = sample;
    if (namesake) {
      test('a foreign namesake is reported at plan, and left untouched', async () => {
        const run = await open();
        run.declare(undefined);
        await run.apply();
        const checkAndRemove = await namesake(lab);
        run.declare({});
        const { stderr } = await run.project.run('apply', '--auto-approve');
        expect(stderr).toMatch(/subject: .* already exists/);
        run.declare(undefined);
        await run.apply();
        await checkAndRemove();
        await run.destroy();
      });
    }

    test('a crash before or after any call of a create, update, replace or delete is recovered from', async () => {
      const run = await open();
      const from = (before: Fields | undefined, after: Fields | undefined, needs?: Edit['needs']) => async () => {
        // Not every edit can be undone in place.
        for (const fields of before ? [undefined, before] : [undefined]) {
          run.declare(fields);
          await run.apply();
        }
        run.declare(after, needs);
      };
      expect(await run.crashEverywhere(from(undefined, {}), sample.verify)).toBeGreaterThan(0);
      const updates = sample.edits.filter(({ action }) => action === 'update');
      for (const edit of EVERY_CHANGE ? updates : updates.slice(0, 1)) {
        await run.crashEverywhere(from({}, edit.fields, edit.needs), edit.verify);
      }
      await run.crashEverywhere(from({}, {}), sample.verify, { replace: ['subject'] });
      await run.crashEverywhere(from({}, undefined), async () => {});
      await run.destroy();
    });

    changeOfCourse(open, lab, sample);
  });
}
