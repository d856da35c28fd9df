/** The lines that show one field of a change. They fit `width` unless a single value is wider. */
import type { ShownField, ShownItem } from '../../engine/index.ts';
import { isList, isMap, type Value } from '../../model/value.ts';
import type { Painter } from './output.ts';
import { inline, oneLine, SENSITIVE } from './values.ts';

const FORCES = '  (forces replacement)';

const indent = (lines: readonly string[]) => lines.map((line) => `  ${line}`);

/** Returns `head` and its value on one line if that fits, and otherwise as a YAML block. */
function block(head: string, value: Value, width: number): string[] {
  if (typeof value === 'string' && value.includes('\n')) return [`${head} |`, ...indent(value.trimEnd().split('\n'))];
  const line = `${head} ${inline(value)}`;
  const needsBlock = (item: Value) => isMap(item) || (typeof item === 'string' && item.includes('\n'));
  const items = isList(value) ? value : isMap(value) ? Object.values(value) : [];
  if (line.length <= width && !items.some(needsBlock)) return [line];
  if (items.length === 0)
    return head.length > 1 && inline(value).length <= width - 2 ? [head, `  ${inline(value)}`] : [line];
  const lines = isList(value)
    ? value.flatMap((item) => block('-', item, width - 2))
    : Object.entries(value as object).flatMap(([key, item]) => block(`${oneLine(key)}:`, item as Value, width - 2));
  const [first, ...rest] = lines;
  return head.length === 1 ? [`${head} ${first}`, ...indent(rest)] : [head, ...indent(lines)];
}

async function changedLines(before: string, after: string, painter: Painter): Promise<string[]> {
  const { structuredPatch } = await import('diff');
  const patch = structuredPatch('', '', before, after, '', '', { context: 2, maxEditLength: 2000 });
  const lines = patch?.hunks.flatMap((hunk) => hunk.lines.filter((line) => !line.startsWith('\\'))) ?? [
    '(too different to show)',
  ];
  return lines.map((line) =>
    painter.paint(line.startsWith('+') ? 'green' : line.startsWith('-') ? 'red' : 'dim', line),
  );
}

/** Lists the items that come and go, and counts each run of those that stay. */
function changedItems(items: readonly ShownItem[], width: number, painter: Painter): string[] {
  return items.flatMap(({ change, value }, at) => {
    if (change !== 'kept') {
      const [sign, style] = change === 'added' ? (['+', 'green'] as const) : (['-', 'red'] as const);
      return block(sign, value, width).map((line) => painter.paint(style, line));
    }
    if (items[at + 1]?.change === 'kept') return [];
    const count = at - items.findLastIndex((other, before) => before < at && other.change !== 'kept');
    return [painter.paint('dim', `(${count} unchanged)`)];
  });
}

export async function renderField(field: ShownField, isNew: boolean, width: number, painter: Painter) {
  const { before, after, forcesReplacement, items } = field;
  const path = oneLine(field.path);
  const note = forcesReplacement ? painter.paint('magenta', FORCES) : '';
  const below = (lines: string[]) => [`${path}:${note}`, ...indent(lines)];
  if (field.sensitive && before === null && after === null) return [`${path}: ${SENSITIVE}${note}`];
  if (isNew) return block(`${path}:`, after, width);
  if (typeof after === 'string' && typeof before === 'string' && (before + after).includes('\n'))
    return below(await changedLines(before, after, painter));
  const [was, willBe] = [before, after].map((value) => (value === null ? '(unset)' : inline(value)));
  const line = `${path}: ${was} → ${willBe}`;
  const fits = line.length + (forcesReplacement ? FORCES.length : 0) <= width;
  const isPlain = !field.sensitive && !items?.some(({ value }) => isMap(value));
  if (items?.some(({ change }) => change !== 'kept') && !(fits && isPlain))
    return below(changedItems(items, width - 2, painter));
  if (fits) return [line + note];
  const side = (head: string, value: Value) => (value === null ? [`${head} (unset)`] : block(head, value, width - 2));
  return below([...side('from:', before), ...side('to:', after)]);
}
