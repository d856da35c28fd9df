import { HostError } from '../../../../util/errors.ts';
import { formatDuration } from '../../../../util/units.ts';
import { poll } from '../../../../util/wait.ts';
import { type Host, listing } from '../../api/objects.ts';
import { ensure, LibvirtError, unlessMissing } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import type { DomainSpec } from './schema.ts';

export const ASK_EVERY_MS = 2000;
const STATE = { paused: 3, crashed: 6, asleep: 7 } as const;
const LIST_RUNNING = 1 << 4;
const STARTING_UP = 11;

type Policy = Pick<DomainSpec, 'shutdown_timeout' | 'force_off'>;

export function patienceMs({ shutdown_timeout = 120_000 }: Policy): number {
  return shutdown_timeout;
}

/** Whether it has a QEMU process, paused or not. */
export async function isActive({ client }: Host, { uuid }: DomainHandle): Promise<boolean> {
  return ((await unlessMissing(client.call(domains.byUuid, uuid)))?.id ?? -1) !== -1;
}

/** Why an active domain is not running, if it is not. */
export async function stallOf(host: Host, domain: DomainHandle): Promise<keyof typeof STATE | undefined> {
  if (host.bulk && (await listing(host, domains, LIST_RUNNING)).byUuid.has(domain.uuid)) return undefined;
  const { state, reason } = await host.client.call(domains.state, { domain, flags: 0 });
  if (state === STATE.paused && reason === STARTING_UP) return undefined;
  return (Object.keys(STATE) as (keyof typeof STATE)[]).find((name) => STATE[name] === state);
}

export function powerOff(host: Host, domain: DomainHandle): Promise<void> {
  return ensure(host.client.call(domains.powerOff, domain), async () => !(await isActive(host, domain)));
}

/** Gets a paused or sleeping guest going again. One that has crashed can only be turned off. */
async function rouse(host: Host, domain: DomainHandle): Promise<void> {
  const stall = await stallOf(host, domain);
  if (stall === 'crashed') return powerOff(host, domain);
  if (!stall) return;
  const rousing =
    stall === 'paused'
      ? host.client.call(domains.resume, domain)
      : host.client.call(domains.wake, { domain, flags: 0 });
  await ensure(rousing, async () => !(await stallOf(host, domain)));
}

function explainStart(error: unknown): never {
  if (
    !(error instanceof LibvirtError) ||
    !/permission denied|cannot access (storage|backing) file/i.test(error.message)
  )
    throw error;
  const remedy =
    "QEMU's user must be able to enter every folder above the file. Keep pools under /var/lib/libvirt/images, which " +
    'AppArmor and SELinux allow, and look for a denial in the audit log of the host.';
  throw new HostError(error.message, 'refused', remedy);
}

export async function start(host: Host, domain: DomainHandle): Promise<void> {
  await rouse(host, domain);
  await ensure(host.client.call(domains.start, domain), () => isActive(host, domain)).catch(explainStart);
}

/** Asks again and again, since a guest that is still booting does not hear, and in the end follows the policy. */
export async function shutDown(host: Host, domain: DomainHandle, policy: Policy): Promise<void> {
  const startedAt = Date.now();
  let askedAt = 0;
  const isDown = async () => !(await isActive(host, domain));
  const giveUp = async () => {
    const fault = `${domain.name} did not shut down within ${formatDuration(patienceMs(policy))}`;
    if (policy.force_off === false)
      throw new HostError(fault, 'refused', 'Shut it down yourself, raise shutdown_timeout, or remove force_off.');
    host.notice(`${fault}, so its power was cut.`);
    await powerOff(host, domain);
  };
  await poll(
    async () => {
      if (await isDown()) return true;
      if (askedAt > 0 && Date.now() - startedAt > patienceMs(policy)) await giveUp();
      else if (Date.now() - askedAt > ASK_EVERY_MS) {
        askedAt = Date.now();
        // A guest that is on its way down may refuse through its agent. The deadline covers every other refusal.
        await rouse(host, domain)
          .then(() => host.client.call(domains.shutdown, domain))
          .catch((error: unknown) => {
            if (!(error instanceof LibvirtError)) throw error;
          });
      }
      return false;
    },
    { signal: host.signal, slowestMs: 250 },
  );
}
