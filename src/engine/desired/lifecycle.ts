import * as z from 'zod';
import { duration } from '../../model/field-types.ts';

export const lifecycleSchema = z.strictObject({
  protect: z.boolean().default(false).describe('Refuse any plan that deletes or replaces it.'),
  retain: z.boolean().default(false).describe('Forget it instead of deleting it.'),
  keep_data: z
    .boolean()
    .default(false)
    .describe('Rename, reseed or move it in place of replacing it, and refuse an edit that would lose its data.'),
  ignore_changes: z.array(z.string()).default([]).describe('Fields that are set at creation and then left alone.'),
  replace_on: z.array(z.unknown()).optional().describe('Resources or values whose change replaces it.'),
  create_before_destroy: z.boolean().default(false).describe('Make a replacement before deleting the old one.'),
  rolling: z
    .int()
    .min(1)
    .optional()
    .describe('Restart or replace this many instances at a time, each batch ready before the next is touched.'),
  on_unready: z
    .enum(['retry', 'replace', 'undo'])
    .default('retry')
    .describe('What follows a failed wait_for or provision. `undo` puts its instances back at once.'),
});

export const timeoutsSchema = z.strictObject({
  create: duration.optional().describe('For all the steps of a create. If set, it also limits fetching its image.'),
  update: duration.optional().describe('For all the steps of an update.'),
  delete: duration.optional().describe('For all the steps of a delete.'),
  ready: duration.optional().describe('For wait_for and provision.'),
});

export type Lifecycle = z.output<typeof lifecycleSchema>;

export const DEFAULT_LIFECYCLE = lifecycleSchema.parse({});

const MINUTE_MS = 60_000;

export const DEFAULT_TIMEOUTS_MS = {
  create: 60 * MINUTE_MS,
  update: 30 * MINUTE_MS,
  delete: 15 * MINUTE_MS,
  ready: 5 * MINUTE_MS,
} as const;

/** Long enough for a large image on a slow line. A download that stalls or trickles ends much sooner by itself. */
export const DEFAULT_FETCH_MS = 24 * 60 * MINUTE_MS;

/** For how long a create call that got no answer may still complete, unless the kind sets `lateMs`. */
export const DEFAULT_LATE_MS = 60 * MINUTE_MS;
