/** Fields that many kinds have. */
import * as z from 'zod';
import { reference, textLike } from '../../../../sdk/index.ts';

export const objectName = textLike(
  /^(?!\.\.?$)[^/\s\p{Cc}]+$/u,
  'A name cannot be empty, or hold a slash, a space or a control character.',
);

/** For profiles and volumes. */
export const spacedName = textLike(
  /^(?!\.\.?$)(?! )[^/\p{Cc}]+(?<! )$/u,
  'A name cannot be empty, start or end with a space, or hold a slash or a control character.',
);

export const projectField = reference('lxd.project').optional().describe("Its project. Defaults to the provider's.");
export const targetField = z.string().optional().describe('In a cluster, the member to put it on.');
export const descriptionField = textLike(/^[^\0]*$/, 'LXD would cut the text off at its NUL character. Remove that.')
  .optional()
  .describe('Free text.');
