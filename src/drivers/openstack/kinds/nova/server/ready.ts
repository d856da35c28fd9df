import * as z from 'zod';
import type { ReadyContext } from '../../../../../sdk/kind.ts';
import { guestReady } from '../../../../../toolkit/machine/readiness/ready.ts';
import { parseJsonReply } from '../../../../../transport/reply.ts';
import type { OpenStackClient } from '../../../api/client.ts';
import { existing, list, pathOf, text } from '../../../api/collection.ts';
import { floatingIps } from '../../neutron/collections.ts';
import { portsOf } from '../../neutron/devices.ts';
import { servers } from '../collections.ts';
import { faultOf, isRunning } from './actions.ts';
import { pairInterfaces } from './interfaces.ts';
import { interfaceName, type Spec } from './schema.ts';

const CONSOLE_LINES = 50;

export async function serverReady(context: ReadyContext<OpenStackClient, Spec>): Promise<void> {
  const { id, spec, client } = context;
  const pairs = await pairInterfaces(context, spec.interfaces, await portsOf(context, id));
  // A floating IP comes first, since it is the one that this machine is likely to reach.
  const read = async () => {
    const addresses = (await portsOf(context, id)).map(async (port) =>
      [
        ...(await list(context, floatingIps, { port_id: port.id })).map(({ name }) => name),
        ...port.fixed_ips.map(({ ip_address }) => ip_address),
      ].map((address) => ({ address, mac: port.mac_address })),
    );
    return (await Promise.all(addresses)).flat();
  };
  await guestReady(context, {
    interfaces: [...pairs]
      .filter(([, port]) => port.fixed_ips.length > 0)
      .map(([nic, port]) => ({ name: String(interfaceName(nic)), mac: port.mac_address })),
    sources: [{ name: 'Neutron', read }],
    async halted() {
      const server = await existing(context, servers, id);
      if (isRunning(server)) return undefined;
      return server.status === 'ERROR' ? faultOf(server) : `it is ${server.status}`;
    },
    async consoleLog() {
      const json = { 'os-getConsoleOutput': { length: CONSOLE_LINES } };
      const body = await client.call('Nova', 'POST', pathOf(servers, id, 'action'), { json });
      return parseJsonReply(z.object({ output: text }), body, 'Nova').output;
    },
  });
}
