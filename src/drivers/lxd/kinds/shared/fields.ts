/** Fields that many kinds have. */
import * as z from 'zod';
import { reference, textLike } from '../../../../sdk/index.ts';

export const objectName = textLike(
  /^(?!\.\.?$)[^/\s\p{Cc}]+$/u,
  'A name cannot be empty, or hold a slash, a space or a control character.',
);

export const projectField = reference('lxd.project').optional().describe("Its project. Defaults to the provider's.");
export const targetField = z.string().optional().describe('In a cluster, the member to put it on.');
export const descriptionField = z.string().optional().describe('Free text.');
