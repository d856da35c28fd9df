/** Finds the disk that a volume is captured from. */
import type { Reference } from '../../../../../sdk/index.ts';
import { UserError } from '../../../../../util/errors.ts';
import { suggest } from '../../../../../util/suggest.ts';
import { findAll } from '../../../../../util/xml.ts';
import { domains } from '../../../api/rpc/procedures.ts';
import { readDefinition, readLive } from '../../domain/xml/definition.ts';
import { identityOf, isDrive, targetOf } from '../../domain/xml/identity.ts';
import { findByNameOrUuid, type Host, listing } from '../../shared/lookup.ts';
import type { RunningDisk } from '../move/mirror.ts';
import { noSuchDisk, ROOT } from './fields.ts';

/** `domain.id` is -1 if it is stopped. */
export async function findDisk(host: Host, machine: Reference, name = ROOT): Promise<RunningDisk> {
  const domain = await findByNameOrUuid(host, domains, machine.$to);
  if (!domain) {
    const others = [...(await listing(host, domains)).byName.keys()];
    throw new UserError(`the host has no domain "${machine.name ?? machine.$to}"`, suggest(machine.$to, others));
  }
  const xml = await (domain.id === -1 ? readDefinition(host, domain) : readLive(host, domain));
  const disks = findAll(xml, 'devices/disk').filter((one) => isDrive('disk')(one) && identityOf(one)?.role !== 'seed');
  const device =
    disks.find((one) => identityOf(one)?.name === name) ??
    disks.find((one) => targetOf(one) === name) ??
    (name === ROOT ? disks[0] : undefined);
  if (device) return { domain, device, target: targetOf(device) ?? '' };
  const names = disks.flatMap((one) => identityOf(one)?.name ?? targetOf(one) ?? []);
  const { message, remedy } = noSuchDisk(`the domain "${domain.name}"`, name, names);
  throw new UserError(message, remedy);
}
