import { referencesIn } from '../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { equal } from '../../../../util/json.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import { findByUuid } from '../shared/lookup.ts';
import type { DomainCreateContext, DomainStepContext, DomainWriteContext } from './contexts.ts';
import { bootingPowerOf } from './machine.ts';
import { reservationsOf, reserve, withMacs } from './reservations.ts';
import { defineNew, handleOf, readDefinition } from './xml/definition.ts';
import { interfacesIn } from './xml/interfaces.ts';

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
  const found = context.resumed ? await findByUuid(context, domains, id) : handleOf({ spec, id });
  // An interrupted create left a definition that may be gone, or may refer to objects that have since been
  // replaced. Do not start it: the update that follows fixes it.
  const isStale = context.resumed && found?.id === -1 && !equal(referencesIn(spec), referencesIn(object.spec));
  if (found && !isStale) await finishCreate(context, found);
}
