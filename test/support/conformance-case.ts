/** One project with one subject, applied in process against a lab. */
import { expect, onTestFinished, vi } from 'vitest';
import { actionContext } from '../../fixtures/action-context.ts';
import {
  applyIn,
  type CommitSeam,
  type CrashPoint,
  crashAt,
  emptyTrashIn,
  planIn,
  type RunOptions,
  type Setting,
} from '../../fixtures/in-process.ts';
import type { RunningLab } from '../../fixtures/labs/labs.ts';
import type { Project } from '../../fixtures/project.ts';
import { Random } from '../../fixtures/random.ts';
import { DRIVERS } from '../../src/drivers/index.ts';
import { checkDrift, importResource } from '../../src/engine/index.ts';
import { openStore } from '../../src/state/open.ts';
import { isCurrent, type JournalEntry } from '../../src/state/records.ts';
import type { Fields, Platform, Scene, Witness } from './conformance-sample.ts';
import { newProject } from './lab.ts';

const { VMCTL_ALL_CRASH_POINTS, VMCTL_CRASH_SAMPLE } = process.env;

/** Every change is interrupted, at all of its crash points or at `VMCTL_CRASH_SAMPLE` of them. */
export const EVERY_CHANGE = Boolean(VMCTL_ALL_CRASH_POINTS || VMCTL_CRASH_SAMPLE);

export function chooseCrashPoints(all: CrashPoint[], usualCount: number, seed = 0) {
  if (VMCTL_ALL_CRASH_POINTS && !VMCTL_CRASH_SAMPLE) return all;
  return new Random(all.length + seed).sample(all, Number(VMCTL_CRASH_SAMPLE || usualCount));
}

/** An apply, an undo, or the emptying of the trash. */
export type Command = typeof applyIn;

export class Case {
  readonly project: Project;
  setting!: Setting;
  /** The inventory before the test. */
  before: string[] = [];
  /** The manifest's `undo`, from the next `declare` on. */
  undo?: { keep: string };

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
      if (this.undo) await emptyTrashIn(this.setting).catch(() => undefined);
      vi.unstubAllEnvs();
    });
    return this;
  }

  inventory = () => this.platform.inventory(this.lab);

  /** Without fields, the subject is left out. */
  declare(fields: Fields | undefined, editedNeeds: Record<string, Fields> = {}) {
    const { kind, providers } = this.sample;
    const needs = { ...this.sample.needs };
    for (const [name, edited] of Object.entries(editedNeeds)) needs[name] = { ...needs[name], ...edited };
    const subject = fields && { kind, ...this.sample.fields, ...fields };
    this.project.write({ undo: this.undo, providers: providers?.(this.lab), resources: { ...needs, subject } });
  }

  async apply(options: RunOptions = {}, command: Command = applyIn) {
    const { result, failures } = await command(this.setting, options);
    expect(failures).toEqual([]);
    expect(result).toBe('succeeded');
  }

  plan = () => planIn(this.setting);

  async record() {
    const { objects } = await this.setting.store.read();
    return objects.find((object) => object.address === 'subject' && isCurrent(object));
  }

  id = async () => (await this.record())?.id ?? '';

  async witness(look: Witness, id?: string) {
    await look(this.lab, id ?? (await this.id()), this.project);
  }

  /** What `plan --drift --strict` reports. */
  async strictDrift() {
    const { changes, diagnostics } = await checkDrift(actionContext(this.project.directory), { strict: true });
    return [...changes, ...diagnostics];
  }

  /** Imports each object into another stack of the same manifest. Returns a function that destroys that stack. */
  async importIntoSecondState() {
    const { directory } = this.project;
    const { objects } = await this.setting.store.read();
    for (const name of [...Object.keys(this.sample.needs ?? {}), 'subject']) {
      const id = objects.find((object) => object.address === name && isCurrent(object))?.id;
      if (id) await importResource(actionContext(directory, 'second'), name, id);
    }
    const second = { ...this.setting, store: await openStore({ directory, stack: 'second' }) };
    const destroy = () => applyIn(second, { destroy: true });
    onTestFinished(async () => void (await destroy().catch(() => undefined)));
    return async () => expect((await destroy()).failures).toEqual([]);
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

  /** Applies without a crash, and returns the points before and after each call that it made. */
  async findCrashPoints(options: RunOptions = {}, command?: Command): Promise<CrashPoint[]> {
    let commits = 0;
    const count: CommitSeam = (commit, write) => {
      if (commit.journal) commits++;
      return write();
    };
    await this.apply({ ...options, parallelism: 1, onCommit: count }, command);
    return Array.from({ length: commits }, (_, at) => ({ at, durable: at % 2 === 0 }));
  }

  /** Returns the journal up to the crash. Its last entry is the one that was being committed. */
  async crash(point: CrashPoint, options: RunOptions = {}, command: Command = applyIn) {
    const journal: JournalEntry[] = [];
    const crash = crashAt(point);
    const onCommit: CommitSeam = (commit, write) => {
      if (commit.journal && journal.length <= point.at) journal.push(commit.journal);
      return crash(commit, write);
    };
    await expect(command(this.setting, { ...options, parallelism: 1, onCommit })).rejects.toThrow('simulated crash');
    return journal;
  }

  /** `arrange` sets the scene for the operation. After each crash, one apply must give what a clean run gives. */
  async crashEverywhere(arrange: () => Promise<void>, verify: Witness, options: RunOptions = {}) {
    await arrange();
    const points = chooseCrashPoints(await this.findCrashPoints(options), this.platform.crashSample);
    const clean = await this.inventory();
    for (const point of points) {
      await arrange();
      await this.crash(point, options);
      await this.converge(verify);
      expect(await this.inventory(), `after a crash at commit ${point.at}`).toEqual(clean);
    }
    return points.length;
  }
}
