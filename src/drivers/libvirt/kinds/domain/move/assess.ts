/** What a plan says about the move of a domain. */
import type { MoveAssessment } from '../../../../../sdk/index.ts';
import { attributeAt, type Element, find, findAll } from '../../../../../util/xml.ts';
import { domains } from '../../../api/rpc/procedures.ts';
import { findByUuid } from '../../shared/lookup.ts';
import { networkNamed } from '../reservations.ts';
import { hasSavedMemory } from '../storage/saved-memory.ts';
import { readDefinition, readLive } from '../xml/definition.ts';
import { describeDevice } from '../xml/identity.ts';
import { pluggedByHand } from '../xml/pluggable.ts';
import type { DomainAssessContext as Context } from './contexts.ts';
import { labelled } from './definition.ts';
import { filesInUse } from './media.ts';
import { hasLastingJob, obstacleToMigration } from './obstacles.ts';
import { mayGetOtherFirmware } from './platform.ts';
import { refusalsOf } from './refusals.ts';

async function liveCaveats({ client, source }: Context, running: Element): Promise<string[]> {
  const { migration_address, migration_tls = true } = client.migration;
  const way = migration_tls
    ? "over TLS, which needs QEMU's certificates on both hosts"
    : 'unencrypted, since migration_tls is off';
  const caveats = [`Its memory and disks go to ${migration_address} ${way}. If that fails, it runs on where it is.`];
  for (const nic of findAll(running, 'devices/interface')) {
    const network = await networkNamed(source, attributeAt(nic, 'source', 'network') ?? '');
    if (nic.attributes.type === 'user' || find(network?.xml, 'ip'))
      return [...caveats, 'It keeps its addresses, but its network ends at each host, so open connections break.'];
  }
  return caveats;
}

async function coldCaveats(context: Context, xml: Element): Promise<string[]> {
  const caveats = findAll(xml, 'devices/filesystem').map(
    (share) => `The files of its ${describeDevice(share)} are not copied. It shows the folder of the target.`,
  );
  if (await mayGetOtherFirmware(context.source, context, xml))
    caveats.push('The hosts have different UEFI firmware, and its NVRAM may not fit the one that the target picks.');
  return caveats;
}

export async function assess(context: Context): Promise<MoveAssessment> {
  const { source, spec, cold } = context;
  const refuse = (message: string, remedy: string): MoveAssessment => {
    context.refuse({ path: ['provider'], message, remedy });
    return { impact: 'restart' };
  };
  const domain = await findByUuid(source, domains, source.id);
  if (!domain)
    return refuse(
      'it is no longer defined on its host',
      'Apply with the former provider first, which defines it again.',
    );
  const journey = { source, spec, carriedIds: context.carried.map(({ id }) => id) };
  const stored = labelled(await readDefinition(source, domain), source.object);
  const xml = domain.id === -1 ? undefined : labelled(await readLive(source, domain), source.object);
  const refusals = await refusalsOf(context, journey, domain, stored, xml);
  for (const { message, remedy } of refusals) refuse(message, remedy);
  const caveats = await coldCaveats(context, xml ?? stored);
  if (await hasSavedMemory(source, domain))
    return { impact: 'restart', caveats: [...caveats, 'It is resumed from its saved memory, and shut down.'] };
  if (!xml || refusals.length > 0) return { impact: xml ? 'restart' : 'none', caveats };

  if (await hasLastingJob(context, domain))
    return refuse(
      'a job, such as a backup, is working on it',
      `Let that finish, or run "virsh domjobabort ${domain.name}".`,
    );
  const obstacle = !cold && (await obstacleToMigration(context, { domain, xml, files: filesInUse(journey, xml) }));
  if (!cold && !obstacle) return { impact: 'live', caveats: await liveCaveats(context, xml) };
  for (const device of pluggedByHand(stored, xml))
    refuse(
      `a shutdown would drop its ${describeDevice(device)}, which was attached to the running machine only`,
      'Attach it with "--config" too, or detach it.',
    );
  return { impact: 'restart', caveats: obstacle ? [`It cannot move live: ${obstacle}.`, ...caveats] : caveats };
}
