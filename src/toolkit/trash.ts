/** How a kept object shows on its host, alike on every platform. */
import { isReference, type Mark, type Need, shortToken } from '../sdk/index.ts';

const PREFIX = 'vmctl-trash-';

/** Letters, digits and hyphens only. The token makes it unique, and the old name is cut to fit. */
export function trashName(name: string, { token }: Pick<Mark, 'token'>, longest = 63): string {
  const suffix = `-${shortToken(token)}`;
  return PREFIX + name.replace(/[^A-Za-z0-9]+/g, '-').slice(0, longest - PREFIX.length - suffix.length) + suffix;
}

export function isTrashName(name: string): boolean {
  return name.startsWith(PREFIX);
}

/** One line of ASCII that tells a person what the object is, and `state recover` what it was. */
export function trashLabel(name: string, until: number): string {
  return `Kept by vmctl until ${new Date(until).toISOString()}, was ${encodeURIComponent(name)}`;
}

/** A pattern for any label, to remove it from a description that also holds a person's text. */
export const TRASH_LABEL = String.raw`Kept by vmctl until (\S+), was (\S*)`;

/** Finds a label anywhere in `text`. */
export function parseTrashLabel(text: string | null | undefined): { name: string; until: number } | undefined {
  const [, date = '', name = ''] = new RegExp(TRASH_LABEL).exec(text ?? '') ?? [];
  const until = Date.parse(date);
  try {
    return Number.isNaN(until) ? undefined : { name: decodeURIComponent(name), until };
  } catch {
    return undefined;
  }
}

/** The needs for those of these values that are references. */
export function needsOf(kind: string, ...references: unknown[]): Need[] {
  return references.filter(isReference).map(({ $to }) => ({ kind, id: $to }));
}
