/**
 * Characters that can control a terminal, reorder a line, or hide text: controls other than tab and line feed,
 * bidirectional controls, and invisible ones. Joiners and variation selectors stay, since scripts and emoji need them.
 */
const UNPRINTABLE =
  /(?![\t\n])[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}\u200b\u2060-\u206f\ufeff\ufff9-\ufffb\ufffe\uffff\u{e0000}-\u{e007f}]/gu;

export function isPrintable(text: string): boolean {
  return text.search(UNPRINTABLE) < 0;
}

function escapeSequence(character: string): string {
  return character.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** Writes unprintable characters as `\u202e`. That keeps the meaning of JSON, and of double-quoted YAML. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, escapeSequence);
}

/** Also escapes tabs and line feeds, so that a name cannot pass for another line or column. */
export function printableLine(text: string): string {
  return printable(text).replace(/[\t\n]/g, escapeSequence);
}
