/** Marks share a comment or description with whatever people wrote there. */

import * as z from 'zod';
import type { Tracked, UpdateContext } from '../../../../sdk/index.ts';
import { formatMark, MARK_WORD, type Mark, parseMark, textLike } from '../../../../sdk/index.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';

const MARK = new RegExp(String.raw`\s?${MARK_WORD}(?: of:(\S+))?`);

export type MarkField = 'comment' | 'description';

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

export function withoutMark(text: string | undefined): string | null {
  return text?.replace(MARK, '') || null;
}

/** Copies inherit the text, so where the object's id is known beforehand, the mark names it. */
export function withMark(text: string | null | undefined, mark: Mark, id?: string): string {
  return [withoutMark(text ?? ''), formatMark(mark), id && `of:${id}`].filter(Boolean).join(' ');
}

export function markOn(entity: Entity, field: MarkField): Mark | undefined {
  const text = entity.text(field) ?? '';
  const named = MARK.exec(text)?.[1];
  const unnamed = entity.xml.name === 'vm' || entity.xml.name === 'disk' ? undefined : entity.id;
  return (named ?? unnamed) === entity.id ? parseMark(text) : undefined;
}

/** For kinds whose id the engine chooses. Their names are unique, so a lost reply cannot make twins. */
export function ours(all: readonly Entity[], { id, mark }: Pick<Tracked<unknown>, 'id' | 'mark'>, field: MarkField) {
  return all.find((entity) => (id ? entity.id === id : markOn(entity, field)?.token === mark.token));
}

/** A description that the manifest never set is not ours to clear. */
export function descriptionAfter(context: UpdateContext<OvirtClient, { description?: string }>): string {
  return (context.changed('description') ? context.spec.description : context.seen.values.description) ?? '';
}
