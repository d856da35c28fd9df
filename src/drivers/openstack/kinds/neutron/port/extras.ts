/** What others have added to a port, be it declared or one that Nova made. */

import type { Reference } from '../../../../../sdk/index.ts';
import { nameOf } from '../../../../../sdk/index.ts';
import { refersTo } from '../../../../../toolkit/matching.ts';
import { recordOf } from '../../../../../toolkit/records.ts';
import { type Host, listWhere } from '../../../api/collection.ts';
import { attachmentsAdded, tagsAdded } from '../../shared/extras.ts';
import { referencesTo, refersToSame } from '../../shared/references.ts';
import { floatingIps, type Port, securityGroups } from '../collections.ts';
import { addressesAddedByHand } from './addresses.ts';
import type { Spec } from './schema.ts';

type Settings = Pick<Spec, 'fixed_ips' | 'floating_ip' | 'security_groups' | 'allowed_address_pairs'>;

export async function addedToPort(host: Host, port: Port, specs: readonly Settings[]): Promise<string[]> {
  const floating = (await listWhere(host, floatingIps, 'port_id', port.id)).filter(
    (one) => !recordOf(host, one.id) && !specs.some(({ floating_ip }) => floating_ip && refersTo(floating_ip, one)),
  );
  const isDeclared = (group: Reference) =>
    specs.some(
      ({ security_groups }) =>
        security_groups?.some((written) => refersToSame(written, group)) ?? group.name === 'default',
    );
  const groups = (await referencesTo(host, securityGroups, port.security_groups)).filter((group) => !isDeclared(group));
  const pairs = specs.some((spec) => spec.allowed_address_pairs) ? [] : port.allowed_address_pairs;
  return [
    ...attachmentsAdded(host, port.device_owner.startsWith('compute:') ? [port.device_id] : []),
    ...floating.map(({ name }) => `binding of floating IP ${name}`),
    ...(await addressesAddedByHand(host, port, specs)).map(({ address }) => `address ${address}`),
    ...groups.map((group) => `place in security group "${nameOf(group)}"`),
    ...pairs.map(({ ip_address }) => `allowed address ${ip_address}`),
    ...tagsAdded(port),
  ];
}
