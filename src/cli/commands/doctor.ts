import { checkHealth, type Health } from '../../engine/index.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext } from '../engine-inputs.ts';
import type { Painter } from '../render/output.ts';

function render(health: Health, painter: Painter): string {
  const verdict = health.ok ? painter.paint('green', 'ok') : painter.paint('red', 'failed');
  const lines = health.notes.flatMap(({ message, remedy, fatal }) => [
    `  ${fatal ? painter.paint('red', 'error:') : painter.paint('yellow', 'warning:')} ${message}`,
    ...(remedy ? [`    ${remedy}`] : []),
  ]);
  return [`${painter.paint('bold', health.provider)} (${health.endpoint}): ${verdict}`, ...lines].join('\n');
}

export const doctor: Handler = async (invocation) => {
  const { options, out } = invocation;
  const all = await checkHealth(actionContext(invocation));
  if (options.json) out.json(all);
  else out.prose(all.map((health) => render(health, out)).join('\n') || 'This project uses no connection.');
  return all.every(({ ok }) => ok) ? 0 : 1;
};
