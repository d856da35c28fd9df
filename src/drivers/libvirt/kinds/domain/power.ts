/** The power primitives of a domain. `toolkit/machine/power` decides when to use them. */
import type { Power, PowerState } from '../../../../sdk/index.ts';
import { HostError } from '../../../../util/errors.ts';
import { ensure, LibvirtError, unlessMissing, unlessRefused } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import { type Host, listing } from '../shared/lookup.ts';
import { startDespiteLog } from './console/default-log.ts';

const STATE = { running: 1, blocked: 2, paused: 3, off: 5, crashed: 6, asleep: 7 } as const;
const STALLS = ['paused', 'crashed', 'asleep'] as const;
const LIST_RUNNING = 1 << 4;
const STARTING_UP = 11;
const MIGRATING = 2;
const SHUT_DOWN_BY_GUEST = 1;

/** Whether it has a QEMU process, paused or not. */
export async function isActive({ client }: Host, { uuid }: DomainHandle): Promise<boolean> {
  return ((await unlessMissing(client.call(domains.byUuid, uuid)))?.id ?? -1) !== -1;
}

/** Returns whether an active domain is paused, crashed or asleep. Undefined if it is none of these. */
export async function stallStateOf(host: Host, domain: DomainHandle): Promise<(typeof STALLS)[number] | undefined> {
  if (host.bulk && (await listing(host, domains, LIST_RUNNING)).byUuid.has(domain.uuid)) return undefined;
  const { state, reason } = await host.client.call(domains.state, { domain, flags: 0 });
  if (state === STATE.paused && reason === STARTING_UP) return undefined;
  return STALLS.find((name) => STATE[name] === state);
}

export async function isPausedByMigration({ client }: Host, domain: DomainHandle): Promise<boolean> {
  const { state, reason } = await client.call(domains.state, { domain, flags: 0 });
  return state === STATE.paused && reason === MIGRATING;
}

/** Whether its guest runs, or has stopped by itself. One that is paused or was powered off may have run too. */
export async function showsItHasRun({ client }: Host, domain: DomainHandle): Promise<boolean> {
  const { state, reason } = await client.call(domains.state, { domain, flags: 0 });
  return state === STATE.off ? reason === SHUT_DOWN_BY_GUEST : state !== STATE.paused;
}

async function stateOf({ client }: Host, domain: DomainHandle): Promise<PowerState> {
  const { state, reason } = await client.call(domains.state, { domain, flags: 0 });
  if (state === STATE.running || state === STATE.blocked) return 'running';
  if (state === STATE.asleep || (state === STATE.paused && reason !== STARTING_UP)) return 'paused';
  if (state === STATE.crashed) return 'crashed';
  if (state !== STATE.off) return 'busy';
  return (await client.call(domains.hasSavedMemory, { domain, flags: 0 })) ? 'saved' : 'stopped';
}

function explainStart(error: unknown): never {
  if (
    !(error instanceof LibvirtError) ||
    !/permission denied|cannot access (storage|backing) file/i.test(error.message)
  )
    throw error;
  const remedy =
    "QEMU's user must be able to enter every folder above the file. If it can, look for a denial by AppArmor or " +
    'SELinux in the audit log of the host. A backing file is allowed only if "virsh dumpxml" lists it for its disk.';
  throw new HostError(error.message, 'refused', remedy);
}

export function powerOf(host: Host, domain: DomainHandle): Power {
  const { client } = host;
  const isOn = () => isActive(host, domain);
  return {
    traits: { crashBlocksStart: true },
    state: async () => (await unlessMissing(stateOf(host, domain))) ?? 'missing',
    start: () => ensure(startDespiteLog(host, domain), isOn).catch(explainStart),
    async resume() {
      const isAsleep = (await stallStateOf(host, domain)) === 'asleep';
      const resuming = isAsleep ? client.call(domains.wake, { domain, flags: 0 }) : client.call(domains.resume, domain);
      await ensure(resuming, async () => !(await stallStateOf(host, domain)));
    },
    // A guest that is already shutting down may refuse through its agent. The policy's timeout covers other refusals.
    requestShutdown: () => unlessRefused(client.call(domains.shutdown, domain)),
    powerOff: () => ensure(client.call(domains.powerOff, domain), async () => !(await isOn())),
  };
}
