import type { Diagnostic } from '../../model/diagnostic.ts';
import type { Place } from '../../model/source-location.ts';

/** Matches `${a.b}`. A shell variable's name cannot contain a dot, so this never matches one. */
const DOTTED = /\$\{\s*(\w+)((?:\[\w+\])?\.(\w+)\b[\w.[\]]*)\s*\}/g;

function meant(head: string, tail: string, name: string, declared: ReadonlySet<string>): string | undefined {
  if (head === 'var' || head === 'vars') return `vars${tail}`;
  if ((head === 'local' || head === 'locals') && declared.has(`locals.${name}`)) return `locals${tail}`;
  if (head === 'count' && name === 'index') return 'index';
  const isOurs = (head === 'each' && (name === 'key' || name === 'value')) || declared.has(`resources.${head}`);
  return isOurs ? head + tail : undefined;
}

/** Finds Terraform's `${var.x}` in the plain text of the scalar at `place`. */
export function findForeignReference(
  text: string,
  place: Place,
  declared: ReadonlySet<string>,
): Diagnostic | undefined {
  if (!text.includes('${')) return undefined;
  for (const [written, head = '', tail = '', name = ''] of text.matchAll(DOTTED)) {
    const expression = meant(head, tail, name, declared);
    if (!expression) continue;
    const at = place.file.text.slice(place.offset, place.offset + place.length).indexOf(written);
    return {
      severity: 'error',
      message: `${written} is not an expression here, and would stay as it is`,
      place: at < 0 ? place : { file: place.file, offset: place.offset + at, length: written.length },
      remedy: `Did you mean \${{ ${expression} }}? For the text itself, write \${{ "${written}" }}.`,
    };
  }
  return undefined;
}
