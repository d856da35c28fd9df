/** Warns at plan when the creates of the whole plan will not fit in the project's quotas. */
import * as z from 'zod';
import { type Collection, type Host, type Item, listAll } from '../../api/collection.ts';
import { ApiError } from '../../api/errors.ts';
import type { Service } from '../../api/keystone.ts';
import type { Check } from './contexts.ts';

interface Allowance {
  /** Negative for none. */
  readonly limit: number;
  readonly used: number;
  asked?: number;
  warned?: boolean;
}

/** The names of each limit and of its use, in the /limits of Nova and Cinder. */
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

async function readAllowances({ client }: Host, service: Service): Promise<Record<string, Allowance | undefined>> {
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
    // A cloud may keep its quotas to itself.
    if (error instanceof ApiError) return {};
    throw error;
  }
}

/** Counts `amount` of a quota towards the plan's total. `share` is how much of it an existing object holds. */
export async function checkQuota<T extends Item>(
  context: Host & Pick<Check<unknown>, 'action' | 'leaving' | 'warn'>,
  collection: Collection<T>,
  quota: string,
  amount = context.action === 'create' || context.action === 'replace' ? 1 : 0,
  share: (item: T) => number = () => 1,
): Promise<void> {
  if (amount <= 0) return;
  const { service } = collection;
  const allowance = (await context.once(`quotas ${service}`, () => readAllowances(context, service)))[quota];
  if (!allowance || allowance.limit < 0) return;
  allowance.asked = (allowance.asked ?? 0) + amount;
  const { limit, used, asked } = allowance;
  if (used + asked <= limit) return;
  const going = (await listAll(context, collection)).filter(({ id }) => context.leaving.has(id));
  const needed = used + asked - going.reduce((sum, item) => sum + share(item), 0);
  if (needed <= limit || allowance.warned) return;
  allowance.warned = true;
  context.warn({
    path: [],
    message: `this plan would exceed ${service}'s "${quota}" quota: the limit is ${limit}, ${used} in use, at least ${needed} needed`,
    remedy: 'Free some, or have the quota raised. Otherwise the apply will stop here.',
  });
}
