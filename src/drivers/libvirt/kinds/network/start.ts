import { randomBytes } from 'node:crypto';
import { HostError } from '../../../../util/errors.ts';
import { find, serialise } from '../../../../util/xml.ts';
import { LibvirtError } from '../../api/rpc/errors.ts';
import { type NetworkHandle, networks } from '../../api/rpc/procedures.ts';
import type { Host } from '../shared/lookup.ts';
import { readNetwork } from './entries.ts';

const LEFT_BEHIND = /creating bridge interface (vm-[\da-f]{12}): File exists|in use by interface (vm-[\da-f]{12})/;

/**
 * A daemon that is killed while it starts a network leaves the bridge behind, and no call can remove it. The network
 * then gets a new bridge, unless the old one already holds its subnet.
 */
export async function startNetwork(host: Host, network: NetworkHandle): Promise<void> {
  const { client, notice } = host;
  try {
    await client.call(networks.start, network);
  } catch (error) {
    const [, bare, addressed] = (error instanceof LibvirtError && LEFT_BEHIND.exec(error.message)) || [];
    if (addressed) {
      const remedy = `If no network has that bridge, remove it on the host: ip link delete ${addressed}`;
      throw new HostError((error as LibvirtError).message, 'refused', remedy);
    }
    if (!bare) throw error;
    const xml = await readNetwork(host, network);
    Object.assign(find(xml, 'bridge')?.attributes ?? {}, { name: `vm-${randomBytes(6).toString('hex')}` });
    await client.call(networks.define, serialise(xml));
    notice(
      `libvirt left the bridge ${bare} behind, so ${network.name} has a new one. Remove it with: ip link delete ${bare}`,
    );
    await client.call(networks.start, network);
  }
}
