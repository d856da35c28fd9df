/** A plan as a pull-request comment. Text from a user or a host appears only in code spans and fences. */

import { type Change, isPartial } from '../../engine/index.ts';
import type { Diagnostic } from '../../model/diagnostic.ts';
import { redact } from '../../model/redaction.ts';
import { printableLine } from '../../util/printable.ts';
import { PLAIN } from './output.ts';
import { impactLabel, type PlanReport, type PlanView, renderChange, renderOutputChanges, summaryOf } from './plan.ts';

/** GitHub allows 65,536 characters in a comment. This leaves room for text that a pipeline adds. */
const MOST_BYTES = 60_000;
const MOST_LINES_EACH = 80;
const MOST_COLUMNS = 400;
const MOST_PROBLEMS = 10;

/**
 * Masks secrets, and escapes line breaks and invisible characters. This must come before backticks are counted:
 * removing characters later could join two runs of backticks, and end the code span early.
 */
function visible(text: string): string {
  const shown = printableLine(redact(text));
  return shown.length > MOST_COLUMNS ? `${[...shown].slice(0, MOST_COLUMNS).join('')}…` : shown;
}

function backticksAround(text: string, least: number): string {
  return '`'.repeat((text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), least));
}

function code(text: string): string {
  const content = visible(text);
  const ticks = backticksAround(content, 1);
  return /^[` ]|[` ]$|^$/.test(content) ? `${ticks} ${content} ${ticks}` : ticks + content + ticks;
}

function item(change: Change): string {
  const label = impactLabel(change);
  const why = change.impact === 'data-loss' && change.reason ? `: ${code(change.reason)}` : '';
  const along =
    change.impact === 'data-loss' && change.extras ? `. Also deletes ${code(change.extras.join(', '))}` : '';
  return `- ${change.action} ${code(change.address)} (${code(change.kind)})${label === 'live' ? ', live' : ''}${change.undoable ? ', undoable' : ''}${why}${along}`;
}

/** Returns the leading pieces that fit in `bytes`. */
function fitting(pieces: readonly string[], bytes: number): string[] {
  let left = bytes;
  return pieces.filter((piece) => {
    left -= Buffer.byteLength(piece) + 1;
    return left >= 0;
  });
}

function section(title: string, changes: readonly Change[], bytes: number): string[] {
  const items = fitting(changes.map(item), bytes);
  const more = items.length < changes.length ? [`- and ${changes.length - items.length} more`] : [];
  return changes.length === 0 ? [] : [`#### ${title} (${changes.length})`, [...items, ...more].join('\n')];
}

async function details(changes: readonly Change[], view: PlanView, bytes: number): Promise<string[]> {
  const rendered = await Promise.all(changes.map((change) => renderChange(change, view, PLAIN)));
  const blocks = [...rendered, ...(await renderOutputChanges(view, PLAIN))].map((text) => {
    const lines = redact(text).split('\n');
    const more = lines.length > MOST_LINES_EACH ? [`    … and ${lines.length - MOST_LINES_EACH} more lines`] : [];
    return [...lines.slice(0, MOST_LINES_EACH).map(visible), ...more].join('\n');
  });
  const shown = fitting(blocks, bytes - 4 * MOST_COLUMNS);
  const text = shown.join('\n');
  const fence = backticksAround(text, 3);
  const leftOut = blocks.length - shown.length;
  return [
    '<details><summary>Details</summary>',
    `${fence}diff\n${text}\n${fence}`,
    ...(leftOut > 0 ? [`${leftOut} more do not fit a comment. \`vmctl plan\` shows them all.`] : []),
    '</details>',
  ];
}

function problems(diagnostics: readonly Diagnostic[]): string[] {
  const items = diagnostics
    .toSorted((a, b) => a.severity.localeCompare(b.severity))
    .slice(0, MOST_PROBLEMS)
    .map(({ severity, address, message }) => `- ${severity}: ${code(address ? `${address}: ${message}` : message)}`);
  return items.length === 0 ? [] : [`#### Problems (${diagnostics.length})`, items.join('\n')];
}

export async function renderMarkdown(view: PlanReport) {
  const { changes, diagnostics } = view;
  const losses = changes.filter(({ impact }) => impact === 'data-loss');
  const restarts = changes.filter((change) => impactLabel(change) === 'restart');
  const others = changes.filter((change) => change.impact !== 'data-loss' && impactLabel(change) !== 'restart');
  const partial = isPartial(view);
  const summary = partial && changes.length === 0 ? '' : summaryOf(view);
  const head = [
    `### ${[partial ? 'Incomplete: a host could not be asked.' : '', summary].join(' ').trim()}`,
    ...section('⚠️ Data loss', losses, MOST_BYTES / 3),
    ...problems(diagnostics),
    ...section('Restarts', restarts, MOST_BYTES / 8),
    ...section(others.length < changes.length ? 'Other changes' : 'Changes', others, MOST_BYTES / 8),
  ];
  if (changes.length === 0 && !view.outputChanges?.length) return head.join('\n\n');
  const room = MOST_BYTES - Buffer.byteLength(head.join('\n\n'));
  return [...head, ...(await details([...losses, ...restarts, ...others], view, room))].join('\n\n');
}
