import type { Power, PowerState } from '../../../../sdk/index.ts';
import { isOff } from '../../../../toolkit/machine/power/policy.ts';
import { tailOf } from '../../../../toolkit/machine/readiness/watch.ts';
import { own } from '../../../../util/json.ts';
import { ensure, Refusal } from '../../api/errors.ts';
import { outlastChanges } from '../../api/operations.ts';
import { below, type Route } from '../../api/route.ts';
import { rootPool } from '../shared/devices.ts';
import { insist } from '../shared/entity.ts';
import type { Host } from '../shared/scope.ts';
import { lockOn, poolLocks } from '../shared/scope.ts';
import type { Instance } from './read.ts';
import { instanceSchema } from './read.ts';

const DEFAULT_SHUTDOWN_MS = 60_000;
/** A guest that reboots itself shows as stopped for a moment. */
const REBOOT_GAP_MS = 5000;
const STATES: Readonly<Record<string, PowerState>> = {
  Running: 'running',
  Ready: 'running',
  Stopped: 'stopped',
  Frozen: 'paused',
  Error: 'crashed',
};
const LOG_LINES = 8;
/** QEMU writes to the early one until it has opened its own. */
const LOGS = ['lxc.log', 'qemu.early.log', 'qemu.log'];

async function stateOf({ client }: Host, route: Route): Promise<PowerState> {
  const instance = await client.find(route, instanceSchema);
  return instance ? (own(STATES, instance.status) ?? 'busy') : 'missing';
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

/** Returns whether the guest went along with it in time. */
async function ask(host: Host, route: Route, action: string, timeoutMs: number): Promise<boolean> {
  try {
    await act(host, route, action, { timeout: Math.max(1, Math.ceil(timeoutMs / 1000)) });
    return true;
  } catch (error) {
    if (error instanceof Refusal) return false;
    throw error;
  }
}

export function powerOf(host: Host, route: Route, instance: Instance): Power {
  const explain = async (error: unknown) => Promise.reject(await withLog(host, route, error));
  const ends = (isReached: (state: PowerState) => boolean) => async () => {
    await outlastChanges(host, route);
    return isReached(await stateOf(host, route));
  };
  const run = (action: string) =>
    ensure(
      act(host, route, action),
      ends((state) => state === 'running'),
    ).catch(explain);
  const reboot = {
    request: (timeoutMs: number) => ask(host, route, 'restart', timeoutMs),
    force: async () => void (await act(host, route, 'restart', { force: true }).catch(explain)),
  };
  return {
    traits: {
      shutdownTimeoutMs: DEFAULT_SHUTDOWN_MS,
      rebootGapMs: REBOOT_GAP_MS,
      locks: (action) => [
        lockOn(host, route),
        ...(action === 'start' || action === 'powerOff' ? poolLocks(host, rootPool(instance.expanded_devices)) : []),
      ],
    },
    state: () => stateOf(host, route),
    start: () => run('start'),
    resume: () => run('unfreeze'),
    requestShutdown: async (timeoutMs) => void (await ask(host, route, 'stop', timeoutMs)),
    powerOff: () => ensure(act(host, route, 'stop', { force: true }), ends(isOff)),
    // An ephemeral instance survives a restart, but not a stop.
    reboot,
  };
}
