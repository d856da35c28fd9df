import { HostError } from '../../../../util/errors.ts';
import { formatDuration } from '../../../../util/units.ts';
import { act, type Host, unlocked, until } from '../../api/calls.ts';
import type { Entity, Fields } from '../../api/entity.ts';
import { unlessMissing } from '../../api/faults.ts';
import type { VmSpec } from './schema.ts';

const SHUTDOWN_MS = 120_000;
const AT_REST = ['up', 'down', 'paused', 'suspended'];

export const isRunning = ({ status }: Entity) => !['down', 'suspended', 'image_locked'].includes(status ?? 'down');
const isDown = ({ status }: Entity) => status === 'down';

function present(vm: Entity | undefined): Entity {
  if (vm) return vm;
  throw new HostError('the VM has gone from the engine', 'refused', 'Apply again to make a new one.');
}

/** Devices can change only while it is neither booting, migrating nor locked. */
export async function atRest(host: Host, id: string): Promise<Entity> {
  const lost = ['not_responding', 'unknown'];
  const vm = present(await until(host, `/vms/${id}`, ({ status = '' }) => [...AT_REST, ...lost].includes(status)));
  if (AT_REST.includes(vm.status ?? '')) return vm;
  throw new HostError(`the VM is in status ${vm.status}`, 'unknown', 'Check its host, and apply again.');
}

/** Returns once it boots. Without a guest agent, `up` would take another minute. */
export async function start(host: Host, id: string, action: Fields = {}): Promise<void> {
  const path = `/vms/${id}`;
  if (!isRunning(present(await unlocked(host, path)))) await act(host, `${path}/start`, action);
  const vm = present(await until(host, path, ({ status }) => status !== 'wait_for_launch'));
  if (isDown(vm)) throw new HostError('the VM went down as it started', 'refused', "The engine's events say why.");
}

export async function powerOff(host: Host, id: string): Promise<void> {
  const vm = await unlocked(host, `/vms/${id}`);
  if (!vm || isDown(vm)) return;
  await unlessMissing(act(host, `/vms/${id}/stop`));
  await until(host, `/vms/${id}`, isDown);
}

/** Asks the guest, and cuts the power only after the timeout, and only if the spec allows it. */
export async function shutDown(host: Host, id: string, spec: VmSpec): Promise<void> {
  const { shutdown_timeout: ms = SHUTDOWN_MS, force_off = true } = spec;
  const path = `/vms/${id}`;
  const within = (test: (vm: Entity) => boolean) => until(host, path, (vm, isLate) => test(vm) || isLate, ms);
  // Asked before it is up, the engine would cut the power without a word.
  let vm = await within(({ status = '' }) => AT_REST.includes(status));
  if (vm?.status === 'up') {
    await act(host, `${path}/shutdown`);
    vm = await within(isDown);
  }
  if (!vm || isDown(vm)) return;
  const late = `${vm.name} did not shut down within ${formatDuration(ms)}`;
  if (!force_off)
    throw new HostError(late, 'refused', 'Shut it down yourself, raise shutdown_timeout, or remove force_off.');
  host.notice(`${late}, so its power was cut.`);
  await powerOff(host, id);
}
