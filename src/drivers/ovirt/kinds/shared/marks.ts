/** Marks share a comment or description with whatever people wrote there. */

import type { Tracked, UpdateContext } from '../../../../sdk/index.ts';
import { formatMark, MARK_WORD, type Mark, parseMark } from '../../../../sdk/index.ts';
import { TRASH_LABEL } from '../../../../toolkit/trash.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';

/** Follows the mark of a disk until its image has been uploaded. Writing the mark again removes it. */
export const AWAITS_UPLOAD = ' awaits-upload';

export const MARK = new RegExp(String.raw`\s?${MARK_WORD}(?: of:(\S+))?(?:${AWAITS_UPLOAD})?`);

export type MarkField = 'comment' | 'description';

const LABEL = new RegExp(`${TRASH_LABEL} ?`);

/** Also removes the label of a kept object, so that writing a mark takes an object out of the trash. */
export function withoutMark(text: string | undefined): string | null {
  return text?.replace(LABEL, '').replace(MARK, '') || null;
}

/** Copies inherit the text. So if the object's id is known, the mark includes it, and does not count on a copy. */
export function withMark(text: string | null | undefined, mark: Mark, id?: string): string {
  return [withoutMark(text ?? ''), formatMark(mark), id && `of:${id}`].filter(Boolean).join(' ');
}

export function markOn(entity: Entity, field: MarkField): Mark | undefined {
  const text = entity.text(field) ?? '';
  const named = MARK.exec(text)?.[1];
  const unnamed = entity.xml.name === 'vm' || entity.xml.name === 'disk' ? undefined : entity.id;
  return (named ?? unnamed) === entity.id ? parseMark(text) : undefined;
}

/**
 * Finds our object, for kinds whose id the engine chooses. Names are unique, so a lost reply cannot cause duplicates.
 */
export function oursAmong(
  all: readonly Entity[],
  { id, mark }: Pick<Tracked<unknown>, 'id' | 'mark'>,
  field: MarkField,
) {
  return all.find((entity) => (id ? entity.id === id : markOn(entity, field)?.token === mark.token));
}

/** Returns the description to write in an update. One that the manifest never set is kept. */
export function descriptionAfter(context: UpdateContext<OvirtClient, { description?: string }>): string {
  return (context.changed('description') ? context.spec.description : context.seen.values.description) ?? '';
}
