import type { Activity, ApplyEvent, ApplyResult, Failure } from '../../engine/index.ts';
import type { Diagnostic } from '../../model/diagnostic.ts';
import type { Status } from '../../state/records.ts';
import { mapValues } from '../../util/json.ts';
import { printable } from '../../util/printable.ts';
import { formatDuration } from '../../util/units.ts';
import type { Invocation } from '../invocation.ts';
import { renderDiagnostics } from './diagnostics.ts';
import type { EventView } from './live-tasks.ts';
import { outputsForLog, renderOutputs, renderTable, SENSITIVE } from './values.ts';

interface Display extends EventView {
  summarise(result: ApplyResult): void;
}

const VERBS: Readonly<Record<Activity, readonly [doing: string, done: string]>> = {
  prepare: ['fetching', 'fetched'],
  import: ['importing', 'imported'],
  create: ['creating', 'created'],
  update: ['updating', 'updated'],
  resume: ['resuming', 'resumed'],
  detach: ['detaching', 'detached'],
  move: ['moving', 'moved'],
  delete: ['deleting', 'deleted'],
  forget: ['forgetting', 'forgotten'],
  keep: ['moving to the trash', 'moved to the trash'],
  restore: ['restoring', 'restored'],
  expire: ['deleting from the trash', 'deleted from the trash'],
  snapshot: ['taking a snapshot', 'snapshotted'],
  revert: ['reverting', 'reverted'],
  start: ['starting', 'started'],
  stop: ['stopping', 'stopped'],
  restart: ['restarting', 'restarted'],
};

const NEXT_APPLY: Readonly<Partial<Record<Status, string>>> = {
  tainted: 'It is tainted: the next apply replaces it.',
  pending: 'It is pending: the next apply picks it up.',
  kept: 'It is in the trash, or on its way in or out: the next run carries on.',
  unready: 'It is unready: the next apply waits for it again.',
};

const RESULT_STYLES = { succeeded: 'green', failed: 'red', interrupted: 'yellow' } as const;

const CARRY_ON = {
  plan: 'The next apply carries on from here, with any manifest.',
  undo: 'The next undo carries on from here.',
  emptying: 'Run the command again to carry on.',
  command: 'Run the command again to carry on.',
} as const;

/** What a run carries out. A plan has been printed before it. */
export type Work = keyof typeof CARRY_ON | 'nothing';

const LOG_PROGRESS_EVERY_MS = 10_000;

function describeEvent(event: ApplyEvent): string {
  const [doing, done] = VERBS[event.action];
  switch (event.type) {
    case 'started':
      return `${event.address}: ${doing}`;
    case 'step':
      return `${event.address}: ${doing} (${event.step})`;
    case 'progress':
      return `${event.address}: ${doing} (${event.message})`;
    case 'done':
      return `${event.address}: ${done} in ${formatDuration(event.elapsedMs)}`;
    case 'skipped':
      return `${event.address}: ${event.action} skipped`;
    case 'failed':
      if (event.interrupted) return `${event.address}: ${event.action} interrupted`;
      // Show the first line of the cause now. The full error comes at the end, which may be an hour away.
      return `${event.address}: ${event.action} failed (${event.message.replace(/(\. \w+)?:?\n.*/s, '')})`;
  }
}

function failureToDiagnostic({ address, action, step, message, remedy, status }: Failure): Diagnostic {
  const advice =
    [remedy, status && NEXT_APPLY[status]].filter(Boolean).join('\n  ') || 'Fix the cause, then run it again.';
  return {
    severity: 'error',
    address,
    message: `${action} failed${step ? ` at "${step}"` : ''}: ${message}`,
    remedy: advice,
  };
}

/** Leaves out interrupted operations, which are not errors. */
function problemsOf({ failures, diagnostics }: ApplyResult): Diagnostic[] {
  return [...failures.filter(({ interrupted }) => !interrupted).map(failureToDiagnostic), ...diagnostics];
}

function jsonDisplay({ out, err }: Invocation): Display {
  const print = (type: string, rest: object) =>
    out.jsonLine({ type, time: new Date().toISOString(), address: null, ...rest });
  return {
    show: (event) =>
      print(
        event.type,
        'elapsedMs' in event ? { address: event.address, action: event.action, elapsed_ms: event.elapsedMs } : event,
      ),
    close: async () => {},
    summarise(applied) {
      const { result, done, failures, skipped, outputs } = applied;
      const machines = applied.machines?.length ? applied.machines : undefined;
      const problems = problemsOf(applied);
      if (problems.length > 0) err.prose(renderDiagnostics(problems, err));
      const values = mapValues(outputsForLog(outputs), ({ value, sensitive }) => (sensitive ? SENSITIVE : value));
      print('summary', { result, done, failed: failures.length, skipped, machines, outputs: values });
    },
  };
}

function plainLines({ err, options }: Invocation): EventView {
  const loggedAt = new Map<string, number>();
  return {
    show(event) {
      if (event.type === 'step' && !options.verbose) return;
      if (event.type === 'progress') {
        if (Date.now() - (loggedAt.get(event.address) ?? 0) < LOG_PROGRESS_EVERY_MS) return;
        loggedAt.set(event.address, Date.now());
      }
      err.prose(describeEvent(event));
    },
    close: async () => {},
  };
}

/** Chooses the display: live tasks on a terminal, plain lines in a log, or JSON lines. */
async function displayFor(invocation: Invocation, work: Work): Promise<Display> {
  const { options, out, err } = invocation;
  if (options.json) return jsonDisplay(invocation);
  const startedAt = Date.now();
  const hasChanges = work !== 'nothing';
  if (hasChanges && work !== 'command') err.line('');
  const live = hasChanges && err.isTerminal && !options.verbose;
  return {
    ...(live ? (await import('./live-tasks.ts')).liveTasks(err, describeEvent) : plainLines(invocation)),
    summarise(applied) {
      const { result, done, failures, skipped, outputs, machines = [] } = applied;
      const problems = problemsOf(applied);
      if (problems.length > 0) err.prose(`\n${renderDiagnostics(problems, err)}`);
      const counts = Object.entries(done).map(([action, count]) => `${count} ${VERBS[action as Activity][1]}`);
      const stopped = failures.filter(({ interrupted }) => interrupted).length;
      if (failures.length > stopped) counts.push(`${failures.length - stopped} failed`);
      if (stopped > 0) counts.push(`${stopped} interrupted`);
      if (skipped > 0) counts.push(`${skipped} skipped`);
      const head = { succeeded: 'Done', failed: 'Failed', interrupted: 'Interrupted' }[result];
      const text = `${head} after ${formatDuration(Date.now() - startedAt)}${counts.length > 0 ? `: ${counts.join(', ')}` : ''}.`;
      if (hasChanges) out.prose(`\n${out.paint(RESULT_STYLES[result], text)}`);
      if (hasChanges && (result === 'interrupted' || (result === 'failed' && work === 'undo')))
        out.line(CARRY_ON[work]);
      if (done.keep && work === 'plan' && result === 'succeeded')
        out.prose('"vmctl undo" takes this back, and "vmctl trash empty" frees the room.');
      const made = machines.map(({ address, name, ips }) => [
        `  ${address}`,
        name,
        ips.join(', ') || '(no address yet)',
      ]);
      if (made.length > 0) out.line(`\nNew machines:\n${renderTable(made)}`);
      if (result === 'succeeded' && Object.keys(outputs).length > 0)
        out.verbatim(`\n${printable(renderOutputs(outputs))}`);
    },
  };
}

/** Calls `run`, shows its events, and sums it up. */
export async function showingProgress(
  invocation: Invocation,
  work: Work,
  run: (emit: (event: ApplyEvent) => void) => Promise<ApplyResult>,
): Promise<ApplyResult> {
  const { err, signal } = invocation;
  const sayStopping = () =>
    err.prose('\nStopping once the running steps are recorded. Interrupt again to exit at once.');
  const display = await displayFor(invocation, work);
  signal.addEventListener('abort', sayStopping);
  const result = await run(display.show).finally(display.close);
  signal.removeEventListener('abort', sayStopping);
  display.summarise(result);
  return result;
}
