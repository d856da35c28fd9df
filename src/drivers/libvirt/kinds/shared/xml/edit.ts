/** Small edits to an XML definition, which leave the rest of it unchanged. */
import type { Path } from '../../../../../util/json.ts';
import { type Element, element, find, findAll } from '../../../../../util/xml.ts';

/** Whether the plan changes the field at this path, or one above or below it. Other fields are not rewritten. */
export type Touched = (...path: Path) => boolean;

export const EVERYTHING: Touched = () => true;

export function touchedBy(changes: readonly { readonly path: Path }[]): Touched {
  return (...asked) => changes.some(({ path }) => path.every((key, at) => at >= asked.length || key === asked[at]));
}

/** Returns the element at a slash-separated path, and adds it if it is missing. */
export function findOrAdd(parent: Element, path: string): Element {
  return path.split('/').reduce((holder, name) => {
    const child = find(holder, name) ?? element(name);
    if (!holder.children.includes(child)) holder.children.push(child);
    return child;
  }, parent);
}

/** Sets attributes. An undefined value removes one. */
export function assign(target: Element, attributes: Readonly<Record<string, string | number | undefined>>): void {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined) delete target.attributes[name];
    else target.attributes[name] = String(value);
  }
}

export function drop(parent: Element | undefined, unwanted: (child: Element) => boolean): void {
  if (parent) parent.children = parent.children.filter((child) => !unwanted(child));
}

/** Replaces the children called `name` that match `among` with `wanted`, at the position of the first. */
export function put(
  parent: Element,
  name: string,
  wanted: Element | readonly Element[] | false | undefined,
  among: (child: Element) => boolean = () => true,
): void {
  const isOld = (child: Element) => child.name === name && among(child);
  const at = parent.children.findIndex(isOld);
  drop(parent, isOld);
  parent.children.splice(at < 0 ? parent.children.length : at, 0, ...(wanted ? [wanted].flat() : []));
}

export function putText(parent: Element, name: string, text: string | undefined): void {
  put(parent, name, text !== undefined && element(name, {}, text));
}

/** Adds `wanted`, unless a child with its tag matches `among`. That child keeps its settings and its address. */
export function addIfMissing(parent: Element, wanted: Element, among: (child: Element) => boolean = () => true): void {
  if (!findAll(parent, wanted.name).some(among)) parent.children.push(wanted);
}
