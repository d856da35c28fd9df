import * as z from 'zod';
import type { Machine } from '../../../../../sdk/index.ts';
import { parseJsonReply } from '../../../../../transport/reply.ts';
import type { Host } from '../../../api/collection.ts';
import { list, pathOf, text } from '../../../api/collection.ts';
import { floatingIps } from '../../neutron/collections.ts';
import { portsOf } from '../../neutron/devices.ts';
import { servers } from '../collections.ts';
import { pairInterfaces } from './interfaces.ts';
import { powerOf } from './power.ts';
import { interfaceName, type Spec } from './schema.ts';

const CONSOLE_LINES = 50;

export async function openMachine(host: Host, { id, spec }: { id: string; spec: Spec }): Promise<Machine> {
  const pairs = await pairInterfaces(host, spec.interfaces, await portsOf(host, id));
  // A floating IP comes first, because it is the address that vmctl is most likely to reach.
  const read = async () => {
    const addresses = (await portsOf(host, id)).map(async (port) =>
      [
        ...(await list(host, floatingIps, { port_id: port.id })).map(({ name }) => name),
        ...port.fixed_ips.map(({ ip_address }) => ip_address),
      ].map((address) => ({ address, mac: port.mac_address })),
    );
    return (await Promise.all(addresses)).flat();
  };
  return {
    power: powerOf(host, id),
    interfaces: [...pairs]
      .filter(([, port]) => port.fixed_ips.length > 0)
      .map(([nic, port]) => ({ name: String(interfaceName(nic)), mac: port.mac_address })),
    sources: [{ name: 'Neutron', read }],
    async consoleLog() {
      const json = { 'os-getConsoleOutput': { length: CONSOLE_LINES } };
      const body = await host.client.call('Nova', 'POST', pathOf(servers, id, 'action'), { json });
      return parseJsonReply(z.object({ output: text }), body, 'Nova').output;
    },
  };
}
