/** Says which users of a file cannot follow it to a copy on the same host. */
import { type Problem, referencesIn } from '../../../../../sdk/index.ts';
import { find, findAll, textAt } from '../../../../../util/xml.ts';
import { domains } from '../../../api/rpc/procedures.ts';
import type { DomainSpec } from '../../domain/schema.ts';
import { chainOf, isDrive, isSourceOf } from '../../domain/xml/identity.ts';
import type { Host } from '../../shared/lookup.ts';
import { volumeWithFile } from '../../shared/recorded.ts';
import { type DomainUser, describeUsers, sourceNamesOf } from '../../shared/usage.ts';
import type { VolumeFacts } from '../find.ts';
import { runningDisks } from './mirror.ts';

export type Obstacle = Omit<Problem, 'path'>;

interface Users {
  readonly machines: readonly DomainUser[];
  readonly overlays: readonly VolumeFacts[];
}

/** A CD-ROM drive just gets the copy as a new medium. */
export const disksToMirror = (machines: readonly DomainUser[], file: VolumeFacts) =>
  runningDisks(machines, sourceNamesOf(file)).filter(({ device }) => !isDrive('cdrom')(device));

/** Whether this state has the overlay, with a reference to its base and not just the name of that. */
export const followsItsBase = (host: Host, { path, format }: VolumeFacts) =>
  format === 'qcow2' && referencesIn(volumeWithFile(host, path)?.spec.base).some(({ address }) => address);

/** Whether its manifest would put the old path back. */
function namesByHand(spec: Partial<DomainSpec>, stored: DomainUser['stored'], { path }: VolumeFacts): boolean {
  const drives = [...(spec.disks ?? []), ...(spec.cdroms ?? [])];
  return (
    drives.some((drive) => drive.volume?.address === undefined && isSourceOf(drive, path)) ||
    ['kernel', 'initrd', 'nvram'].some((tag) => textAt(stored, `os/${tag}`) === path)
  );
}

async function obstacleInDomain(host: Host, file: VolumeFacts, { domain, stored, live }: DomainUser, spec: object) {
  const it = `the domain "${domain.name}"`;
  if (namesByHand(spec, stored, file))
    return { message: `${it} names it by its path or its name`, remedy: 'Give that domain a reference to it first.' };
  if (!live && (await host.client.call(domains.hasSavedMemory, { domain, flags: 0 })))
    return {
      message: `the saved memory of ${it} names it`,
      remedy: `Resume it first with "virsh start ${domain.name}".`,
    };
  if (findAll(live, 'devices/disk').some((disk) => chainOf(disk).includes(file.path, 1)))
    return { message: `${it} is running on an overlay of it`, remedy: 'Shut that domain down first.' };
  return undefined;
}

async function reasonAgainst(host: Host, file: VolumeFacts, { machines, overlays }: Users, mayMirror: boolean) {
  const recordOf = ({ domain }: DomainUser) => host.recorded().find(({ id }) => id === domain.uuid);
  const strangers = describeUsers(
    machines.filter((machine) => !recordOf(machine)),
    overlays.filter((overlay) => !followsItsBase(host, overlay)),
  );
  if (strangers)
    return {
      message: `it is used by ${strangers}, which this state does not manage or which has no reference to it`,
      remedy: 'Remove or detach what uses it, or leave the volume where it is.',
    };
  for (const machine of machines) {
    const obstacle = await obstacleInDomain(host, file, machine, recordOf(machine)?.spec ?? {});
    if (obstacle) return obstacle;
  }
  const [disk, other] = disksToMirror(machines, file);
  if (!disk) return undefined;
  const { domain, device } = disk;
  if (!mayMirror)
    return { message: `the domain "${domain.name}" is running on it`, remedy: 'Shut it down, and apply again.' };
  if (other || find(device, 'shareable'))
    return { message: 'it is a shared disk of a running domain', remedy: 'Shut down the domains that have it first.' };
  return undefined;
}

export async function obstacleIn(host: Host, file: VolumeFacts, users: Users, mayMirror: boolean) {
  const reason = await reasonAgainst(host, file, users, mayMirror);
  return reason && { ...reason, message: `${file.path} cannot move: ${reason.message}` };
}
