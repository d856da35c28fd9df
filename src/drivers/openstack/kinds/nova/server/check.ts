import { hasUnknown, known } from '../../../../../sdk/index.ts';
import { reportingAt } from '../../../../../toolkit/checks.ts';
import { get } from '../../../api/collection.ts';
import { volumes } from '../../cinder/collection.ts';
import { images } from '../../glance/collection.ts';
import { networks, ports, securityGroups } from '../../neutron/collections.ts';
import type { Check } from '../../shared/contexts.ts';
import { checkQuota } from '../../shared/quota.ts';
import { checkReference, checkReferences } from '../../shared/references.ts';
import { type Flavor, keypairs, type Server, serverGroups, servers } from '../collections.ts';
import { chooseFlavor } from './flavor.ts';
import type { Spec } from './schema.ts';

async function plannedFlavor(context: Check<Spec>): Promise<Flavor | undefined> {
  const { flavor, vcpus, memory } = context.spec;
  if (!context.changed('flavor', 'vcpus', 'memory') || hasUnknown([flavor, vcpus, memory])) return undefined;
  return reportingAt(context, flavor ? ['flavor'] : [], () => chooseFlavor(context, { flavor, vcpus, memory } as Spec));
}

export async function checkServer(context: Check<Spec>): Promise<void> {
  const { spec, object, action } = context;
  if (action === 'delete') return;
  await checkReferences(context, {
    image: images,
    volumes,
    security_groups: securityGroups,
    keypair: keypairs,
    server_group: serverGroups,
  });
  if (context.changed('boot_volume'))
    await checkReference(context, volumes, known(spec.boot_volume)?.volume, ['boot_volume', 'volume']);
  for (const [at, nic] of (context.changed('interfaces') && known(spec.interfaces)?.entries()) || []) {
    await checkReference(context, ports, known(nic)?.port, ['interfaces', at, 'port']);
    await checkReference(context, networks, known(nic)?.network, ['interfaces', at, 'network']);
  }

  await checkQuota(context, servers, 'instances');
  const flavor = await plannedFlavor(context);
  if (!flavor) return;
  const current = action === 'update' && object?.id ? await get(context, servers, object.id) : undefined;
  for (const [quota, measure] of [
    ['cores', 'vcpus'],
    ['ram', 'ram'],
  ] as const) {
    const share = (server: Server | undefined) => server?.flavor?.[measure] ?? 0;
    await checkQuota(context, servers, quota, flavor[measure] - share(current), share);
  }
}
