import type { Power, PowerState } from '../../../../sdk/index.ts';
import { HostError } from '../../../../util/errors.ts';
import { own } from '../../../../util/json.ts';
import { act, type Host, unlocked, until } from '../../api/calls.ts';
import type { Entity, Fields } from '../../api/entity.ts';
import { unlessMissing } from '../../api/faults.ts';

/** Any other status is `busy`. Asked to shut down a VM that is not up yet, the engine would cut its power. */
const STATES: Readonly<Record<string, PowerState>> = {
  up: 'running',
  down: 'stopped',
  paused: 'paused',
  suspended: 'saved',
};
const AT_REST = Object.keys(STATES);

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

/** `startOptions` go with the start action. */
export function powerOf(host: Host, id: string, startOptions: Fields = {}): Power {
  const path = `/vms/${id}`;
  return {
    traits: { savedMemoryBlocks: true },
    async state() {
      const vm = await host.client.get(path);
      return vm ? (own(STATES, vm.status ?? 'down') ?? 'busy') : 'missing';
    },
    // Returns once it boots. Without a guest agent, `up` would take another minute.
    async start() {
      if (!isRunning(present(await unlocked(host, path)))) await act(host, `${path}/start`, startOptions);
      const vm = present(await until(host, path, ({ status }) => status !== 'wait_for_launch'));
      if (isDown(vm)) throw new HostError('the VM went down as it started', 'refused', "The engine's events say why.");
    },
    resume: async () => void (await act(host, `${path}/start`)),
    requestShutdown: async () => void (await act(host, `${path}/shutdown`)),
    async powerOff() {
      const vm = await unlocked(host, path);
      if (!vm || isDown(vm)) return;
      await unlessMissing(act(host, `${path}/stop`));
      await until(host, path, isDown);
    },
  };
}
