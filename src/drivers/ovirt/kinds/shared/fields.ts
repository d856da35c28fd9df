/** Fields that all kinds have. */
import * as z from 'zod';
import { type Rule, textLike } from '../../../../sdk/index.ts';
import { MARK } from './marks.ts';

export const objectName = (longest: number) =>
  textLike(
    new RegExp(`^[\\p{L}\\d._-]{1,${longest}}$`, 'u'),
    `Use up to ${longest} letters, digits, dots, dashes and underscores.`,
  );

export const descriptionField = z
  .string()
  .refine((text) => /^[\t\n\r -~\p{L}]{1,200}$/u.test(text) && !MARK.test(text), {
    message: 'is not a description that oVirt takes',
    params: { remedy: 'Use from 1 to 200 letters and printable ASCII characters.' },
  })
  .optional()
  .describe('Text that the engine shows with it.');

const withLineFeeds = (text: unknown) => String(text).replace(/\r\n?/g, '\n');

/** An XML parser turns every line ending that was not escaped into a line feed. */
export const descriptionRule: Rule = {
  effect: 'none',
  same: (wanted, seen) => withLineFeeds(wanted) === withLineFeeds(seen),
};
