/** Warns at plan when the creates of the whole plan will not fit in the project's quotas. */
import * as z from 'zod';
import { type Collection, type Host, type Item, listAll } from '../../api/collection.ts';
import { ApiError } from '../../api/errors.ts';
import type { Service } from '../../api/keystone.ts';
import type { Check } from './contexts.ts';

interface Quota {
  /** Negative means unlimited. */
  readonly limit: number;
  readonly used: number;
  /** What the plan has asked for so far. */
  asked?: number;
  warned?: boolean;
}

/** The keys of each limit and of its usage, in the /limits reply of Nova and Cinder. */
const ABSOLUTE_LIMITS: Readonly<Record<string, readonly [string, string]>> = {
  instances: ['maxTotalInstances', 'totalInstancesUsed'],
  cores: ['maxTotalCores', 'totalCoresUsed'],
  ram: ['maxTotalRAMSize', 'totalRAMUsed'],
  server_groups: ['maxServerGroups', 'totalServerGroupsUsed'],
  volumes: ['maxTotalVolumes', 'totalVolumesUsed'],
  gigabytes: ['maxTotalVolumeGigabytes', 'totalGigabytesUsed'],
};

const neutronQuota = z.object({ quota: z.record(z.string(), z.object({ limit: z.number(), used: z.number() })) });
const limits = z.object({ limits: z.object({ absolute: z.record(z.string(), z.number()) }) });

async function readQuotas({ client }: Host, service: Service): Promise<Record<string, Quota | undefined>> {
  try {
    if (service === 'Neutron')
      return (await client.read(service, `quotas/${client.projectId}/details`, neutronQuota)).quota;
    const { absolute } = (await client.read(service, 'limits', limits)).limits;
    return Object.fromEntries(
      Object.entries(ABSOLUTE_LIMITS).map(([name, [limit, used]]) => [
        name,
        { limit: absolute[limit] ?? -1, used: absolute[used] ?? 0 },
      ]),
    );
  } catch (error) {
    // A cloud may hide its quotas from users.
    if (error instanceof ApiError) return {};
    throw error;
  }
}

/** Counts `amount` of a quota towards the plan's total. `share` is how much of it an existing object holds. */
export async function checkQuota<T extends Item>(
  context: Host & Pick<Check<unknown>, 'action' | 'leaving' | 'inTrash' | 'warn'>,
  collection: Collection<T>,
  quota: string,
  amount = context.action === 'create' || context.action === 'replace' ? 1 : 0,
  share: (item: T) => number = () => 1,
): Promise<void> {
  if (amount <= 0) return;
  const { service } = collection;
  const usage = (await context.once(`quotas ${service}`, () => readQuotas(context, service)))[quota];
  if (!usage || usage.limit < 0) return;
  usage.asked = (usage.asked ?? 0) + amount;
  const { limit, used, asked } = usage;
  if (used + asked <= limit) return;
  const leaving = (await listAll(context, collection)).filter(({ id }) => context.leaving.has(id));
  const shareOf = (isKept: boolean) =>
    leaving.reduce((sum, item) => sum + (context.inTrash.has(item.id) === isKept ? share(item) : 0), 0);
  const [needed, kept] = [used + asked - shareOf(false), shareOf(true)];
  if (needed <= limit || usage.warned) return;
  usage.warned = true;
  const forTrash = kept > 0 ? `, ${kept} of them for the trash` : '';
  context.warn({
    path: [],
    message: `this plan would exceed ${service}'s "${quota}" quota: the limit is ${limit}, ${used} in use, at least ${needed} needed${forTrash}`,
    remedy: `Free some, ${kept > 0 ? 'turn undo off, ' : ''}or have the quota raised. Otherwise the apply will stop here.`,
  });
}
