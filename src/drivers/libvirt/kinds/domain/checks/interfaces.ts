/** Checks that the MACs and fixed addresses of a domain are free, or are freed by the plan. */
import { isReference, known, nameOf } from '../../../../../sdk/index.ts';
import { inSubnet } from '../../../../../util/cidr.ts';
import { type Element, findAll } from '../../../../../util/xml.ts';
import { networks } from '../../../api/rpc/procedures.ts';
import { reservationsIn } from '../../network/entries.ts';
import { subnetOf } from '../../network/subnets.ts';
import { findUndeclared, isUndeclared } from '../../shared/checks.ts';
import { resolveObject } from '../../shared/lookup.ts';
import { domainsWithMac } from '../../shared/usage.ts';
import { leasesOnNetwork } from '../addresses.ts';
import { addressClaim, macClaim } from '../claims.ts';
import type { DomainCheckContext } from '../contexts.ts';
import { networkNamed, reservationsOf } from '../reservations.ts';
import { interfacesIn, macForReservation } from '../xml/interfaces.ts';
import type { Present } from './present.ts';

/** The name of another domain that has this MAC, and that the plan does not delete. */
async function otherDomainWith(context: DomainCheckContext, mac: string): Promise<string | undefined> {
  const { object, spec, leaving } = context;
  const isOther = ({ uuid, name }: { uuid: string; name: string }) =>
    uuid !== object?.id && name !== spec.name && !leaving.has(uuid);
  return (await domainsWithMac(context, mac)).find(({ domain }) => isOther(domain))?.domain.name;
}

/** Who has reserved `ip`, unless that is this domain or one that is gone and had the same `mac`. */
async function holderOf(context: DomainCheckContext, network: Element, ip: string, mac: unknown) {
  const holder = reservationsIn(network).find(({ xml }) => xml.attributes.ip === ip)?.xml.attributes;
  const own = context.object ? reservationsOf(context.object) : [];
  if (!holder || own.some((reservation) => reservation.mac === holder.mac)) return undefined;
  if (!holder.mac) return holder.name ?? holder.id;
  const other = await otherDomainWith(context, holder.mac);
  if (other) return `the domain "${other}"`;
  return holder.mac === mac || (await domainsWithMac(context, holder.mac)).length > 0 ? undefined : holder.mac;
}

export async function checkInterfaces(context: DomainCheckContext, present: Present | undefined): Promise<void> {
  const { spec, leaving } = context;
  const existing = present ? interfacesIn(present.xml) : [];
  for (const [at, item] of known(spec.interfaces)?.entries() ?? []) {
    const { name: nicName, network: given, ip, mac } = known(item) ?? {};
    const refuse = (field: string, message: string) =>
      context.refuse({ path: ['interfaces', at, field], message, remedy: `Choose another ${field}.` });
    const undeclared = await findUndeclared(context, ['interfaces', at, 'network'], given, (reference) =>
      resolveObject(context, networks, 'network', reference),
    );
    if (undeclared && leaving.has(undeclared.uuid))
      refuse('network', `the plan deletes the network "${undeclared.name}"`);
    const takesMac = typeof mac === 'string' && (context.object?.kept || !existing.some((nic) => nic.mac === mac));
    const macOwner = takesMac && !context.isFreed(macClaim(mac)) && (await otherDomainWith(context, mac));
    if (macOwner) refuse('mac', `the domain "${macOwner}" has the MAC ${mac}`);

    const name: unknown = isReference(given) && nameOf(given);
    const network = typeof ip === 'string' && typeof name === 'string' && (await networkNamed(context, name));
    if (!network || leaving.has(network.handle.uuid)) continue;
    const subnets = findAll(network.xml, 'ip').flatMap((one) => subnetOf(one) ?? []);
    if (isUndeclared(given) && subnets.length > 0 && !subnets.some((subnet) => inSubnet(subnet, ip)))
      refuse('ip', `${ip} is outside the network "${name}"`);
    if (isUndeclared(given) && findAll(network.xml, 'ip').some(({ attributes }) => attributes.address === ip))
      refuse('ip', `${ip} is the host's own address on "${name}"`);
    const kept = context.action === 'update' ? existing.find((nic) => nic.name === nicName)?.mac : undefined;
    const nextMac = mac ?? kept ?? macForReservation(name, ip);
    const holder = !context.isFreed(addressClaim(ip, name)) && (await holderOf(context, network.xml, ip, nextMac));
    if (holder) refuse('ip', `"${name}" has reserved ${ip} for ${holder}`);
    // libvirt has no call that ends a lease, and dnsmasq gives a leased address to nobody else.
    const leaseholder = !holder && (await leasesOnNetwork(context, name)).find(({ address }) => address === ip)?.mac;
    if (leaseholder && leaseholder !== nextMac)
      context.warn({
        path: ['interfaces', at, 'ip'],
        message: `${ip} is still leased to ${leaseholder}. The guest gets another address until that lease ends`,
        remedy: `A lease lasts an hour by default. To take it over now, add "mac: ${leaseholder}".`,
      });
  }
}
