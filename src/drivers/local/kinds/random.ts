import { randomBytes, randomInt, randomUUID } from 'node:crypto';
import * as z from 'zod';
import { defineKind, known } from '../../../sdk/index.ts';
import type { LocalClient } from '../api/client.ts';
import { type GeneratedNotes, generated, triggers } from './shared/generated.ts';

const bound = z
  .int()
  .min(-(2 ** 46))
  .max(2 ** 46);

const schema = z.strictObject({
  bytes: z.int().min(1).max(1024).default(8).describe('How many bytes `hex` and `base64` stand for.'),
  min: bound.default(0).describe('The least that `value` can be.'),
  max: bound.default(2 ** 31 - 1).describe('The most that `value` can be.'),
  triggers,
});

type Spec = z.output<typeof schema>;

export const random = defineKind<LocalClient, Spec, GeneratedNotes>({
  meta: {
    name: 'local.random',
    description: 'Random values that stay the same from one apply to the next. They are no secrets.',
    schema,
    attributes: {
      hex: 'The bytes, in hex.',
      base64: 'The same bytes, in base64.',
      value: 'A whole number from `min` to `max`.',
      uuid: 'A UUID.',
      mac: 'A MAC address that starts with 52:54:00.',
    },
    rules: { bytes: 'replace', min: 'replace', max: 'replace', triggers: 'replace' },
    removal: 'none',
    lateMs: 0,
  },

  plan: {
    expand(spec, { refuse }) {
      if ((known(spec.min) ?? Number.NEGATIVE_INFINITY) > (known(spec.max) ?? Number.POSITIVE_INFINITY))
        refuse({ path: ['min'], message: 'min is above max', remedy: 'Lower min, or raise max.' });
      return spec;
    },
  },

  ...generated<Spec>(({ bytes, min, max }) => {
    const drawn = randomBytes(bytes);
    return {
      hex: drawn.toString('hex'),
      base64: drawn.toString('base64'),
      value: randomInt(min, max + 1),
      uuid: randomUUID(),
      mac: `52:54:00${randomBytes(3).toString('hex').replace(/../g, ':$&')}`,
    };
  }),
});
