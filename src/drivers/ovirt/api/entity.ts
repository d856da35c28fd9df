import * as z from 'zod';
import { parseReply } from '../../../transport/reply.ts';
import { type Element, element, findAll, textAt } from '../../../util/xml.ts';

export const NIL = '00000000-0000-0000-0000-000000000000';

/** Ids are put into URL paths unescaped, so their characters are checked. */
const identified = z.object({ id: z.string().regex(/^[\w.-]+$/) });

/** An object in a response of the engine. Unset and empty fields both read as undefined. */
export class Entity {
  readonly id: string;
  readonly name: string;

  constructor(readonly xml: Element) {
    this.id = parseReply(identified, xml.attributes, `oVirt, for a ${xml.name},`).id;
    this.name = this.text('name') ?? this.text('alias') ?? '';
  }

  text(path: string): string | undefined {
    return textAt(this.xml, path) || undefined;
  }

  number(path: string): number | undefined {
    const value = Number(this.text(path));
    return Number.isFinite(value) ? value : undefined;
  }

  flag(path: string): boolean {
    return this.text(path) === 'true';
  }

  /** The ids of the objects linked at `path`. */
  links(path: string): string[] {
    return findAll(this.xml, path).flatMap(({ attributes }) => attributes.id || []);
  }

  link(path: string): string | undefined {
    return this.links(path)[0];
  }

  get status(): string | undefined {
    return this.text('status');
  }
}

export function entitiesIn(list: Element): Entity[] {
  return list.children.filter(({ attributes }) => attributes.id).map((xml) => new Entity(xml));
}

type Scalar = string | number | boolean;

/** In a request, `id` is an attribute, a list repeats its element, and undefined is left out. */
export interface Fields {
  readonly [name: string]: Scalar | Fields | readonly (Scalar | Fields)[] | undefined;
}

export function toElement(name: string, content: Scalar | Fields): Element {
  if (typeof content !== 'object') return element(name, {}, String(content));
  const { id, ...rest } = content;
  const children = Object.entries(rest).map(([key, value]) => [value ?? []].flat().map((one) => toElement(key, one)));
  return element(name, { id: id as Scalar | undefined }, children);
}
