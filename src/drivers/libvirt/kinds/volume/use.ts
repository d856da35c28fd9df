/** What may be done to a volume while others use it. */

import { UserError } from '../../../../util/errors.ts';
import { findAll } from '../../../../util/xml.ts';
import { findByNameOrUuid, type Host } from '../../api/objects.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { domains, type PoolHandle, pools, type VolumeHandle, volumes } from '../../api/rpc/procedures.ts';
import { sourceOf, targetOf } from '../domain/xml/identity.ts';
import { poolLock, startPool, whenNotBusy } from '../pool/kind.ts';
import { type DomainUser, domainsUsing, overlaysOn, spellingsOf } from '../shared/usage.ts';
import type { VolumeStepContext } from './contexts.ts';
import { isDisguised, readVolume, trueCapacity, type VolumeFacts } from './find.ts';
import { locate, madeAs, poolNameFor } from './observe.ts';

const IN_BYTES = 1;
const USERS_SHOWN = 5;

export const LET_GO = 'Remove or detach what uses it, or keep the volume with "lifecycle: { retain: true }".';

export function nameUsers(machines: readonly DomainUser[], overlays: readonly VolumeFacts[]): string | undefined {
  const names = [
    ...machines.map(({ domain }) => `domain "${domain.name}"`),
    ...overlays.map(({ path }) => `overlay ${path}`),
  ];
  const more = names.length > USERS_SHOWN ? ` and ${names.length - USERS_SHOWN} more` : '';
  return names.length > 0 ? names.slice(0, USERS_SHOWN).join(', ') + more : undefined;
}

export async function refuseIfUsed(host: Host, volume: VolumeFacts | undefined, fate: string): Promise<void> {
  const users =
    volume && nameUsers(...(await Promise.all([domainsUsing(host, volume), overlaysOn(host, volume.path)])));
  if (users) throw new UserError(`${volume?.path} cannot be ${fate}: it is used by ${users}`, LET_GO);
}

/** QEMU locks the disks of a running guest, so it has to do the growing, and then tells the guest. */
export function grow(context: VolumeStepContext, pool: PoolHandle, volume: VolumeHandle, bytes: number): Promise<void> {
  const { client } = context;
  const work = async () => {
    const facts = await readVolume(context, volume);
    if (facts && trueCapacity(facts, madeAs(context.object)) >= bytes) return;
    const holders = (facts ? await domainsUsing(context, facts) : []).flatMap(({ domain, live }) =>
      findAll(live, 'devices/disk')
        .filter((disk) => facts && spellingsOf(facts).includes(sourceOf(disk) ?? ''))
        .map((disk) => ({ domain, target: targetOf(disk) ?? '' })),
    );
    for (const holder of holders) await client.call(domains.resizeDisk, { ...holder, bytes, flags: IN_BYTES });
    if (holders.length === 0 && facts && isDisguised(facts, madeAs(context.object))) {
      const message = `${facts.path} is raw, but libvirt takes its content for ${facts.format}, and would damage it`;
      throw new UserError(message, 'Grow it while its machine is running.');
    }
    if (holders.length === 0)
      await whenNotBusy(context, () => client.call(volumes.resize, { volume, bytes, flags: 0 }));
  };
  return context.step('resize', work, poolLock(pool, 'shared'));
}

export async function remove(context: VolumeStepContext): Promise<void> {
  const { object, client } = context;
  const pool = await findByNameOrUuid(context, pools, poolNameFor(object) ?? '');
  if (!pool) return context.notice(`The pool of ${object.mark.address} is not defined, so its file was not removed.`);
  let found = await locate(context, object);
  if (found && 'hidden' in found) {
    await context.step('start pool', () => startPool(context, pool), poolLock(pool, 'exclusive'));
    found = await locate(context, object);
  }
  if (!found || 'hidden' in found) return;
  const { facts } = found;
  const work = async () => {
    await refuseIfUsed(context, facts, 'deleted');
    await unlessMissing(whenNotBusy(context, () => client.call(volumes.delete, { volume: facts.handle, flags: 0 })));
  };
  await context.step('delete', work, poolLock(pool, 'shared'));
}
