/** The primitives of a domain that `toolkit/machine` builds on. */

import { open } from 'node:fs/promises';
import type { Machine, Power } from '../../../../sdk/index.ts';
import { notingLeases } from '../../../../toolkit/machine/evidence.ts';
import type { JsonObject } from '../../../../util/json.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import type { Host } from '../shared/lookup.ts';
import { agentAnswers, declaredAddresses, hasSent, leasesOf, sourcesFor } from './addresses.ts';
import type { DomainStepContext, TrackedDomain } from './contexts.ts';
import { hostOnlyNetworkOf } from './host-only.ts';
import { powerOf } from './power.ts';
import { withMacs } from './reservations.ts';
import { readDefinition } from './xml/definition.ts';
import { labelDevices } from './xml/identity.ts';
import { interfacesIn } from './xml/interfaces.ts';

const LOG_TAIL_BYTES = 16_384;

/** libvirt cannot fetch a file, so the log is found only if vmctl runs on the hypervisor itself. */
async function tailOfLog(path: string): Promise<string> {
  const file = await open(path);
  try {
    const position = Math.max(0, (await file.stat()).size - LOG_TAIL_BYTES);
    const { buffer, bytesRead } = await file.read({ buffer: Buffer.alloc(LOG_TAIL_BYTES), position });
    const text = buffer.toString('utf8', 0, bytesRead);
    // The first line may begin in the middle of a secret, which would then not be masked.
    return position > 0 ? text.replace(/^.*/, '') : text;
  } finally {
    await file.close();
  }
}

export async function openMachine(host: Host, object: TrackedDomain & { id: string }): Promise<Machine> {
  const { client } = host;
  const { spec } = object;
  const domain = await client.call(domains.byUuid, object.id);
  const xml = await readDefinition(host, domain);
  labelDevices(xml, spec);
  const interfaces = withMacs(spec, interfacesIn(xml));
  const log = client.tunnel ? undefined : spec.serial_log;
  return {
    power: powerOf(host, domain),
    interfaces,
    sources: [...sourcesFor(host, domain, interfaces, spec.agent !== false), ...declaredAddresses(object, interfaces)],
    hasSent: (mac) => hasSent(host, domain, interfaces, mac),
    hostOnlyNetwork: (address, mac) => hostOnlyNetworkOf(host, interfaces, address, mac),
    agent: () => agentAnswers(host, domain),
    tunnel: client.tunnel,
    consoleLog: log === undefined ? undefined : () => tailOfLog(log),
  };
}

/** The power primitives for a step that may start the domain. */
export function bootingPowerOf(context: DomainStepContext, domain: DomainHandle): Power {
  return notingLeases(context, powerOf(context, domain), async () => {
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
