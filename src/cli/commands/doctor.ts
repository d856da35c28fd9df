import { checkHealth, type Health } from '../../engine/actions/health.ts';
import { Session } from '../../engine/desired/session.ts';
import type { Handler } from '../definitions/command.ts';
import { openProject } from '../project-access.ts';
import type { Painter } from '../render/output.ts';
import { withStore } from '../state-access.ts';

const isWell = ({ notes }: Health) => notes.every(({ fatal }) => !fatal);

function render(health: Health, painter: Painter): string {
  const verdict = isWell(health) ? painter.paint('green', 'ok') : painter.paint('red', 'failed');
  const lines = health.notes.flatMap(({ message, remedy, fatal }) => [
    `  ${fatal ? painter.paint('red', 'error:') : painter.paint('yellow', 'warning:')} ${message}`,
    ...(remedy ? [`    ${remedy}`] : []),
  ]);
  return [`${painter.paint('bold', health.provider)} (${health.endpoint}): ${verdict}`, ...lines].join('\n');
}

export const doctor: Handler = async (invocation) => {
  const { options, out, signal } = invocation;
  const project = await openProject(options);
  const all = await withStore(invocation, async (store) => {
    const session = new Session(project, await store.read(), { locks: store.locks, signal, notice() {} });
    return checkHealth(session).finally(() => session.close());
  });
  if (options.json) out.json(all.map((health) => ({ ...health, ok: isWell(health) })));
  else out.prose(all.map((health) => render(health, out)).join('\n') || 'This project uses no connection.');
  return all.every(isWell) ? 0 : 1;
};
