import type { Power, PowerState } from '../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { HostError } from '../../../../util/errors.ts';
import { own } from '../../../../util/json.ts';
import { act, type Host, unlocked, until } from '../../api/calls.ts';
import type { Entity, Fields } from '../../api/entity.ts';
import { unlessMissing } from '../../api/faults.ts';
import type { VmStepContext } from './contexts.ts';
import { startOptions } from './first-boot.ts';
import type { VmSpec } from './schema.ts';

/**
 * Any other status is `busy`. That includes a booting VM, whose power the engine would cut if asked to shut it down.
 */
const STATES: Readonly<Record<string, PowerState>> = {
  up: 'running',
  down: 'stopped',
  paused: 'paused',
  suspended: 'saved',
};
const STEADY = Object.keys(STATES);

export const isRunning = ({ status }: Entity) => !['down', 'suspended', 'image_locked'].includes(status ?? 'down');
const isDown = ({ status }: Entity) => status === 'down';

function present(vm: Entity | undefined): Entity {
  if (vm) return vm;
  throw new HostError('the VM has gone from the engine', 'refused', 'Apply again to make a new one.');
}

/** Waits until the VM is not booting, migrating or locked, since its devices cannot change meanwhile. */
export async function untilSteady(host: Host, id: string): Promise<Entity> {
  const lost = ['not_responding', 'unknown'];
  const vm = present(await until(host, `/vms/${id}`, ({ status = '' }) => [...STEADY, ...lost].includes(status)));
  if (STEADY.includes(vm.status ?? '')) return vm;
  throw new HostError(`the VM is in status ${vm.status}`, 'unknown', 'Check its host, and apply again.');
}

/** `options` go with the start action. */
export function powerOf(host: Host, id: string, options: Fields = {}): Power {
  const path = `/vms/${id}`;
  return {
    traits: { savedMemoryBlocks: true },
    async state() {
      const vm = await host.client.get(path);
      return vm ? (own(STATES, vm.status ?? 'down') ?? 'busy') : 'missing';
    },
    // Returns as soon as the VM is booting. Without a guest agent, `up` would take another minute.
    async start() {
      if (!isRunning(present(await unlocked(host, path)))) await act(host, `${path}/start`, options);
      const vm = present(await until(host, path, ({ status }) => status !== 'wait_for_launch'));
      if (isDown(vm)) throw new HostError('the VM went down as it started', 'refused', "The engine's events say why.");
    },
    // The API has no resume action. A start resumes a paused VM.
    async resume() {
      await act(host, `${path}/start`);
    },
    async requestShutdown() {
      await act(host, `${path}/shutdown`);
    },
    async powerOff() {
      const vm = await unlocked(host, path);
      if (!vm || isDown(vm)) return;
      await unlessMissing(act(host, `${path}/stop`));
      await until(host, path, isDown);
    },
  };
}

export function powerPolicyFor(context: VmStepContext, id: string, spec: VmSpec): PowerPolicy {
  return new PowerPolicy(context, powerOf(context, id, startOptions(context, spec)), spec);
}
