import { showsCredential } from '../../model/credential-forms.ts';
import { mentionsSecret, redact, SENSITIVE, textsIn } from '../../model/redaction.ts';
import { isList, isMap, NOT_YET_KNOWN, Secret, Unknown, type Value } from '../../model/value.ts';
import type { Outputs } from '../../state/records.ts';
import { mapValues } from '../../util/json.ts';
import { printableLine } from '../../util/printable.ts';

export { SENSITIVE };

/** Keeps a name on its line. Masking comes first, since it would miss an escaped secret. */
export function oneLine(name: string): string {
  return printableLine(redact(name));
}

/** Returns a value on one line, in YAML's flow style. */
export function inline(value: Value): string {
  if (value instanceof Secret) return SENSITIVE;
  if (value instanceof Unknown) {
    const { origin } = value;
    if (!origin) return NOT_YET_KNOWN;
    return origin.attribute === 'id'
      ? `(new ${origin.address})`
      : `(${origin.address}.${origin.attribute}, known after apply)`;
  }
  if (isList(value)) return `[${value.map(inline).join(', ')}]`;
  if (isMap(value))
    return `{${Object.entries(value)
      .map(([key, item]) => `${oneLine(key)}: ${inline(item)}`)
      .join(', ')}}`;
  return typeof value === 'string' && !/^[\p{L}\d/][\p{L}\d_./:@+-]*$/u.test(value)
    ? JSON.stringify(value)
    : String(value);
}

/** For a list of outputs, which may go into a log. One that holds a secret is withheld whole, never altered. */
export function outputsForLog(outputs: Outputs): Outputs {
  return mapValues(outputs, ({ value, sensitive }) => ({
    value,
    sensitive: sensitive || mentionsSecret(value) || textsIn(value).some(showsCredential),
  }));
}

export function renderOutputs(outputs: Outputs): string {
  return Object.entries(outputsForLog(outputs))
    .map(([name, { value, sensitive }]) => `${oneLine(name)}: ${sensitive ? SENSITIVE : inline(value as Value)}`)
    .join('\n');
}

export function renderTable(cells: readonly (readonly string[])[]): string {
  const rows = cells.map((row) => row.map(oneLine));
  const widths = (rows[0] ?? []).map((_, at) =>
    rows.reduce((widest, row) => Math.max(widest, row[at]?.length ?? 0), 0),
  );
  return rows
    .map((row) =>
      row
        .map((cell, at) => cell.padEnd(widths[at] ?? 0))
        .join('  ')
        .trimEnd(),
    )
    .join('\n');
}

/** To the minute, in UTC. */
export function renderTime(ms: number): string {
  return `${new Date(ms).toISOString().slice(0, 16).replace('T', ' ')}Z`;
}
