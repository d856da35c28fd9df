/** The part of the conformance suite that crashes in a change, and then applies the old manifest or a third one. */
import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import type { CrashPoint } from '../../fixtures/in-process.ts';
import type { RunningLab } from '../../fixtures/labs/labs.ts';
import type { Plan } from '../../src/engine/plan/plan.ts';
import { observationOf } from '../../src/engine/records/refresh.ts';
import { messageOf } from '../../src/util/errors.ts';
import { type Case, chooseCrashPoints, EVERY_CHANGE } from './conformance-case.ts';
import type { Edit, Fields, Sample, Variant } from './conformance-sample.ts';

/** Without fields, the subject is left out. */
type Manifest = Omit<Variant, 'fields'> & Pick<Edit, 'irreversible'> & { readonly fields?: Fields };

interface Change {
  readonly title: string;
  readonly from: Manifest;
  readonly to: Manifest;
  readonly replace?: string[];
  /** Each crash point is followed by one of these, in turn. */
  readonly thirds: readonly Manifest[];
}

/** What a manifest gives when it is applied after `from`, with no crash in between. */
interface CleanRun {
  readonly inventory: string[];
  readonly keepsSubject: boolean;
}

const ABSENT: Manifest = { title: 'no subject', verify: async () => {} };

function changesOf({ edits, needs = {}, irreplaceable = [], verify }: Sample): Change[] {
  const base: Manifest = { title: 'the sample', fields: {}, verify };
  const editsOrAbsent = edits.length > 0 ? edits : [ABSENT];
  const edited = edits.flatMap((edit, index) => {
    const next = edits[index + 1] ?? (index > 0 ? edits[0] : undefined) ?? ABSENT;
    const change = { title: edit.title, from: base, to: edit, thirds: [edit.third ?? next] };
    if (!(edit.createBeforeDestroy ?? (edit.action === 'replace' && 'name' in edit.fields))) return [change];
    const to = { ...edit, fields: { ...edit.fields, lifecycle: { create_before_destroy: true } } };
    return [change, { ...change, title: `${edit.title} with create_before_destroy`, to }];
  });
  const replaced = ['subject', ...Object.keys(needs)]
    .filter((name) => !irreplaceable.includes(name))
    .map((name) => ({ title: `replace ${name}`, from: base, to: base, replace: [name], thirds: editsOrAbsent }));
  return [
    { title: 'create', from: ABSENT, to: base, thirds: edits },
    ...edited,
    ...replaced,
    { title: 'delete', from: base, to: ABSENT, thirds: edits },
  ];
}

const announcesLoss = ({ changes }: Plan) =>
  changes.some(({ address, impact }) => /^subject\b/.test(address) && impact === 'data-loss');

/** Interrupts one change again and again. Each trial starts from the objects that the one before it left. */
class Trials {
  private readonly cleanRuns = new Map<Manifest, CleanRun>();
  private applied?: Manifest;

  constructor(
    private readonly run: Case,
    private readonly lab: RunningLab,
    private readonly sample: Sample,
    private readonly change: Change,
  ) {}

  private declare({ fields, needs }: Manifest) {
    this.applied = undefined;
    this.run.declare(fields, needs);
  }

  private async apply(manifest: Manifest) {
    this.declare(manifest);
    await this.run.apply();
    this.applied = manifest;
  }

  private async returnToStart() {
    const { applied, change } = this;
    if (applied === change.from) return;
    if (applied && (applied.irreversible || change.to.irreversible)) await this.apply(ABSENT);
    await this.apply(change.from);
  }

  private async cleanRunOf(manifest: Manifest): Promise<CleanRun> {
    const known = this.cleanRuns.get(manifest);
    if (known) return known;
    await this.returnToStart();
    const before = await this.run.record();
    if (manifest !== this.change.from) await this.apply(manifest);
    const keepsSubject = before !== undefined && before.key === (await this.run.record())?.key;
    const clean = { inventory: await this.run.inventory(), keepsSubject };
    this.cleanRuns.set(manifest, clean);
    return clean;
  }

  async findCrashPoints() {
    const { from, to, replace } = this.change;
    await this.cleanRunOf(from);
    this.declare(to);
    const points = await this.run.findCrashPoints({ replace });
    this.applied = to;
    return points;
  }

  /** Returns nothing if the plan is refused because the interrupted edit has taken effect and is irreversible. */
  private async planUnlessIrreversible() {
    try {
      return await this.run.plan();
    } catch (error) {
      if (this.change.to.irreversible?.test(messageOf(error))) return undefined;
      throw error;
    }
  }

  async crashThenApply(point: CrashPoint, next: Manifest) {
    const { run, lab } = this;
    const { to, replace } = this.change;
    const clean = await this.cleanRunOf(next);
    await this.returnToStart();

    const old = await run.record();
    const oldId = old?.id ?? '';
    const marker = old && this.sample.marker;
    const text = `marker-${randomUUID()}`;
    await marker?.write(lab, oldId, text);
    if (marker) expect(await marker.holds(lab, oldId, text), 'the marker was written').toBe(true);

    this.declare(to);
    let lossAnnounced = false;
    const journal = await run.crash(point, { replace, onPlan: (plan) => (lossAnnounced = announcesLoss(plan)) });
    const { address, operation, step } = journal.at(-1) ?? {};
    const where = `${point.durable ? 'before' : 'after'} "${step}" in the ${operation} of ${address}`;

    try {
      const markerSurvived = await marker?.holds(lab, oldId, text);
      if (markerSurvived === false) expect(lossAnnounced, 'the interrupted plan said data-loss').toBe(true);

      const successor = await run.record();
      this.declare(next);
      const plan = await this.planUnlessIrreversible();
      if (!plan) {
        // A refusal is right only if the edit has taken effect, which is never so before its first call.
        expect(point.at, 'calls made before the refusal').toBeGreaterThan(0);
        this.declare(to);
      }
      const final = plan ? next : to;
      await run.converge(final.verify);
      this.applied = final;
      if (plan) expect(await run.inventory()).toEqual(clean.inventory);

      const now = await run.record();
      const deleteCalled = journal.some(
        (entry) => entry.address === 'subject' && entry.operation === 'delete' && entry.event !== 'started',
      );
      // A --replace goes on once its successor is whole, or is begun and has nothing to go back to.
      const isReplaced =
        replace?.includes('subject') &&
        successor &&
        successor.key !== old?.key &&
        (successor.everReady || deleteCalled);
      const mustKeep = !plan || (clean.keepsSubject && !isReplaced);
      // A deleted object's record may live on without an id, in case a create completes late, and then finds namesakes.
      const recorded = old && plan?.reconciled.records.get(old.key);
      const seen = recorded?.id && observationOf(plan?.reconciled.presenceByKey.get(recorded.key));
      if (mustKeep && (!deleteCalled || (seen && !seen.beingDeleted))) {
        expect([now?.key, now?.id], 'the intact subject is the same object').toEqual([old?.key, oldId]);
      }
      if (markerSurvived && !(await marker?.holds(lab, now?.id ?? oldId, text))) {
        expect(mustKeep, 'the marker was lost, although a clean run keeps it').toBe(false);
        expect(plan && announcesLoss(plan), 'the plan that lost the marker said data-loss').toBe(true);
      }
    } catch (error) {
      if (error instanceof Error) error.message = `crash ${point.at}, ${where}, then ${next.title}: ${error.message}`;
      throw error;
    }
  }
}

export function changeOfCourse(open: () => Promise<Case>, lab: RunningLab, sample: Sample) {
  const { sampledChanges = [] } = sample;
  const changes = changesOf(sample);
  const titles = changes.map(({ title }) => title);
  const unknown = sampledChanges.find((title) => !titles.includes(title));
  if (unknown) throw new Error(`${sample.kind} has no change "${unknown}". It has: ${titles.join('; ')}`);

  for (const change of changes.filter(({ title }) => EVERY_CHANGE || sampledChanges.includes(title))) {
    test(`change of course in ${change.title}: a crash, then the old manifest or a third`, async () => {
      const run = await open();
      const trials = new Trials(run, lab, sample, change);
      const all = await trials.findCrashPoints();
      const { from, thirds } = change;

      const beforeOld = chooseCrashPoints(all, 1);
      for (const point of beforeOld) await trials.crashThenApply(point, from);
      const beforeThird = thirds.length > 0 ? chooseCrashPoints(all, 1, 1) : [];
      for (const [turn, point] of beforeThird.entries()) {
        await trials.crashThenApply(point, thirds[turn % thirds.length] ?? ABSENT);
      }
      await run.destroy();

      const counts = `${beforeOld.length} old, ${beforeThird.length} third, of ${all.length}`;
      if (EVERY_CHANGE)
        process.stdout.write(`crash points: ${counts}: ${sample.title ?? sample.kind}, ${change.title}\n`);
    });
  }
}
