/** A VM's placement. Under `keep_data`, one that runs on a host outside it is migrated. */

import { hasUnknown } from '../../../../../sdk/index.ts';
import { HostError, isDefinite, messageOf } from '../../../../../util/errors.ts';
import { formatSize } from '../../../../../util/units.ts';
import { act, type Host, listed } from '../../../api/calls.ts';
import type { Entity, Fields } from '../../../api/entity.ts';
import { unlessForbidden } from '../../../api/faults.ts';
import { hostLinks, matching } from '../../shared/names.ts';
import { bookingsOf } from '../../shared/room.ts';
import type { VmCheckContext, VmUpdateContext } from '../contexts.ts';
import { nicsOf } from '../devices/nics.ts';
import { editVm } from '../next-run.ts';
import { untilSteady } from '../power.ts';
import type { VmSpec } from '../schema.ts';
import { cpuCount, topologyOf } from '../settings.ts';

type Placement = NonNullable<VmSpec['placement']>;

const path = ['placement'];
const STOP_IT = 'Or apply it with "running: false", and start it again.';

export async function placementFields(host: Host, { affinity, hosts }: Placement): Promise<Fields> {
  return { placement_policy: { affinity, hosts: await hostLinks(host, hosts) } };
}

/** The hosts that it must migrate to one of. None if it may stay. Only an administrator sees where a VM runs. */
async function destinationsOf(host: Host, vm: Entity, { hosts }: Placement): Promise<Entity[]> {
  const now = vm.link('host');
  if (!now || hosts.length === 0 || !(await host.client.isAdministrator())) return [];
  const all = await listed(host, '/hosts');
  const named = hosts.flatMap((name) => matching(all, name));
  return named.some(({ id }) => id === now) ? [] : named;
}

/** An external network, such as one of OVN, is on no host's NICs. */
async function missingNetworks(host: Host, vm: Entity, target: Entity): Promise<string[]> {
  const wired = (await listed(host, `/hosts/${target.id}/networkattachments`)).map((one) => one.link('network'));
  const used = (await nicsOf(host, vm.id)).map(({ plugged, network }) => plugged && network?.$to);
  return (await listed(host, '/networks'))
    .filter((one) => used.includes(one.id) && !wired.includes(one.id) && !one.link('external_provider'))
    .map(({ name }) => name);
}

/** Says why the engine's scheduler would not give the VM this host. */
async function unfitness(host: Host, vm: Entity, target: Entity): Promise<string | undefined> {
  if (target.status !== 'up') return `is in status ${target.status}`;
  const missing = await missingNetworks(host, vm, target);
  if (missing.length > 0) return `lacks the network ${missing.join(', ')}`;
  const { sockets, cores, threads } = topologyOf(target);
  const cluster = matching(await listed(host, '/clusters'), target.link('cluster'))[0];
  const cpus = sockets * cores * (cluster?.flag('threads_as_cores') ? threads : 1);
  const isTooSmall = target.text('cpu/topology/sockets') && cpus < cpuCount(vm);
  return isTooSmall ? `has ${cpus} CPUs, and the VM has ${cpuCount(vm)}` : undefined;
}

/** Takes the VM's memory from what the plan has left on the host, or says why it cannot. */
function bookMemory(booked: Map<string, number>, vm: Entity, target: Entity): string | undefined {
  const [taken = 0, memory = 0] = [booked.get(target.id), vm.number('memory')];
  const free = (target.number('max_scheduling_memory') ?? Infinity) - taken;
  if (free < memory) return `has ${formatSize(free)} of memory left, and the VM has ${formatSize(memory)}`;
  booked.set(target.id, taken + memory);
  return undefined;
}

async function checkMigration(context: VmCheckContext, vm: Entity, source: Entity, destinations: Entity[]) {
  const devices = (await unlessForbidden(context.client.list(`/vms/${vm.id}/hostdevices`))) ?? [];
  if (devices.length > 0)
    return context.refuse({
      path,
      message: `it cannot migrate with the host device ${devices.map(({ name }) => name).join(', ')}`,
      remedy: 'Remove its host devices in the engine first.',
    });
  const reasons: string[] = [];
  for (const target of destinations) {
    const reason = (await unfitness(context, vm, target)) ?? bookMemory(await bookingsOf(context), vm, target);
    if (reason) {
      reasons.push(`${target.name} ${reason}`);
      continue;
    }
    // The API shows a CPU's model, and not the flags that the engine compares.
    if (vm.text('cpu/mode') === 'host_passthrough' && target.text('cpu/name') !== source.text('cpu/name'))
      context.warn({
        path,
        message: `it has the CPU of ${source.name}, and ${target.name} has another model, which the engine refuses if it lacks a flag`,
        remedy: `Choose a host with the same model. ${STOP_IT}`,
      });
    return context.notice(`${vm.name} migrates live from ${source.name} to ${target.name}.`);
  }
  context.refuse({ path, message: `it cannot migrate: ${reasons.join('; ')}`, remedy: 'Choose another host.' });
}

export async function checkPlacement(context: VmCheckContext, vm: Entity): Promise<void> {
  const { spec, impact } = context;
  // A VM that the update stops takes its placement while it is off.
  if (!spec.placement || hasUnknown(spec.placement) || spec.running === false || impact === 'restart') return;
  const placement = spec.placement as Placement;
  const destinations = await destinationsOf(context, vm, placement);
  const [source] = destinations.length > 0 ? matching(await listed(context, '/hosts'), vm.link('host')) : [];
  if (!source) return;
  if (context.object?.keepsData) return checkMigration(context, vm, source, destinations);
  const remedy = `Set lifecycle.keep_data to migrate it. ${STOP_IT}`;
  if ((placement.affinity ?? vm.text('placement_policy/affinity')) === 'pinned')
    context.refuse({ path, message: `it runs on ${source.name}, so it cannot be pinned elsewhere`, remedy });
  else context.warn({ path, message: `it goes on running on ${source.name}`, remedy });
}

/** Tries each host in turn, since the engine also knows of affinity groups and CPU flags. */
async function migrate(context: VmUpdateContext, placement: Placement): Promise<void> {
  const vm = await untilSteady(context, context.id);
  const reasons: string[] = [];
  for (const target of await destinationsOf(context, vm, placement)) {
    context.progress(`migrating to ${target.name}`);
    try {
      // Without force, the engine leaves a VM that is `user_migratable`.
      await act(context, `/vms/${vm.id}/migrate`, { host: { id: target.id }, force: true });
    } catch (error) {
      if (!isDefinite(error)) throw error;
      reasons.push(`${target.name}: ${messageOf(error)}`);
      continue;
    }
    if ((await untilSteady(context, vm.id)).link('host') === target.id) return;
    reasons.push(`${target.name}: the migration failed`);
  }
  if (reasons.length === 0) return;
  throw new HostError(
    `it could not migrate to ${reasons.join('; ')}`,
    'refused',
    `See the engine's events. ${STOP_IT}`,
  );
}

/** The engine neither migrates a pinned VM, nor pins a VM to hosts that it does not run on. */
async function migrateUnpinned(context: VmUpdateContext, vm: Entity, placement: Placement): Promise<void> {
  if (vm.text('placement_policy/affinity') !== 'pinned')
    return context.step('migrate', () => migrate(context, placement));
  const hosts = vm.links('placement_policy/hosts/host');
  const setAffinity = (step: string, affinity: Placement['affinity']) =>
    context.step(step, async () =>
      editVm(context, await untilSteady(context, vm.id), await placementFields(context, { hosts, affinity })),
    );
  await context.note({ unpinned: true });
  await setAffinity('unpin', 'user_migratable');
  try {
    await context.step('migrate', () => migrate(context, placement));
  } catch (error) {
    if (isDefinite(error)) await setAffinity('pin again', 'pinned');
    throw error;
  }
}

/** Waits first for a migration that a killed run has left going. */
export async function place(context: VmUpdateContext): Promise<void> {
  const { id, spec } = context;
  const { hosts, affinity }: Placement = spec.placement ?? { hosts: [], affinity: 'migratable' };
  const vm = await untilSteady(context, id);
  if (context.object.keepsData && (await destinationsOf(context, vm, { hosts })).length > 0)
    await migrateUnpinned(context, vm, { hosts });
  const { unpinned } = context.object.notes;
  const fields = await placementFields(context, { hosts, affinity: affinity ?? (unpinned && 'pinned') });
  await context.step('place', async () => editVm(context, await untilSteady(context, id), fields));
  if (unpinned) await context.note({ unpinned: undefined });
}
