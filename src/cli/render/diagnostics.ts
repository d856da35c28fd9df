import type { Diagnostic } from '../../model/diagnostic.ts';
import { redactOutput } from '../../model/redaction.ts';
import { type Place, positionOf } from '../../model/source-location.ts';
import { printable } from '../../util/printable.ts';
import type { Output, Painter } from './output.ts';

const STYLES = { error: 'red', warning: 'yellow', notice: 'cyan' } as const;
const EXCERPT_COLUMNS = 110;
const MOST_SHOWN = 50;

function excerpt(place: Place, painter: Painter): string[] {
  const { file, line, column, sourceLine } = positionOf(place);
  // Cutting a line could leave a part of a secret that masking no longer finds.
  if (sourceLine === undefined || redactOutput(sourceLine) !== sourceLine)
    return [`${painter.paint('dim', '   --> ')}${file}:${line}:${column}`];
  const gutter = ' '.repeat(String(line).length);
  const room = Math.min(EXCERPT_COLUMNS, (painter.columns ?? Infinity) - `  ${gutter} | `.length);
  const from = column > room * 0.8 ? Math.max(0, Math.min(column - Math.ceil(room / 3), sourceLine.length - room)) : 0;
  const shown = sourceLine.slice(from, from + room).replaceAll('\t', '→');
  const text = from > 0 ? `…${shown.slice(1)}` : shown;
  const at = column - 1 - from;
  const indent = printable(text.slice(0, at)).length;
  const marks = '^'.repeat(Math.max(1, printable(text.slice(at, at + place.length)).length));
  return [
    `${painter.paint('dim', `  ${gutter}--> `)}${file}:${line}:${column}`,
    painter.paint('dim', `  ${line} | `) + text,
    painter.paint('dim', `  ${gutter} | `) + ' '.repeat(indent) + painter.paint('red', marks),
  ];
}

export function renderDiagnostics(diagnostics: readonly Diagnostic[], painter: Painter): string {
  const blocks = diagnostics
    .slice(0, MOST_SHOWN)
    .map(({ severity, address, message, place, remedy }) =>
      [
        `${painter.paint(STYLES[severity], `${severity}:`)} ${address ? `${address}: ` : ''}${message.replaceAll('\n', '\n  ')}`,
        ...(place ? excerpt(place, painter) : []),
        ...(remedy ? [`  ${remedy}`] : []),
      ].join('\n'),
    );
  if (diagnostics.length > MOST_SHOWN) blocks.push(`… and ${diagnostics.length - MOST_SHOWN} more.`);
  return blocks.join('\n\n');
}

/** Prints the diagnostics, if there are any, with a blank line after them. */
export function reportDiagnostics(err: Output, diagnostics: readonly Diagnostic[]): void {
  if (diagnostics.length > 0) err.prose(`${renderDiagnostics(diagnostics, err)}\n`);
}

export function diagnosticToJson({ place, ...diagnostic }: Diagnostic) {
  if (!place) return diagnostic;
  const { file, line, column } = positionOf(place);
  return { ...diagnostic, file, line, column };
}
