import type { Power, PowerState } from '../../../../../sdk/index.ts';
import { HostError } from '../../../../../util/errors.ts';
import { own } from '../../../../../util/json.ts';
import { fetch, fetchExisting, type Host } from '../../../api/collection.ts';
import { unless } from '../../../api/errors.ts';
import { retryOnConflict } from '../../../api/waits.ts';
import { type Server, servers } from '../collections.ts';
import { act, faultOf, idleServer, isBusy } from './actions.ts';

/** Each status in which a server does not run, and the action that makes it run again. */
const NOT_RUNNING: Readonly<Record<string, { state: PowerState; start: object }>> = {
  SHUTOFF: { state: 'stopped', start: { 'os-start': null } },
  PAUSED: { state: 'paused', start: { unpause: null } },
  SUSPENDED: { state: 'saved', start: { resume: null } },
  SHELVED: { state: 'stopped', start: { unshelve: null } },
  SHELVED_OFFLOADED: { state: 'stopped', start: { unshelve: null } },
  ERROR: { state: 'crashed', start: { reboot: { type: 'HARD' } } },
};
const STOP = { 'os-stop': null };

export function isRunning({ status }: Server): boolean {
  return !Object.hasOwn(NOT_RUNNING, status);
}

function refuseError(server: Server | undefined): void {
  if (server?.status === 'ERROR')
    throw new HostError(faultOf(server), 'refused', 'Apply again, or replace it with --replace.');
}

function setRunning(host: Host, id: string, running: boolean): Promise<void> {
  return retryOnConflict(host, async () => {
    const before = await idleServer(host, id);
    if (isRunning(before) === running) return;
    const after = await act(host, id, own(NOT_RUNNING, before.status)?.start ?? STOP);
    refuseError(after);
    if (isRunning(after) !== running)
      throw new HostError(`it is still ${after.status}`, 'refused', 'See "openstack server event list".');
  });
}

/** Nova has one way to stop a server: it asks the guest, and cuts the power when its own timeout is over. */
export function powerOf(host: Host, id: string): Power {
  return {
    traits: { shutdownStep: 'stop', deleteCutsPower: true },
    async state() {
      const server = await fetch(host, servers, id);
      if (!server || server.status === 'DELETED') return 'missing';
      return isBusy(server) ? 'busy' : (own(NOT_RUNNING, server.status)?.state ?? 'running');
    },
    start: () => setRunning(host, id, true),
    resume: () => setRunning(host, id, true),
    requestShutdown: async () => refuseError(await unless([404, 409], act(host, id, STOP))),
    powerOff: () => setRunning(host, id, false),
    fault: async () => faultOf(await fetchExisting(host, servers, id)),
  };
}
