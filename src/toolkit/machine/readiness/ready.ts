import type { Guest, GuestShell, Machine, ReadyContext } from '../../../sdk/index.ts';
import { remedyOf } from '../../../util/errors.ts';
import type { GuestNotes } from '../fields.ts';
import { conditionsOf, type GuestSpec } from '../fields.ts';
import { watchForHalt } from '../power/halted.ts';
import { pendingSteps, runStep } from './provision.ts';
import { GuestRoute } from './route.ts';
import { findAddresses } from './wait-address.ts';
import { askCloudInit, degradedFailure } from './wait-cloud-init.ts';
import { GuestFailure, NotYet, orAbort, tailOf, type Watcher, waitUntil } from './watch.ts';

type Context = ReadyContext<unknown, GuestSpec, GuestNotes>;

const CONSOLE_LINES = 15;
const CONSOLE_MS = 10_000;

async function withConsole(error: unknown, guest: Guest): Promise<unknown> {
  if (!(error instanceof GuestFailure) || !guest.consoleLog) return error;
  const log = await orAbort(guest.consoleLog(), AbortSignal.timeout(CONSOLE_MS)).catch(() => undefined);
  const tail = tailOf(log ?? '', CONSOLE_LINES);
  return tail ? new GuestFailure(`${error.message}\nIts console ended:\n${tail}`, remedyOf(error)) : error;
}

async function askAgent(guest: Guest): Promise<void> {
  if (!guest.agent) throw new GuestFailure('it has no guest agent to wait for', 'Wait for something else.');
  if (!(await guest.agent()))
    throw new NotYet('it does not answer', 'Check that the image has the agent, and starts it.');
}

/** Waits for all that `wait_for` names, then runs the `provision` steps that are still due. */
export async function guestReady(context: Context, guest: Machine): Promise<void> {
  const { spec, signal } = context;
  const { ip, agent, port = [], ssh, cloud_init } = conditionsOf(spec);
  const wish = typeof ip === 'object' ? ip : {};
  const watcher: Watcher = { halted: watchForHalt(guest.power), signal, progress: context.progress };
  const route = new GuestRoute(context, guest, () => findAddresses(guest, wish, 'one'));
  const native = spec.ssh ? undefined : guest.shell;
  const openShell = async (): Promise<GuestShell> => native ?? route.shell();

  const wait = async () => {
    if (ip) await waitUntil(watcher, 'an address', () => findAddresses(guest, wish, 'all'), 250);
    if (agent) await waitUntil(watcher, 'the guest agent', () => askAgent(guest));
    if (ssh) await waitUntil(watcher, 'SSH', () => route.shell(), 2000);
    if (cloud_init) {
      const ask = async () => askCloudInit(await openShell(), signal);
      const warnings = await waitUntil(watcher, 'cloud-init', ask, 3000);
      if (warnings !== undefined && cloud_init !== true && cloud_init.degraded === 'fail')
        throw degradedFailure(warnings);
      if (warnings !== undefined)
        context.notice(`cloud-init ended degraded on ${context.object.mark.address}:\n${warnings}`);
    }
    for (const number of [port].flat()) await waitUntil(watcher, `port ${number}`, () => route.probePort(number));
  };
  // Checked before each step, since the previous step may have restarted the guest or its sshd.
  const workingShell = async () => {
    const shell = await openShell();
    await shell.exec({ argv: native ? ['/bin/sh', '-c', ':'] : ['exit'], verbatim: !native, signal, output() {} });
    return shell;
  };
  const reachShell = () => waitUntil(watcher, native ? 'a way to run commands' : 'SSH', workingShell, 2000);
  const explained = <T>(work: Promise<T>) =>
    work.catch(async (error) => Promise.reject(await withConsole(error, guest)));

  try {
    await explained(wait());
    if (!spec.provision?.length) return;
    // `self.ip` may be empty until the guest can be reached.
    const { notes, adoptedWith } = context.object;
    if (!ip && !notes.provision && !adoptedWith) await explained(reachShell());
    for (const step of await pendingSteps(context, await context.withSelf()))
      await runStep(context, step, await explained(reachShell()), !native);
  } finally {
    route.close();
  }
}
