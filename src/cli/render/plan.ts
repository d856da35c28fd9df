import type { Action, Change, ShownField } from '../../engine/changes.ts';
import type { Plan } from '../../engine/plan.ts';
import { isList, isMap } from '../../manifest/value.ts';
import type { Impact } from '../../state/records.ts';
import { groupBy } from '../../support/json.ts';
import type { Painter, Style } from './output.ts';
import { inline, SENSITIVE } from './values.ts';

const PLAN_FORMAT_VERSION = 1;

const LOOKS: Readonly<Record<Action, readonly [symbol: string, style: Style]>> = {
  create: ['+', 'green'],
  import: ['<', 'cyan'],
  update: ['~', 'yellow'],
  resume: ['»', 'cyan'],
  move: ['>', 'cyan'],
  replace: ['±', 'magenta'],
  delete: ['-', 'red'],
  forget: ['/', 'yellow'],
};

const IMPACTS: Readonly<Record<Impact, readonly [text: string, style: Style] | undefined>> = {
  none: undefined,
  live: ['live', 'dim'],
  restart: ['restart', 'yellow'],
  'data-loss': ['DATA LOSS', 'red'],
};

export function planToJson({ changes }: Plan) {
  const field = ({ path, before, after, unknown, sensitive }: ShownField) => {
    if (sensitive) return { path, sensitive };
    return unknown ? { path, before, unknown } : { path, before, after };
  };
  return {
    format_version: PLAN_FORMAT_VERSION,
    changes: changes.map(({ address, kind, action, impact, reason, movedFrom, fields }) => ({
      address,
      kind,
      action,
      impact,
      reason: reason ?? null,
      moved_from: movedFrom,
      fields: fields.map(field),
    })),
  };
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

async function renderField(field: ShownField, isNew: boolean, painter: Painter): Promise<string[]> {
  const { path, before, after } = field;
  const note = field.forcesReplacement ? painter.paint('magenta', '  (forces replacement)') : '';
  const below = (lines: string[]) => [`${path}:${note}`, ...lines.map((line) => `  ${line}`)];
  if (field.sensitive) return [`${path}: ${SENSITIVE}${note}`];
  if (typeof after === 'string' && typeof before === 'string' && (before + after).includes('\n')) {
    return below(await changedLines(before, after, painter));
  }
  if (!isNew)
    return [
      `${path}: ${before === null ? '(unset)' : inline(before)} → ${after === null ? '(unset)' : inline(after)}${note}`,
    ];
  if (isList(after) && after.some(isMap)) return below(after.map((item) => `- ${inline(item)}`));
  if (typeof after === 'string' && after.includes('\n')) return below(after.trimEnd().split('\n'));
  if (!isMap(after) || inline(after).length < 60) return [`${path}: ${inline(after)}`];
  const entries = Object.entries(after).map(([key, item]) =>
    renderField({ ...field, path: key, after: item }, true, painter),
  );
  return below((await Promise.all(entries)).flat());
}

async function renderChange(change: Change, painter: Painter): Promise<string> {
  const { address, kind, action, impact, reason, movedFrom, fields } = change;
  const [symbol, style] = LOOKS[action];
  const warning = IMPACTS[impact];
  const head = `${painter.paint(style, `${symbol} ${action}`)} ${painter.paint('bold', address)} ${painter.paint('dim', `(${kind})`)}`;
  const lines = [
    ...(movedFrom && action !== 'move' ? [painter.paint('dim', `moved from ${movedFrom}`)] : []),
    ...(reason ? [painter.paint('dim', `because ${reason}`)] : []),
    ...(await Promise.all(fields.map((field) => renderField(field, action === 'create', painter)))).flat(),
  ];
  return [
    head + (warning ? ` ${painter.paint(warning[1], `[${warning[0]}]`)}` : ''),
    ...lines.map((line) => `    ${line}`),
  ].join('\n');
}

export async function renderPlan({ changes, destroy }: Plan, painter: Painter): Promise<string> {
  if (changes.length === 0) return destroy ? 'Nothing to destroy.' : 'No changes. The hosts match the manifests.';
  const byAction = groupBy(changes, ({ action }) => action);
  const counts = Object.keys(LOOKS).flatMap((action) => {
    const count = byAction.get(action as Action)?.length;
    return count ? [`${count} to ${action}`] : [];
  });
  const losses = changes.filter(({ impact }) => impact === 'data-loss').length;
  const loss = losses > 0 ? ` ${painter.paint('red', `Data is lost in ${losses} of them.`)}` : '';
  const blocks = await Promise.all(changes.map((change) => renderChange(change, painter)));
  return `${blocks.join('\n')}\n\n${painter.paint('bold', `Plan: ${counts.join(', ')}.`)}${loss}`;
}
