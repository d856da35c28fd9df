/** Takes a domain out of service, and makes its copy on another host. */

import type { ObjectContext } from '../../../../../sdk/index.ts';
import { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { UserError } from '../../../../../util/errors.ts';
import type { Element } from '../../../../../util/xml.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { findByUuid } from '../../shared/lookup.ts';
import { touchedBy } from '../../shared/xml/edit.ts';
import { currentAddresses } from '../addresses.ts';
import type { DomainNotes } from '../contexts.ts';
import { setAutostart } from '../create.ts';
import { isActive, isPausedByMigration, powerOf } from '../power.ts';
import { reserve, withMacs } from '../reservations.ts';
import type { DomainSpec } from '../schema.ts';
import { thawIfFrozen } from '../snapshots/freeze.ts';
import { shutDown } from '../trash/capability.ts';
import { define, handleOf, readDefinition, readLive } from '../xml/definition.ts';
import { interfacesIn } from '../xml/interfaces.ts';
import { writeSpec } from '../xml/write.ts';
import type { DomainCopyContext } from './contexts.ts';
import { type FileMap, journeyOf, labelled, mapFiles, retarget } from './definition.ts';
import { copyFirmwareState, refuseIfTaken } from './firmware-state.ts';
import { volumeAt } from './foreign-files.ts';
import { copyHistory } from './history.ts';
import { disksToMigrate, filesInUse, isCarried } from './media.ts';
import { migrate } from './migrate.ts';
import { platformChanges } from './platform.ts';
import { uuidIsTaken, withArriving } from './spare.ts';
import { refuseOtherFiles, sealSource } from './unchanged.ts';

export async function standDown(
  context: ObjectContext<LibvirtClient, DomainSpec, DomainNotes> & { readonly live: boolean },
): Promise<void> {
  const { client } = context;
  const domain = handleOf(context);
  // A running domain that somebody has undefined would vanish as it stops, and its TPM state with it.
  if (!(await client.call(domains.isPersistent, domain)))
    await context.step('define', async () => define(context, await readDefinition(context, domain)));
  if (await client.call(domains.autostart, domain)) await setAutostart(context, domain, false);
  if (!context.live) return shutDown(context, domain);
  // An earlier move has left it so, and its copy is gone. QEMU does not migrate it again until it has run.
  if (await isPausedByMigration(context, domain))
    await new PowerPolicy(context, powerOf(context, domain), context.spec).start();
  await thawIfFrozen(context, domain);
}

async function definitionFor(context: DomainCopyContext, stored: Element, files: FileMap): Promise<Element> {
  const xml = await retarget(context, structuredClone(stored), files);
  // The target may lack the former machine type or accelerator, so these changes cannot wait for the update.
  const changes = platformChanges(stored, context.spec).map((field) => ({ path: [field] }));
  if (changes.length > 0) await writeSpec(context, xml, { touched: touchedBy(changes), cold: true });
  return withArriving(xml, context.live);
}

/** The plan could not see the files that it was yet to make. */
async function refuseOtherMedia(context: DomainCopyContext, running: Element, files: FileMap): Promise<void> {
  for (const { what, path } of filesInUse(journeyOf(context), running).filter((file) => !isCarried(file))) {
    const [here, there] = [await volumeAt(context.source, path), files.get(path)?.facts];
    if (here && there && here.capacityBytes !== there.capacityBytes)
      throw new UserError(
        `its ${what} is ${path}, and cannot become ${there.path} under the running guest`,
        'Apply that change first, or remove migration_address to move it with a restart.',
      );
  }
}

/** The target's DHCP server learns of the guest only when that renews its lease. */
async function noteAddresses(context: DomainCopyContext, stored: Element): Promise<void> {
  const { source } = context;
  const nics = withMacs(source.spec, interfacesIn(stored));
  const domain = await source.client.call(domains.byUuid, source.id);
  const found = await currentAddresses(source, domain, nics, source.spec.agent !== false, source.object);
  const brought = nics.flatMap(({ mac }, at) => (mac && found[at] ? { mac, address: found[at] } : []));
  if (brought.length > 0) await context.note({ brought });
}

async function defineCopy(context: DomainCopyContext, xml: Element): Promise<DomainHandle> {
  const { source, spec } = context;
  // A definition with the same name and UUID would silently be replaced.
  const other = await findByUuid(context, domains, source.id);
  if (other) throw uuidIsTaken(other);
  await refuseIfTaken(context, xml);
  await context.note({ uuid: source.id });
  return handleOf({ spec, id: await context.make('define', async () => (await define(context, xml)).uuid) });
}

export async function copy(context: DomainCopyContext): Promise<void> {
  const { source, spec, live } = context;
  const original = handleOf(source);
  const stored = labelled(await readDefinition(source, original), source.object);
  const running = live ? labelled(await readLive(source, original), source.object) : undefined;
  await refuseOtherFiles(context, stored, running);
  const files = await mapFiles(context, running ? [stored, running] : [stored]);
  if (running) await refuseOtherMedia(context, running, files);
  const xml = await definitionFor(context, stored, files);
  const domain = await defineCopy(context, xml);
  await copyFirmwareState(context, stored, xml);
  // A guest that arrives live may renew its lease at once.
  await reserve(context, withMacs(spec, interfacesIn(xml)));
  if (running) {
    await noteAddresses(context, stored);
    const disks = disksToMigrate(filesInUse(journeyOf(context), running));
    return migrate(context, domain, files, disks, () => sealSource(context, stored));
  }
  await copyHistory(context, domain, files);
  if (await isActive(source, original))
    throw new UserError('it was started on the source while it was copied', 'Apply again.');
  await sealSource(context, stored);
}
