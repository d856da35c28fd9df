/** The primitives of a domain that `toolkit/machine` builds on. */

import type { Machine, Power } from '../../../../sdk/index.ts';
import { notingLeases } from '../../../../toolkit/machine/evidence.ts';
import type { JsonObject } from '../../../../util/json.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import type { Host } from '../shared/lookup.ts';
import { agentAnswers, declaredAddresses, hasSent, leasesOf, sourcesFor } from './addresses.ts';
import { consoleOf } from './console/console.ts';
import type { DomainStepContext, TrackedDomain } from './contexts.ts';
import { hostOnlyNetworkOf } from './host-only.ts';
import { powerOf } from './power.ts';
import { withMacs } from './reservations.ts';
import { readDefinition } from './xml/definition.ts';
import { labelDevices } from './xml/identity.ts';
import { interfacesIn } from './xml/interfaces.ts';

export async function openMachine(host: Host, object: TrackedDomain & { id: string }): Promise<Machine> {
  const { client } = host;
  const { spec } = object;
  const domain = await client.call(domains.byUuid, object.id);
  const xml = await readDefinition(host, domain);
  labelDevices(xml, spec);
  const interfaces = withMacs(spec, interfacesIn(xml));
  return {
    power: powerOf(host, domain),
    interfaces,
    sources: [
      ...sourcesFor(host, domain, interfaces, spec.agent !== false, object),
      ...declaredAddresses(object, interfaces),
    ],
    hasSent: (mac) => hasSent(host, domain, interfaces, mac),
    hostOnlyNetwork: (address, mac) => hostOnlyNetworkOf(host, interfaces, address, mac),
    agent: () => agentAnswers(host, domain),
    tunnel: client.tunnel,
    ...consoleOf(host, domain, xml),
  };
}

/** The power primitives for a step that may start the domain. */
export function bootingPowerOf(context: DomainStepContext, domain: DomainHandle): Power {
  const power = powerOf(context, domain);
  const start = async () => {
    if (context.object.notes.brought) await context.note({ brought: undefined });
    await power.start();
  };
  return notingLeases(context, { ...power, start }, async () => {
    const xml = await readDefinition(context, domain);
    // An imported domain has no labels until its mark has been written.
    for (const spec of context.object.formerSpecs) labelDevices(xml, spec, context.object.mark);
    return leasesOf(context, interfacesIn(xml));
  });
}

/** If the hypervisor is reached by SSH, returns it as the jump host for its guests. */
export function jumpHostOf({ uri }: JsonObject): string | undefined {
  return /^\w+\+(?:lib)?ssh2?:\/\/([^/?]+)/.exec(String(uri))?.[1];
}
