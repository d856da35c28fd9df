import { NOT_YET_KNOWN, type Value } from '../../model/value.ts';
import type { HistoryRun, RecordedChange, RecordedField } from '../../state/history.ts';
import type { RunRecord } from '../../state/records.ts';
import type { Holder } from '../../state/store.ts';
import type { Painter } from './output.ts';
import { inline, renderTable, SENSITIVE } from './values.ts';

interface StepRow {
  readonly time: string;
  readonly address: string;
  readonly what: string;
  outcome: string;
  detail?: string;
}

/** Returns one row for each step, with its last recorded event as the outcome. */
function rowsOf({ steps }: RunRecord): StepRow[] {
  const rows: StepRow[] = [];
  const open = new Map<string, StepRow>();
  for (const { time, address, operation, step, event, detail } of steps) {
    if (event === 'started') {
      const what = step === operation ? step : `${operation}: ${step}`;
      const row = { time: time.slice(11, 19), address, what, outcome: 'begun' };
      open.set(address, row);
      rows.push(row);
    } else Object.assign(open.get(address) ?? {}, { outcome: event, detail });
  }
  return rows;
}

const MOST_CHARACTERS = 200;

function renderField({ path, before, after, sensitive }: RecordedField, isNew: boolean): string {
  if (sensitive && before === undefined) return `${path}: ${SENSITIVE}`;
  const [was, now] = [before, after]
    .map((value) => (value === undefined ? NOT_YET_KNOWN : inline(value as Value)))
    .map((text) => (text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)}…` : text));
  return `${path}: ${isNew ? now : `${was} -> ${now}`}`;
}

function renderChange({ action, address, moved_from, reason, result, fields = [] }: RecordedChange): string[] {
  const remarks = [
    result === 'done' ? undefined : (result ?? 'not finished'),
    moved_from && `was ${moved_from}`,
    action === 'move' ? undefined : reason,
  ].filter(Boolean);
  return [
    `  ${action} ${address}${remarks.length > 0 ? ` (${remarks.join('; ')})` : ''}`,
    ...fields.map((field) => `      ${renderField(field, action === 'create')}`),
  ];
}

export function renderRun(run: HistoryRun, holder: Holder | undefined, painter: Painter): string {
  const { id, command, by, started, result, commit, modified, url, changes } = run;
  const source = [commit && `commit ${commit.slice(0, 12)}${modified ? ' with local edits' : ''}`, url].filter(Boolean);
  const isRunning = holder?.since === started;
  const when = `${started.slice(0, 10)} ${started.slice(11, 19)} UTC`;
  const rows = rowsOf(run);
  const table = renderTable(rows.map(({ time, outcome, address, what }) => [time, outcome, address, what])).split('\n');
  return [
    painter.paint('bold', `#${id} ${command}: ${result ?? (isRunning ? 'running' : 'killed')} (${by}, ${when})`),
    ...(source.length > 0 ? [painter.paint('dim', `  ${source.join(', ')}`)] : []),
    ...changes.flatMap(renderChange),
    ...rows.flatMap(({ detail }, at) => [`  ${table[at]}`, ...(detail ? [detail.replace(/^/gm, '      ')] : [])]),
  ].join('\n');
}
