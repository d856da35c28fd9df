/** Finds the parts of a definition that neither vmctl nor libvirt has written. */
import { own } from '../../../../../util/json.ts';
import type { Element } from '../../../../../util/xml.ts';
import type { Edit } from './patch.ts';
import { headOf, select } from './selector.ts';

/**
 * What an element may hold, by the tag of each child. A child that is not listed is reported, and `true` accepts one with
 * all that is in it. An attribute is reported only if it is listed, as `@name`, with `false` or with another value, since
 * each version of libvirt fills in more of them.
 */
export interface Expected {
  readonly [key: string]: Rule | string;
}

/** A function also gets the position of the element among those with its tag. */
export type Rule = boolean | undefined | Expected | ((child: Element, at: number) => Rule);

/** Leads from a child of the root down to the element that is reported, or that has the reported attribute. */
export interface Finding {
  readonly trail: readonly Element[];
  readonly attribute?: string;
}

export const hasText =
  (text: string): Rule =>
  (element) =>
    element.text === text;

/** The elements that a patch passes through, each with the attributes that it sets and the children that it adds. */
function patchedParts(root: Element, patch: readonly Edit[]): Map<Element, string[]> {
  const parts = new Map<Element, string[]>();
  for (const { path, attributes = {}, add = '' } of patch.filter(({ remove }) => !remove)) {
    const added = [...add.matchAll(/<([\w.:-]+)/g)].map(([, tag = '']) => tag);
    const keys = [...Object.keys(attributes).map((name) => `@${name}`), ...added];
    for (let depth = 1, head = ''; head !== path; depth++) {
      head = headOf(path, depth);
      for (const { found } of select(root, head))
        parts.set(found, [...(parts.get(found) ?? []), ...(head === path ? keys : [])]);
    }
  }
  return parts;
}

export function undescribed(root: Element, expected: Expected, patch: readonly Edit[]): Finding[] {
  const patched = patchedParts(root, patch);
  const walk = (parent: Element, rules: Expected, trail: readonly Element[]): Finding[] => {
    const ruleFor = (key: string) => patched.get(parent)?.includes(key) || own(rules, key);
    const attributes = Object.entries(parent.attributes).flatMap(([attribute, value]) =>
      [undefined, true, value].includes(ruleFor(`@${attribute}`) as string) ? [] : { trail, attribute },
    );
    const counts = new Map<string, number>();
    const children = parent.children.flatMap((child) => {
      const at = counts.get(child.name) ?? 0;
      counts.set(child.name, at + 1);
      let rule = ruleFor(child.name);
      while (typeof rule === 'function') rule = rule(child, at);
      if (typeof rule === 'object') return walk(child, rule, [...trail, child]);
      if (rule) return [];
      return patched.has(child) ? walk(child, {}, [...trail, child]) : { trail: [...trail, child] };
    });
    return [...attributes, ...children];
  };
  return walk(root, expected, []);
}

/** Names a setting by its path, and never by its value, which could be a password. */
export function describeSetting({ trail, attribute }: Finding): string {
  return `setting ${[...trail.map(({ name }) => name), ...(attribute ? [`@${attribute}`] : [])].join('/')}`;
}
