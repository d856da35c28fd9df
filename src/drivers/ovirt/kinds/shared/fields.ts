/** Fields that all kinds have. */
import * as z from 'zod';
import { textLike } from '../../../../sdk/index.ts';
import { MARK } from './marks.ts';

export const objectName = (longest: number) =>
  textLike(
    new RegExp(`^[\\p{L}\\d._-]{1,${longest}}$`, 'u'),
    `Use up to ${longest} letters, digits, dots, dashes and underscores.`,
  );

export const descriptionField = z
  .string()
  .refine((text) => /^[\p{ASCII}\p{L}]{1,200}$/u.test(text) && !MARK.test(text), {
    message: 'is not a description that oVirt takes',
    params: { remedy: 'Use from 1 to 200 letters and ASCII characters.' },
  })
  .optional()
  .describe('Text that the engine shows with it.');
