/** The suite that every kind of every driver passes against its lab. A driver joins it with samples. */
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { applyIn, type CommitSeam, crashAt, planIn, type RunOptions, type Setting } from '../../fixtures/in-process.ts';
import type { RunningLab } from '../../fixtures/labs/labs.ts';
import type { Project } from '../../fixtures/project.ts';
import { Random } from '../../fixtures/random.ts';
import { DRIVERS } from '../../src/drivers/index.ts';
import { openStore } from '../../src/state/open.ts';
import { isCurrent } from '../../src/state/records.ts';
import { newProject } from './lab.ts';

export type Fields = Record<string, unknown>;

/** Checks or changes the subject with the platform's own client. `id` is the one that the state records. */
export type Witness = (lab: RunningLab, id: string, project: Project) => Promise<unknown>;

export interface Edit {
  readonly title: string;
  /** Laid over the sample's fields. Null drops one. */
  readonly fields: Fields;
  readonly action: 'update' | 'replace';
  readonly impact: string;
  readonly verify: Witness;
}

export interface Sample {
  readonly kind: string;
  readonly title?: string;
  /** Declared as the resource `subject`. */
  readonly fields: Fields;
  /** Other resources that it needs. */
  readonly needs?: Record<string, Fields>;
  readonly providers?: (lab: RunningLab) => Fields;
  /** Puts files into the project. */
  readonly setUp?: (project: Project, lab: RunningLab) => unknown;
  /** Asserts that the subject is whole and as declared. */
  readonly verify: Witness;
  readonly edits: readonly Edit[];
  /** Changes something that apply can put back. Absent if nothing about the kind can drift. */
  readonly drift?: Witness;
  readonly vanish: Witness;
  /** Makes a foreign object with the subject's name. Gives a function that asserts it is untouched, and removes it. */
  readonly namesake?: (lab: RunningLab) => Promise<() => Promise<unknown>>;
}

export interface Platform {
  /** One sorted line for each object on the host, free of ids, so that equal manifests give equal lists. */
  inventory(lab: RunningLab): Promise<string[]>;
  /** How many crash points of each operation a normal run takes. `npm run test:slow` takes them all. */
  readonly crashSample: number;
}

/** What a subject needs in order to be declared. */
export type Scene = Pick<Sample, 'kind' | 'fields' | 'needs' | 'providers' | 'setUp' | 'verify'>;

export class Case {
  readonly project: Project;
  private setting!: Setting;
  private before: string[] = [];

  constructor(
    private readonly lab: RunningLab,
    private readonly platform: Platform,
    private readonly sample: Scene,
  ) {
    this.project = newProject(lab.env);
  }

  async open() {
    const { directory, env } = this.project;
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    this.setting = { directory, drivers: DRIVERS, store: await openStore({ directory, stack: 'default' }) };
    this.before = await this.inventory();
    await this.sample.setUp?.(this.project, this.lab);
    this.declare({});
    // After a failure, leave the lab clean for the next test.
    onTestFinished(async () => {
      await applyIn(this.setting, { destroy: true }).catch(() => undefined);
      vi.unstubAllEnvs();
    });
    return this;
  }

  inventory = () => this.platform.inventory(this.lab);

  /** Without fields, the subject is left out. */
  declare(fields: Fields | undefined) {
    const { kind, needs, providers } = this.sample;
    const subject = fields && { kind, ...this.sample.fields, ...fields };
    this.project.write({ providers: providers?.(this.lab), resources: { ...needs, subject } });
  }

  async apply(options: RunOptions = {}) {
    const { result, failures } = await applyIn(this.setting, options);
    expect(failures).toEqual([]);
    expect(result).toBe('succeeded');
  }

  plan = () => planIn(this.setting);

  async id() {
    const { objects } = await this.setting.store.read();
    return objects.find((object) => object.address === 'subject' && isCurrent(object))?.id ?? '';
  }

  async witness(look: Witness) {
    await look(this.lab, await this.id(), this.project);
  }

  async converge(verify = this.sample.verify, options: RunOptions = {}) {
    await this.apply(options);
    await this.witness(verify);
    const { changes, diagnostics } = await this.plan();
    expect(changes).toEqual([]);
    expect(diagnostics.filter(({ severity }) => severity === 'error')).toEqual([]);
  }

  async destroy() {
    await this.apply({ destroy: true });
    expect(await this.inventory()).toEqual(this.before);
    expect(await this.project.list()).toEqual([]);
  }

  /** `arrange` sets the scene for the operation. After each crash, one apply must give what a clean run gives. */
  async crashEverywhere(arrange: () => Promise<void>, verify: Witness, options: RunOptions = {}) {
    let commits = 0;
    const count: CommitSeam = (commit, write) => {
      if (commit.journal) commits++;
      return write();
    };
    await arrange();
    await this.apply({ ...options, parallelism: 1, onCommit: count });
    const clean = await this.inventory();
    const all = Array.from({ length: commits }, (_, at) => ({ at, durable: at % 2 === 0 }));
    const points = process.env.VMCTL_ALL_CRASH_POINTS
      ? all
      : new Random(commits).sample(all, this.platform.crashSample);
    for (const point of points) {
      await arrange();
      await expect(applyIn(this.setting, { ...options, parallelism: 1, onCommit: crashAt(point) })).rejects.toThrow(
        'simulated crash',
      );
      await this.converge(verify);
      expect(await this.inventory(), `after a crash at commit ${point.at}`).toEqual(clean);
    }
    return points.length;
  }
}

export function conformance(lab: RunningLab, platform: Platform, sample: Sample) {
  const open = () => new Case(lab, platform, sample).open();
  const subjectOf = async (run: Case) => (await run.plan()).changes.find(({ address }) => address === 'subject');

  describe(sample.title ?? sample.kind, () => {
    test('is created, settles, is replaced after a taint, and leaves nothing', async () => {
      const run = await open();
      await run.converge();
      const made = await run.inventory();
      await run.project.ok('taint', 'subject');
      expect(await subjectOf(run)).toMatchObject({ action: 'replace' });
      await run.converge();
      expect(await run.inventory()).toEqual(made);
      await run.destroy();
    });

    for (const { title, fields, action, impact, verify } of sample.edits) {
      test(`${title}: ${action}, ${impact}`, async () => {
        const run = await open();
        await run.apply();
        const id = await run.id();
        run.declare(fields);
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
      const from = (before: Fields | undefined, after: Fields | undefined) => async () => {
        // Not every edit can be undone in place.
        for (const fields of before ? [undefined, before] : [undefined]) {
          run.declare(fields);
          await run.apply();
        }
        run.declare(after);
      };
      expect(await run.crashEverywhere(from(undefined, {}), sample.verify)).toBeGreaterThan(0);
      const updates = sample.edits.filter(({ action }) => action === 'update');
      for (const edit of process.env.VMCTL_ALL_CRASH_POINTS ? updates : updates.slice(0, 1)) {
        await run.crashEverywhere(from({}, edit.fields), edit.verify);
      }
      await run.crashEverywhere(from({}, {}), sample.verify, { replace: ['subject'] });
      await run.crashEverywhere(from({}, undefined), async () => {});
      await run.destroy();
    });
  });
}
