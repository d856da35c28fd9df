import { readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { RunningLab } from '../fixtures/labs/labs.ts';
import { type Environment, run } from '../fixtures/process.ts';
import type { Project } from '../fixtures/project.ts';

/** One side of a comparison: a whole process. */
export interface Contender {
  readonly command: readonly string[];
  readonly env?: Environment;
  readonly cwd?: string;
  /** Untimed, around each run. */
  before?(): Promise<unknown>;
  after?(): Promise<unknown>;
}

export interface Comparison {
  readonly work: string;
  readonly vmctl: Contender;
  readonly referenceName: string;
  /** Undefined when the peer is not installed. */
  readonly reference: Contender | undefined;
  /** The highest acceptable ratio of vmctl's time to the reference's. */
  readonly target?: number;
  readonly targetMiB?: number;
  readonly rounds: number;
}

/** What a group of benchmarks is given. All is cleaned up after it. */
export interface Bench {
  lab(name: string): Promise<RunningLab>;
  project(env?: Environment): Project;
  compare(comparison: Comparison): Promise<void>;
}

export interface Sample {
  readonly seconds: number;
  readonly peakMiB: number;
}

export const BARE_NODE: Contender = { command: [process.execPath, '-e', '0'] };

export function vmctl(project: Project, ...args: string[]): Contender {
  return { command: [...project.command, ...args], env: project.env, cwd: project.directory };
}

export function applyThenDestroy(project: Project, ...args: string[]): Contender {
  return { ...vmctl(project, 'apply', '--auto-approve', ...args), after: () => project.destroy() };
}

/** Fails unless the plan is empty. */
export function emptyPlan(project: Project, ...args: string[]): Contender {
  return vmctl(project, 'plan', '--detailed-exitcode', ...args);
}

export async function measure({ command, env, cwd, before, after }: Contender): Promise<Sample> {
  const report = join(tmpdir(), `vmctl-bench-${process.pid}`);
  await before?.();
  const startedAt = performance.now();
  await run('/usr/bin/time', ['-f', '%M', '-o', report, ...command], env, cwd);
  const seconds = (performance.now() - startedAt) / 1000;
  const peakMiB = Number(readFileSync(report, 'utf8')) / 1024;
  rmSync(report);
  await after?.();
  return { seconds, peakMiB };
}

export function summarise(samples: readonly Sample[]): Sample {
  const times = samples.map(({ seconds }) => seconds).sort((a, b) => a - b);
  const middle = (times.length - 1) / 2;
  const seconds = ((times[Math.floor(middle)] ?? 0) + (times[Math.ceil(middle)] ?? 0)) / 2;
  return { seconds, peakMiB: Math.max(...samples.map(({ peakMiB }) => peakMiB)) };
}
