import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import type { DomainCreateContext, DomainStepContext, DomainWriteContext } from './contexts.ts';
import { bootingPowerOf } from './machine.ts';
import { reservationsOf, reserve, withMacs } from './reservations.ts';
import { handleOf, readDefinition } from './xml/definition.ts';
import { interfacesIn } from './xml/interfaces.ts';
import { defineNew } from './xml/write.ts';

export function setAutostart(context: DomainStepContext, domain: DomainHandle, on: boolean) {
  return context.step('autostart', () => context.client.call(domains.setAutostart, { domain, on: Number(on) }));
}

/** The steps after a domain has been defined: reservations, autostart and the first start. */
export async function finishCreate(context: DomainWriteContext, domain: DomainHandle): Promise<void> {
  const { spec } = context;
  if (spec.interfaces.some(({ ip }) => ip) || reservationsOf(context.object).length > 0)
    await reserve(context, withMacs(spec, interfacesIn(await readDefinition(context, domain))));
  if (spec.autostart) await setAutostart(context, domain, true);
  if (spec.running) await new PowerPolicy(context, bootingPowerOf(context, domain), spec).start();
}

export async function create(context: DomainCreateContext): Promise<void> {
  const { spec, object } = context;
  const id = await context.make('define', async () => (await defineNew(context, object.mark.token)).uuid);
  // An earlier attempt may have defined it from another spec. The update that follows reads back what is still due.
  if (!context.resumed) await finishCreate(context, handleOf({ spec, id }));
}
