import type { RunRecord } from '../../state/records.ts';
import type { Holder } from '../../state/store.ts';
import type { Painter } from './output.ts';
import { renderTable } from './values.ts';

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

export function renderRun(run: RunRecord, holder: Holder | undefined, painter: Painter): string {
  const { id, command, by, started, result } = run;
  const isRunning = holder?.since === started;
  const when = `${started.slice(0, 10)} ${started.slice(11, 19)} UTC`;
  const rows = rowsOf(run);
  const table = renderTable(rows.map(({ time, outcome, address, what }) => [time, outcome, address, what])).split('\n');
  return [
    painter.paint('bold', `#${id} ${command}: ${result ?? (isRunning ? 'running' : 'killed')} (${by}, ${when})`),
    ...rows.flatMap(({ detail }, at) => [`  ${table[at]}`, ...(detail ? [detail.replace(/^/gm, '      ')] : [])]),
  ].join('\n');
}
