import { tailOf } from '../../../../toolkit/machine/readiness/watch.ts';
import { ensure, Refusal } from '../../api/errors.ts';
import { outlastChanges } from '../../api/operations.ts';
import { below, type Route } from '../../api/route.ts';
import { insist } from '../shared/entity.ts';
import type { Host } from '../shared/scope.ts';
import { instanceSchema } from './read.ts';

const DEFAULT_SHUTDOWN_MS = 60_000;
const LOG_LINES = 8;
/** QEMU writes to the early one until it has opened its own. */
const LOGS = ['lxc.log', 'qemu.early.log', 'qemu.log'];

export async function statusOf({ client }: Host, route: Route): Promise<string | undefined> {
  return (await client.find(route, instanceSchema))?.status;
}

function act(host: Host, route: Route, action: string, options: { force?: boolean; timeout?: number } = {}) {
  return insist(host, 'PUT', below(route, 'state'), { action, timeout: -1, ...options });
}

/** Empty if it cannot be read. */
export function textAt({ client }: Host, route: Route): Promise<string> {
  return client.raw(route).then(
    ({ body }) => body.toString(),
    () => '',
  );
}

/** LXD's own error seldom says more than "exit status 1". */
async function withLog(host: Host, route: Route, error: unknown): Promise<unknown> {
  if (!(error instanceof Refusal)) return error;
  const logs = await Promise.all(LOGS.map((name) => textAt(host, below(route, 'logs', name))));
  const lines = logs.join('\n').split('\n');
  const errors = lines.filter((line) => line.includes(' ERROR '));
  // The first errors give the cause, and the later ones its consequences.
  const log = tailOf((errors.length > 0 ? errors.slice(0, LOG_LINES) : lines).join('\n'), LOG_LINES);
  const message = `it failed to start: ${error.message}${log && `\nIts log says:\n${log}`}`;
  return new Refusal(message, error.status, 'Mend the cause, and apply again.');
}

export async function start(host: Host, route: Route, status?: string): Promise<void> {
  const isRunning = async () => {
    await outlastChanges(host, route);
    return (await statusOf(host, route)) === 'Running';
  };
  try {
    await ensure(act(host, route, status === 'Frozen' ? 'unfreeze' : 'start'), isRunning);
  } catch (error) {
    throw await withLog(host, route, error);
  }
}

export function powerOff(host: Host, route: Route): Promise<void> {
  const isOff = async () => {
    await outlastChanges(host, route);
    return ((await statusOf(host, route)) ?? 'Stopped') === 'Stopped';
  };
  return ensure(act(host, route, 'stop', { force: true }), isOff);
}

/** Gives whether the guest went along with it. */
async function ask(host: Host, route: Route, action: string, ms = DEFAULT_SHUTDOWN_MS): Promise<boolean> {
  try {
    await act(host, route, action, { timeout: Math.max(1, Math.ceil(ms / 1000)) });
    return true;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if ((await statusOf(host, route)) === 'Running')
      host.notice(`${route.path.at(-1)} did not shut down cleanly, so it is powered off: ${error.message}`);
    return false;
  }
}

export async function shutDown(host: Host, route: Route, ms?: number): Promise<void> {
  if (!(await ask(host, route, 'stop', ms))) await powerOff(host, route);
}

/** In one operation, which an ephemeral instance survives. */
export async function restart(host: Host, route: Route, ms?: number): Promise<void> {
  if (await ask(host, route, 'restart', ms)) return;
  if ((await statusOf(host, route)) === 'Stopped') return start(host, route);
  await act(host, route, 'restart', { force: true }).catch(async (error: unknown) => {
    throw await withLog(host, route, error);
  });
}
