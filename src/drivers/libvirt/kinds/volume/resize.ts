import { UserError } from '../../../../util/errors.ts';
import { findAll } from '../../../../util/xml.ts';
import { domains, type PoolHandle, type VolumeHandle, volumes } from '../../api/rpc/procedures.ts';
import { sourceOf, targetOf } from '../domain/xml/identity.ts';
import { poolLock, whenNotBusy } from '../pool/operations.ts';
import { domainsUsing, sourceNamesOf } from '../shared/usage.ts';
import type { VolumeStepContext } from './contexts.ts';
import { isMisprobed, readVolume, trueCapacity } from './find.ts';
import { createdFormat } from './observe.ts';

const IN_BYTES = 1;

/** A running guest's disk is grown through QEMU, which holds a lock on it, and which also tells the guest. */
export function grow(context: VolumeStepContext, pool: PoolHandle, volume: VolumeHandle, bytes: number): Promise<void> {
  const { client } = context;
  const work = async () => {
    const facts = await readVolume(context, volume);
    if (facts && trueCapacity(facts, createdFormat(context.object)) >= bytes) return;
    const holders = (facts ? await domainsUsing(context, facts) : []).flatMap(({ domain, live }) =>
      findAll(live, 'devices/disk')
        .filter((disk) => facts && sourceNamesOf(facts).includes(sourceOf(disk) ?? ''))
        .map((disk) => ({ domain, target: targetOf(disk) ?? '' })),
    );
    for (const holder of holders) await client.call(domains.resizeDisk, { ...holder, bytes, flags: IN_BYTES });
    if (holders.length === 0 && facts && isMisprobed(facts, createdFormat(context.object))) {
      const message = `${facts.path} is raw, but libvirt takes its content for ${facts.format}, and would damage it`;
      throw new UserError(message, 'Grow it while its machine is running.');
    }
    if (holders.length === 0)
      await whenNotBusy(context, () => client.call(volumes.resize, { volume, bytes, flags: 0 }));
  };
  return context.step('resize', work, poolLock(pool, 'shared'));
}
