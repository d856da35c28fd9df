import { type Action, type Change, fieldToJson, isPartial, type OutputChange } from '../../engine/index.ts';
import type { Diagnostic } from '../../model/diagnostic.ts';
import type { Impact } from '../../model/impact.ts';
import { redact } from '../../model/redaction.ts';
import { groupBy } from '../../util/json.ts';
import { renderField } from './fields.ts';
import type { Output, Painter, Style } from './output.ts';
import { oneLine } from './values.ts';

const PLAN_FORMAT_VERSION = 1;
const COLUMNS = 80;
const INDENT = '    ';

export interface PlanView {
  readonly changes: readonly Change[];
  readonly outputChanges?: readonly OutputChange[];
  readonly destroy?: boolean;
  /** In place of the summary, if there are no changes. */
  readonly ifEmpty?: string;
  /** The changes were made outside vmctl, and are not planned ones. */
  readonly drift?: boolean;
}

export interface PlanReport extends PlanView {
  readonly diagnostics: readonly Diagnostic[];
}

const ACTION_STYLES: Readonly<Record<Action, readonly [symbol: string, style: Style]>> = {
  create: ['+', 'green'],
  restore: ['^', 'green'],
  import: ['<', 'cyan'],
  update: ['~', 'yellow'],
  resume: ['»', 'cyan'],
  move: ['>', 'cyan'],
  replace: ['±', 'magenta'],
  delete: ['-', 'red'],
  forget: ['/', 'yellow'],
  revert: ['«', 'red'],
};

const IMPACTS: Readonly<Record<Impact, readonly [text: string, style: Style] | undefined>> = {
  none: undefined,
  live: ['live', 'dim'],
  restart: ['restart', 'yellow'],
  'data-loss': ['DATA LOSS', 'red'],
};

/** Whether an apply has anything to do. */
export function hasWork({ changes, outputChanges = [] }: PlanView): boolean {
  return changes.length > 0 || outputChanges.some(({ followsHost }) => !followsHost);
}

export function planToJson({ changes, outputChanges = [] }: PlanView) {
  return {
    format_version: PLAN_FORMAT_VERSION,
    changes: changes.map(
      ({
        address,
        kind,
        action,
        impact,
        reason,
        movedFrom,
        fields,
        extras,
        undoable,
        caveats,
        restorable,
        keepable,
      }) => ({
        address,
        kind,
        action,
        impact,
        reason: reason ?? null,
        moved_from: movedFrom,
        fields: fields.map(fieldToJson),
        extras,
        undoable,
        caveats,
        restorable,
        keepable,
      }),
    ),
    outputs: outputChanges.length > 0 ? outputChanges.map(fieldToJson) : undefined,
  };
}

/** A delete is labelled only if it loses data. The label `restart` would suggest that the machine comes back. */
export function impactLabel({ action, impact, undoable }: Change): string | undefined {
  if (undoable && impact === 'data-loss') return 'DATA LOSS, undoable';
  return action === 'delete' && impact !== 'data-loss' ? undefined : IMPACTS[impact]?.[0];
}

function driftWord(action: string): string {
  return { delete: 'gone', forget: 'taken over', resume: 'unfinished' }[action] ?? 'changed';
}

/** Breaks between words. */
function wrap(text: string, width: number): string[] {
  return text.match(new RegExp(`\\S.{0,${width - 1}}(?=\\s|$)|\\S+`, 'g')) ?? [];
}

export async function renderChange(change: Change, { drift }: PlanView, painter: Painter): Promise<string> {
  const {
    address,
    kind,
    action,
    impact,
    reason,
    movedFrom,
    fields,
    extras = [],
    undoable,
    caveats = [],
    restorable,
    keepable,
  } = change;
  const [symbol, style] = ACTION_STYLES[action];
  const verb = `${symbol} ${drift ? driftWord(action) : action}`;
  const label = impactLabel(change);
  const tail =
    painter.paint('dim', `(${kind})`) + (label ? ` ${painter.paint(IMPACTS[impact]?.[1] ?? 'dim', `[${label}]`)}` : '');
  const fits = `${verb} ${address} (${kind})${label ? ` [${label}]` : ''}`.length <= COLUMNS;
  const width = COLUMNS - INDENT.length;
  const remarks = [
    ...(movedFrom && action !== 'move' ? [`moved from ${movedFrom}`] : []),
    ...(reason && (!drift || action === 'resume') ? wrap(redact(`because ${reason}`), width) : []),
    ...(undoable ? [action === 'delete' ? 'it goes to the trash' : 'the present one goes to the trash'] : []),
    ...(restorable ? ['the trash has one that matches: --restore brings that back instead'] : []),
    ...(keepable ? ['with "lifecycle: { keep_data: true }" this is an update that keeps its data'] : []),
  ];
  const lines = [
    ...(fits ? [] : [tail]),
    ...remarks.map((line) => painter.paint('dim', line)),
    ...caveats
      .flatMap((text) =>
        wrap(redact(oneLine(undoable !== false || action === 'revert' ? text : `not undoable: ${text}`)), width),
      )
      .map((line) => painter.paint('yellow', line)),
    ...(await Promise.all(fields.map((field) => renderField(field, action === 'create', width, painter)))).flat(),
    ...extras
      .map(oneLine)
      .map((what) =>
        drift ? `added: ${what}` : undoable ? `kept with it: ${what}` : painter.paint('red', `also deletes: ${what}`),
      ),
  ];
  const head = `${painter.paint(style, verb)} ${painter.paint('bold', address)}${fits ? ` ${tail}` : ''}`;
  return [head, ...lines.map((line) => INDENT + line)].join('\n');
}

export async function renderOutputChanges({ outputChanges = [] }: PlanView, painter: Painter): Promise<string[]> {
  if (outputChanges.length === 0) return [];
  const render = (output: OutputChange) =>
    renderField(output, output.before === null, COLUMNS - INDENT.length, painter);
  const lines = (await Promise.all(outputChanges.map(render))).flat();
  return [
    [
      `${painter.paint('yellow', '~ record')} ${painter.paint('bold', 'outputs')}`,
      ...lines.map((line) => INDENT + line),
    ].join('\n'),
  ];
}

export function summaryOf(view: PlanView): string {
  const { changes, destroy, drift } = view;
  if (changes.length === 0) {
    if (hasWork(view)) return 'Plan: only outputs change.';
    if (view.ifEmpty) return view.ifEmpty;
    if (drift) return 'No drift. The hosts are as vmctl left them.';
    return destroy ? 'Nothing to destroy.' : 'No changes. The hosts match the manifests.';
  }
  const byAction = groupBy(changes, ({ action }) => action);
  const counts = Object.keys(ACTION_STYLES).flatMap((action) => {
    const count = byAction.get(action as Action)?.length;
    const words = drift ? driftWord(action) : `to ${action}`;
    return count ? [`${count} ${words}`] : [];
  });
  return `${drift ? 'Drift' : 'Plan'}: ${counts.join(', ')}.`;
}

export async function renderPlan(view: PlanView, painter: Painter): Promise<string> {
  const { changes } = view;
  const summary = summaryOf(view);
  const outputs = await renderOutputChanges(view, painter);
  if (changes.length === 0) return [...outputs, summary].join('\n\n');
  const losses = changes.filter(({ impact }) => impact === 'data-loss').length;
  const kept = changes.filter(({ impact, undoable }) => impact === 'data-loss' && undoable).length;
  const way = kept === 0 ? '' : `, but ${kept < losses ? `that of ${kept}` : 'it'} is kept in the trash`;
  const warning = `Data is lost in ${losses} of them${way}.`;
  const gap = summary.length + warning.length < COLUMNS ? ' ' : '\n';
  const loss = losses > 0 ? gap + painter.paint('red', warning) : '';
  const blocks = await Promise.all(changes.map((change) => renderChange(change, view, painter)));
  return `${[...blocks, ...outputs].join('\n')}\n\n${painter.paint('bold', summary)}${loss}`;
}

/** For the end of a plan: its errors are printed first, and a long plan scrolls them out of sight. */
export function warnIfPartial(err: Output, report: PlanReport): void {
  if (isPartial(report) && report.changes.length > 0)
    err.prose(err.paint('yellow', 'This is incomplete: it leaves out what the errors above are about.'));
}
