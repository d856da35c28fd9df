/** The fields that Neutron's kinds share. */

import * as z from 'zod';
import { cidr, ipAddress } from '../../../../sdk/index.ts';
import { MARK } from '../shared/description.ts';

/** The mark is appended to it, because it is the only free text that a create call accepts. */
export const description = z
  .string()
  .trim()
  .max(170)
  .refine((text) => !MARK.test(text), {
    message: 'cannot hold an ownership mark',
    params: { remedy: 'Remove the word that starts with "vmctl:1:".' },
  })
  .optional()
  .describe('Free text of up to 170 characters. The ownership mark follows it.');
export const enabled = z.boolean().default(true).describe('Its administrative state. Disabled, it passes no traffic.');

export const routes = z.array(
  z.strictObject({
    destination: cidr.describe('The subnet to reach.'),
    nexthop: ipAddress.describe('The address to reach it through.'),
  }),
);
