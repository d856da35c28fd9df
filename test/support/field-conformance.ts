/** The part of the conformance suite that takes each field through a life, without the crashes. */
import { describe, expect, test } from 'vitest';
import * as z from 'zod';
import type { RunningLab } from '../../fixtures/labs/labs.ts';
import { Case, type Fields, type Platform, type Scene, type Witness } from './conformance.ts';

export interface FieldCase extends Pick<Scene, 'fields' | 'needs' | 'setUp' | 'verify'> {
  readonly title: string;
  /** Asserts on the subject while it runs. */
  readonly verifyRunning?: Witness;
  /** Asserts that the fields are gone. With it, they are also dropped from the subject, and set again by an edit. */
  readonly verifyDropped?: Witness;
  /** What the lab lacks. The subject is then only defined. */
  readonly lacks?: string;
}

export interface FieldSample extends Pick<Scene, 'kind' | 'fields' | 'needs'> {
  /** Stops the subject with the platform's own client. */
  readonly stop: Witness;
  readonly start: Witness;
  readonly cases: readonly FieldCase[];
  /** The fields that keep it off, and that run it. */
  readonly power?: { readonly off: Fields; readonly on: Fields };
}

async function live(lab: RunningLab, platform: Platform, sample: FieldSample, one: FieldCase) {
  const { off = {}, on = {} } = sample.power ?? {};
  const run = await new Case(lab, platform, {
    ...sample,
    ...one,
    fields: sample.fields,
    needs: { ...sample.needs, ...one.needs },
  }).open();
  const converge = async (fields: Fields, verify: Witness) => {
    run.declare(fields);
    await run.converge(verify);
    expect(await run.strictDrift()).toEqual([]);
  };
  await converge({ ...one.fields, ...off }, one.verify);
  const id = await run.id();
  if (!one.lacks) {
    await converge({ ...one.fields, ...on }, one.verify);
    if (one.verifyRunning) await run.witness(one.verifyRunning);
    await run.witness(sample.stop);
    await run.witness(sample.start);
    expect((await run.plan()).changes).toEqual([]);
  }
  if (one.verifyDropped) {
    if (!one.lacks) await run.witness(sample.stop);
    await converge(off, one.verifyDropped);
    await converge({ ...one.fields, ...off }, one.verify);
  }
  expect(await run.id()).toBe(id);
  await run.destroy();
}

export function fieldConformance(lab: RunningLab, platform: Platform, sample: FieldSample) {
  describe(sample.kind, () => {
    for (const one of sample.cases) {
      const life = one.lacks ? `create (the lab has no ${one.lacks})` : 'create, start and reboot';
      test(`${one.title}: the plan is empty after ${life}`, () => live(lab, platform, sample, one));
    }
  });
}

type Shape = { properties?: Record<string, Shape>; items?: Shape; anyOf?: Shape[] };

function pathsOf({ properties = {}, items, anyOf = [] }: Shape): string[] {
  const own = Object.entries(properties).flatMap(([key, shape]) => [
    key,
    ...pathsOf(shape).map((at) => `${key}.${at}`),
  ]);
  return [...own, ...[items ?? [], anyOf].flat().flatMap(pathsOf)];
}

function pathsIn(value: unknown): string[] {
  if (Array.isArray(value)) return value.flatMap(pathsIn);
  if (typeof value !== 'object' || value === null) return [];
  return Object.entries(value).flatMap(([key, item]) => [key, ...pathsIn(item).map((at) => `${key}.${at}`)]);
}

/** Paths such as `disks.bus`. */
export function fieldsWithoutCase(schema: z.ZodType, sample: FieldSample | undefined): string[] {
  const set = pathsIn(sample && [sample.fields, sample.power?.on, sample.cases.map(({ fields }) => fields)]);
  const all = pathsOf(z.toJSONSchema(schema, { io: 'input', unrepresentable: 'any' }) as Shape);
  return [...new Set(all)].filter((path) => !set.includes(path));
}
