/** The part of the conformance suite for a kind that can be kept in the trash, and for one that has snapshots. */
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { actionIn, applyIn, emptyTrashIn, planIn, type RunOptions, undoIn } from '../../fixtures/in-process.ts';
import type { RunningLab } from '../../fixtures/labs/labs.ts';
import { changeSnapshots, listTrash } from '../../src/engine/index.ts';
import type { SnapshotAction } from '../../src/sdk/index.ts';
import { Case, type Command, chooseCrashPoints } from './conformance-case.ts';
import type { Marker, Platform, Sample } from './conformance-sample.ts';

const REPLACE = { replace: ['subject'] };
const DESTROY = { destroy: true };
const MARKER = 'written-before';

export type DataSample = Sample & { readonly marker: Marker };

/** A subject with a marker in its data, in a project that has `undo` on. */
class MarkedCase extends Case {
  original = '';
  private made: string[] = [];

  constructor(
    private readonly host: RunningLab,
    private readonly crashSample: number,
    platform: Platform,
    private readonly subject: DataSample,
  ) {
    super(host, platform, subject);
    this.undo = { keep: '7d' };
  }

  async start() {
    await this.open();
    await this.apply();
    this.original = await this.id();
    await this.subject.marker.write(this.host, this.original, MARKER);
    this.made = await this.inventory();
    return this;
  }

  trash = () => listTrash(actionIn(this.setting)[0]);
  holds = async (text = MARKER) => this.subject.marker.holds(this.host, await this.id(), text);

  /** The very same object is in service again. Once the trash is emptied, the host is as it was. */
  async expectBack(when = '') {
    expect(await this.id(), when).toBe(this.original);
    expect((await this.plan()).changes, when).toEqual([]);
    await this.witness(this.subject.verify);
    await this.apply({}, emptyTrashIn);
    expect(await this.holds(), when).toBe(true);
    expect(await this.inventory(), when).toEqual(this.made);
  }

  async expectNothingLeft() {
    await this.apply(DESTROY);
    await this.apply({}, emptyTrashIn);
    expect(await this.inventory()).toEqual(this.before);
    expect(await this.trash()).toEqual([]);
  }

  /** Runs `command` once whole and then up to each chosen crash point. `arrange` comes before each, `recover` after. */
  async crashing(command: Command, options: RunOptions, arrange: () => unknown, recover: (when: string) => unknown) {
    await arrange();
    const points = await this.findCrashPoints(options, command);
    await recover('with no crash');
    for (const point of chooseCrashPoints(points, this.crashSample)) {
      await arrange();
      const journal = await this.crash(point, options, command);
      await recover(`after a crash at ${JSON.stringify(journal.at(-1))}`);
    }
  }
}

const opener = (lab: RunningLab, platform: Platform, sample: DataSample) => () =>
  new MarkedCase(lab, platform.crashSample, platform, sample).start();

export function undoConformance(lab: RunningLab, platform: Platform, sample: DataSample) {
  const open = opener(lab, platform, sample);
  const subjectIn = async (run: Case, options: RunOptions = {}) =>
    (await planIn(run.setting, options)).changes.find(({ address }) => address === 'subject');

  describe(`undo of ${sample.title ?? sample.kind}`, () => {
    test('a replacement and a destroy are taken back with the data, and emptying the trash leaves nothing', async () => {
      const run = await open();
      expect(await subjectIn(run, REPLACE)).toMatchObject({ action: 'replace', undoable: true });
      await run.converge(sample.verify, REPLACE);
      expect(await run.holds()).toBe(false);
      expect(await run.strictDrift()).toEqual([]);
      await run.apply(DESTROY);
      await run.apply({}, undoIn);
      await run.witness(sample.verify);
      expect(await run.holds()).toBe(false);
      await run.apply({}, undoIn);
      await run.expectBack();
      expect(await run.strictDrift()).toEqual([]);
      await run.expectNothingLeft();
    });

    test('a lost state finds what was kept, and --restore brings it back', async () => {
      const run = await open();
      run.declare(undefined);
      await run.apply();
      run.declare({});
      expect(await subjectIn(run)).toMatchObject({ action: 'create', restorable: true });
      const kept = (await run.trash()).map(({ address, id }) => ({ address, id }));
      await run.project.ok('state', 'rm', 'subject');
      expect(await run.trash()).toEqual([]);
      await run.project.ok('state', 'recover', '--auto-approve');
      expect(await run.trash()).toMatchObject(kept);
      expect(await subjectIn(run, { restore: true })).toMatchObject({ action: 'restore' });
      await run.apply({ restore: true });
      await run.expectBack();
      await run.expectNothingLeft();
    });

    test('a crash at any step of a replacement, of its undo or of a removal loses nothing', async () => {
      const run = await open();
      const undo = async (when: string) => {
        await run.apply({}, undoIn);
        await run.expectBack(when);
      };
      await run.crashing(applyIn, REPLACE, () => {}, undo);
      const finishUndo = async (when: string) => (when === 'with no crash' ? run.expectBack(when) : undo(when));
      await run.crashing(undoIn, {}, () => run.apply(REPLACE), finishUndo);
      const revert = async (when: string) => {
        run.declare({});
        await run.apply({ restore: true });
        await run.expectBack(when);
      };
      await run.crashing(applyIn, {}, () => run.declare(undefined), revert);
      await run.expectNothingLeft();
    });

    test('what has expired is deleted by a later apply, also across a crash, and that is no change', async () => {
      const run = await open();
      onTestFinished(() => void vi.useRealTimers());
      const expire = async () => {
        await run.apply(REPLACE);
        vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 8 * 86_400_000, shouldAdvanceTime: true });
        expect((await run.plan()).changes).toEqual([]);
      };
      const made = await run.inventory();
      await run.crashing(applyIn, {}, expire, async (when) => {
        await run.converge();
        expect(await run.trash(), when).toEqual([]);
        expect(await run.inventory(), when).toEqual(made);
      });
      await run.expectNothingLeft();
    });
  });
}

export function snapshotConformance(lab: RunningLab, platform: Platform, sample: DataSample) {
  const open = opener(lab, platform, sample);
  const snapshot =
    (action: SnapshotAction): Command =>
    (setting, options = {}) => {
      const [context] = actionIn(setting, options);
      const request = { action, name: 'first', addresses: [], warn() {}, async confirm() {} };
      return changeSnapshots(context, { ...request, withProgress: (run) => run(() => {}) });
    };

  test(`a snapshot of ${sample.title ?? sample.kind} brings its data back, also across a crash`, async () => {
    const run = await open();
    const names = async () => JSON.parse(await run.project.ok('snapshot', 'list', '--json')).map(({ name }) => name);
    const ensure = async (action: SnapshotAction, isDone: boolean) => isDone || run.apply({}, snapshot(action));
    const present = async () => ensure('create', (await names()).length > 0);
    const absent = async () => ensure('delete', (await names()).length === 0);

    await run.crashing(snapshot('create'), {}, absent, async (when) => {
      await present();
      await run.converge();
      expect(await names(), when).toEqual(['first']);
    });
    const overwrite = () => sample.marker.write(lab, run.original, 'written-after');
    await run.crashing(snapshot('revert'), {}, overwrite, async (when) => {
      if (when !== 'with no crash') await run.apply({}, snapshot('revert'));
      expect((await run.plan()).changes, when).toEqual([]);
      await run.witness(sample.verify);
      expect([await run.holds(), await run.holds('written-after')], when).toEqual([true, false]);
    });
    await run.crashing(snapshot('delete'), {}, present, async (when) => {
      await absent();
      await run.converge();
      expect(await names(), when).toEqual([]);
    });
    await run.expectBack();
    await run.expectNothingLeft();
  });
}
