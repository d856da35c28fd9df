import { expect, test } from 'vitest';
import * as z from 'zod';
import { defineDriver, defineKind } from '../../src/sdk/index.ts';

const nothing = async () => {};

function kind({ meta = {}, rules = {}, write = {}, ...capabilities } = {}) {
  return defineKind({
    meta: {
      name: 'cloud.bucket',
      schema: z.strictObject({ name: z.string(), quota: z.int() }),
      attributes: { url: 'Its URL.' },
      rules: { name: 'replace', quota: 'none', ...rules },
      ...meta,
    },
    read: { observe: nothing },
    write: { create: nothing, delete: nothing, ...write },
    ...capabilities,
  });
}

test('a kind that changes nothing in place needs no update, and one that does is sound with it', () => {
  expect(kind().meta.name).toBe('cloud.bucket');
  const rules = { quota: { effect: 'live', affects: ['url'] }, digest: { effect: 'replace', from: ['name'] } };
  expect(kind({ rules, write: { update: nothing, detach: nothing } }).meta.rules).toMatchObject(rules);
});

test.each([
  [{ meta: { rules: { name: 'replace' } } }, 'the field quota has no rule'],
  [{ rules: { quota: 'live' } }, 'quota changes in place, but there is no write.update'],
  [{ rules: { quota: { effect: 'restart' } } }, 'quota changes in place'],
  [{ rules: { quota: { effect: 'none', affects: ['size'] } } }, 'quota affects size, which is not an attribute'],
  [{ rules: { digest: { effect: 'replace', from: ['source'] } } }, 'digest is derived from source'],
  [{ meta: { secretAttributes: ['key'] } }, 'the secret key is not an attribute'],
  [{ meta: { parent: 'region' } }, 'its parent region is not a field'],
  [{ meta: { name: 'bucket' } }, 'not of the form driver.type'],
  [{ write: { detach: nothing } }, 'write.detach, but no write.update'],
  [{ adoption: {} }, 'adoption, but no read.search'],
])('%j is rejected: %s', (changes, message) => {
  expect(() => kind(changes)).toThrow(message);
});

test("a driver cannot list another driver's kind", () => {
  expect(defineDriver({ name: 'cloud', kinds: [kind()] }).kinds).toHaveLength(1);
  expect(() => defineDriver({ name: 'other', kinds: [kind()] })).toThrow('lists the kind cloud.bucket');
});
