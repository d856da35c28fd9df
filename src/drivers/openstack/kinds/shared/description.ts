/** Neutron objects and flavors keep their mark at the end of the description, after the user's own text. */

import { formatMark, MARK_WORD, type Mark } from '../../../../sdk/index.ts';
import { type Collection, fetchExisting, type Item, put } from '../../api/collection.ts';
import type { OnObject } from './contexts.ts';

const LONGEST_DESCRIPTION = 255;
export const MARK = new RegExp(` ?${MARK_WORD}`);

export interface Described extends Item {
  readonly description: string;
}

/**
 * Appends the mark. If it does not fit, its address is left out. If it still does not fit, as may happen to an imported
 * object, the text is kept without a mark.
 */
export function withMark(text: string | undefined, mark: Mark): string {
  const choices = [mark, { ...mark, address: '' }].map((choice) =>
    [text, formatMark(choice)].filter(Boolean).join(' '),
  );
  return choices.find(({ length }) => length <= LONGEST_DESCRIPTION) ?? text ?? '';
}

export function descriptionText(text: string): string {
  return text.replace(MARK, '').trim();
}

export function markRewriter(collection: Collection<Described>) {
  return (context: OnObject<unknown>) =>
    context.step('mark', async () => {
      const text = (await fetchExisting(context, collection, context.id)).description.replace(MARK, '');
      await put(context, collection, context.id, { description: withMark(text, context.object.mark) });
    });
}
