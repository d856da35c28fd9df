/** A mark that lives at the end of a description, after the user's own text. */

import type { ObjectContext } from '../../../../sdk/index.ts';
import { formatMark, MARK_WORD, type Mark } from '../../../../sdk/index.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { type Collection, existing, type Item, put } from '../../api/collection.ts';

const LONGEST_DESCRIPTION = 255;
const MARK = new RegExp(String.raw`\s*${MARK_WORD}`);

export interface Described extends Item {
  readonly description: string;
}

/** Where there is no room, the mark loses its address. The long text of an imported object keeps the mark out. */
export function marked(text: string | undefined, mark: Mark): string {
  const choices = [mark, { ...mark, address: '' }].map((choice) => `${text ?? ''} ${formatMark(choice)}`.trim());
  return choices.find(({ length }) => length <= LONGEST_DESCRIPTION) ?? text ?? '';
}

export function unmarked(text: string): string {
  return text.replace(MARK, '').trim();
}

export function markRewriter(collection: Collection<Described>) {
  return (context: ObjectContext<OpenStackClient, unknown>) =>
    context.step('mark', async () => {
      const text = unmarked((await existing(context, collection, context.id)).description);
      await put(context, collection, context.id, { description: marked(text, context.object.mark) });
    });
}
