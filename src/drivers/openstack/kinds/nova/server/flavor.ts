/** Choosing a server's flavor, and resizing to it. */

import * as z from 'zod';
import { HostError, UserError } from '../../../../../util/errors.ts';
import { formatSize, MiB } from '../../../../../util/units.ts';
import { type Host, listAll, pathOf, text } from '../../../api/collection.ts';
import { retryOnConflict, waitFor } from '../../../api/waits.ts';
import { findOne } from '../../shared/references.ts';
import { type Flavor, flavors, type Server, servers } from '../collections.ts';
import { act, idleServer, throwIfFailed } from './actions.ts';
import type { Spec } from './schema.ts';

/** Returns the named flavor, or else the smallest that fits. Among equals, those with a root disk come first. */
export async function chooseFlavor(
  host: Host,
  { flavor, vcpus = 1, memory = 0 }: Pick<Spec, 'flavor' | 'vcpus' | 'memory'>,
): Promise<Flavor> {
  if (flavor) return findOne(host, flavors, flavor);
  const [smallest] = (await listAll(host, flavors))
    .filter((one) => one.vcpus >= vcpus && one.ram * MiB >= memory)
    .sort(
      (a, b) =>
        a.vcpus - b.vcpus ||
        a.ram - b.ram ||
        Number(!a.disk) - Number(!b.disk) ||
        a.disk - b.disk ||
        a.name.localeCompare(b.name),
    );
  if (smallest) return smallest;
  throw new UserError(
    `no flavor has ${vcpus} vCPUs and ${formatSize(memory)} of memory`,
    'Ask for less, or see "openstack flavor list".',
  );
}

/** A server holds a copy of its flavor, without the id. */
function hasFlavor({ flavor: held }: Server, { name, vcpus, ram, disk }: Flavor): boolean {
  return held?.original_name === name && held.vcpus === vcpus && held.ram === ram && held.disk === disk;
}

const events = z.object({ instanceActions: z.array(z.object({ action: z.string(), request_id: text })) });

export async function resize(host: Host, id: string, flavor: Flavor): Promise<void> {
  const confirmed = (server: Server) =>
    server.status !== 'VERIFY_RESIZE'
      ? server
      : host.client.call('Nova', 'POST', pathOf(servers, id, 'action'), { json: { confirmResize: null } }).then(() =>
          waitFor(host, async () => {
            const now = await idleServer(host, id);
            return now.status !== 'VERIFY_RESIZE' && now;
          }),
        );
  const server = await retryOnConflict(host, async () => {
    const before = await confirmed(await idleServer(host, id));
    return hasFlavor(before, flavor) ? before : confirmed(await act(host, id, { resize: { flavorRef: flavor.id } }));
  });
  throwIfFailed(server);
  if (hasFlavor(server, flavor)) return;
  const { instanceActions } = await host.client.read('Nova', pathOf(servers, id, 'os-instance-actions'), events);
  const request = instanceActions.find(({ action }) => action === 'resize')?.request_id ?? 'unknown';
  throw new HostError(
    `Nova gave up the resize to ${flavor.name} (request ${request}), and the server keeps its size`,
    'refused',
    'Most often no host has room, or the new root disk is smaller. Choose another flavor.',
  );
}
