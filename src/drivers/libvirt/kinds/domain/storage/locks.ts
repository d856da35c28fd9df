/** QEMU locks a file that its guest may write to, so only one running domain can have it. */
import { type Claim, claim, known, type Planned, type Unknown } from '../../../../../sdk/index.ts';
import { domainsHolding } from '../../shared/usage.ts';
import type { DomainCheckContext } from '../contexts.ts';
import type { Disk, DomainSpec } from '../schema.ts';

export function diskClaim({ running }: Planned<DomainSpec>, disk: Planned<Disk> | Unknown): Claim | undefined {
  const { volume, path, owned, readonly, shareable } = known(disk) ?? {};
  if (running === false || owned || readonly || shareable) return undefined;
  const held = claim('writable disk', 'disks', known(volume)?.$to ?? path);
  return held && { ...held, mayRepeat: true };
}

/** Says which running domain has the disk's file open, and keeps it through this plan. */
export async function lockOn(context: DomainCheckContext, disk: Disk, file: string) {
  const wanted = diskClaim(context.spec, disk);
  if (!wanted || context.isFreed(wanted)) return undefined;
  const holder = (await domainsHolding(context, file)).find(
    ({ domain: { uuid } }) => uuid !== context.object?.id && !context.leaving.has(uuid),
  );
  return (
    holder && {
      message: `the domain "${holder.domain.name}" is running, and has a lock on ${file}`,
      remedy: 'Shut that domain down, or detach the disk from it. To share a raw disk, give both "shareable: true".',
    }
  );
}
