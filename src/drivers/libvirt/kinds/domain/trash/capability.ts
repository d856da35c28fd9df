/** Keeps a domain, and restores it. A domain that has its trash name has nothing left under its old one. */
import type { Assessment, KeepContext, ObjectContext, TrashCapability } from '../../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { trashLabel, trashName } from '../../../../../toolkit/trash.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { findByUuid, type Host } from '../../shared/lookup.ts';
import { writeMark } from '../../shared/mark.ts';
import type { DomainNotes, DomainWriteContext, TrackedDomain } from '../contexts.ts';
import { setAutostart } from '../create.ts';
import { setName } from '../move/rename.ts';
import { switchOff } from '../move/spare.ts';
import { readOutline } from '../outline.ts';
import { isActive, powerOf } from '../power.ts';
import { reserve } from '../reservations.ts';
import type { DomainSpec } from '../schema.ts';
import { thawIfFrozen } from '../snapshots/freeze.ts';
import { hasSavedMemory, resumeIfSaved } from '../storage/saved-memory.ts';
import { define, readDefinition, readLive } from '../xml/definition.ts';
import { refreshSources } from '../xml/drives.ts';
import { describeDevice, labelDevices } from '../xml/identity.ts';
import { pluggedByHand } from '../xml/pluggable.ts';
import { findKept } from './find.ts';
import { copyNvram, dropSpareNvram, hasImpliedNvram, nvramOf } from './nvram.ts';
import { isParked, park, unparked } from './parking.ts';

async function assess(host: Host, object: TrackedDomain & { readonly id: string }): Promise<Assessment> {
  const domain = await findByUuid(host, domains, object.id);
  if (!domain) return { caveat: 'it is no longer defined, so only its disks are kept' };
  const xml = await readOutline(host, domain);
  if (hasImpliedNvram(xml) && !(await nvramOf(host, object, xml)))
    return { refusal: 'libvirt does not tell where a session on another machine has its NVRAM' };
  if (await hasSavedMemory(host, domain)) return { caveat: 'it is resumed from its saved memory, and shut down' };
  const plugged = domain.id === -1 ? [] : pluggedByHand(xml, await readLive(host, domain)).map(describeDevice);
  if (plugged.length === 0) return {};
  return { caveat: `it comes back without what only the running machine has: ${plugged.join(', ')}` };
}

/** libvirt renames neither a running domain nor one with saved memory. */
export async function shutDown(context: DomainWriteContext, domain: DomainHandle): Promise<void> {
  if (context.object.spare) return switchOff(context, domain);
  const power = new PowerPolicy(context, powerOf(context, domain), context.spec);
  await resumeIfSaved(context, domain, power);
  await thawIfFrozen(context, domain);
  if (await isActive(context, domain)) await power.shutDown();
}

async function keep(context: KeepContext<LibvirtClient, DomainSpec, DomainNotes>): Promise<void> {
  const { client, object, spec } = context;
  const domain = await findByUuid(context, domains, context.id);
  if (!domain) return reserve(context, []);
  // A running domain that somebody has undefined would vanish at its shutdown.
  if (!(await client.call(domains.isPersistent, domain)))
    await context.step('define', async () => define(context, await readDefinition(context, domain)));
  await shutDown(context, domain);
  if (await client.call(domains.autostart, domain)) await setAutostart(context, domain, false);
  await reserve(context, []);

  const xml = await readDefinition(context, domain);
  if (!isParked(xml)) {
    const nvram = await nvramOf(context, object, xml);
    if (nvram && nvram.own !== nvram.kept) await copyNvram(context, nvram, nvram.own, nvram.kept);
    for (const former of object.formerSpecs) labelDevices(xml, former, object.mark);
    writeMark(xml, object.mark);
    park(xml, trashLabel(spec.name, context.until), nvram && `${nvram.folder}/${nvram.kept}`);
    await context.step('let go', () => define(context, xml));
  }
  await dropSpareNvram(context, xml);
  await setName(context, domain, trashName(spec.name, object.mark));
}

export async function restore(context: ObjectContext<LibvirtClient, DomainSpec, DomainNotes>): Promise<void> {
  const { object, spec } = context;
  const domain = await findByUuid(context, domains, context.id);
  if (!domain) return;
  let xml = await readDefinition(context, domain);
  if (isParked(xml) || domain.name === trashName(object.spec.name, object.mark)) {
    // Somebody may have started it in the trash.
    await shutDown(context, domain);
    await setName(context, domain, spec.name);
    const kept = await readDefinition(context, domain);
    const nvram = await nvramOf(context, object, kept);
    if (nvram && nvram.own !== nvram.kept) await copyNvram(context, nvram, nvram.kept, nvram.own);
    xml = unparked(kept);
    await refreshSources(context, xml, spec);
    await context.step('take back', () => define(context, xml));
  }
  await dropSpareNvram(context, xml);
}

export const trash: TrashCapability<LibvirtClient, DomainSpec, DomainNotes> = { assess, keep, restore, find: findKept };
