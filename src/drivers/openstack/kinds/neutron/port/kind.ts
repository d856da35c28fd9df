import {
  claim,
  defineKind,
  type FieldChange,
  known,
  type Reference,
  referencesIn,
  referenceTo,
  sameTarget,
  UNKNOWN,
  unlessDropped,
} from '../../../../../sdk/index.ts';
import { declarable, withoutRepeats } from '../../../../../toolkit/checks.ts';
import { hasId } from '../../../../../toolkit/matching.ts';
import { standardAddress } from '../../../../../util/cidr.ts';
import { HostError } from '../../../../../util/errors.ts';
import { equal } from '../../../../../util/json.ts';
import type { OpenStackClient } from '../../../api/client.ts';
import { fetchExisting, get, put } from '../../../api/collection.ts';
import { waitBriefly } from '../../../api/waits.ts';
import type { CreateNotes, Step, Update } from '../../shared/contexts.ts';
import { markRewriter, withMark } from '../../shared/description.ts';
import { extrasOf, refuseDelete } from '../../shared/extras.ts';
import { trimmedText } from '../../shared/fields.ts';
import { observationsOf, PROJECT_ATTRIBUTE } from '../../shared/observation.ts';
import { checkQuota } from '../../shared/quota.ts';
import { checkReference, checkReferences, findOne, idOf, idsOf } from '../../shared/references.ts';
import { createObject, deleteObject } from '../../shared/steps.ts';
import { addressClaim, checkAddressIsFree, foreignServer } from '../blockers.ts';
import { floatingIps, networks, type Port, ports, securityGroups, subnets } from '../collections.ts';
import { afterRouters, afterSubnets } from '../order.ts';
import { updateFields } from '../update.ts';
import {
  addressesAddedByHand,
  giveAddress,
  observedAddresses,
  pairAddresses,
  requestedAddresses,
} from './addresses.ts';
import { addedToPort } from './extras.ts';
import { boundFloatingIp, read } from './read.ts';
import { formerPortAt, remakePort } from './remake.ts';
import { type Spec, schema } from './schema.ts';

/** A port that leaves a declared subnet is replaced, so that the subnet can be deleted. */
function addressEffect({ before, after }: FieldChange): 'live' | 'replace' {
  const stays = (subnet: Reference) =>
    !subnet.address || referencesIn(after).some((other) => sameTarget(other, subnet));
  return referencesIn(before).every(stays) ? 'live' : 'replace';
}

function addressPairs({ allowed_address_pairs }: Spec) {
  return allowed_address_pairs?.map((pair) => ({ ip_address: pair.address, mac_address: pair.mac }));
}

async function bind(context: Step<Spec>, id: string, floating: Reference | undefined): Promise<void> {
  if (!floating) return;
  await context.step('bind floating IP', async () => {
    // Neutron would silently move it from another port. Wait first, because this apply may be deleting that port.
    const isFree = async () => ((await findOne(context, floatingIps, floating)).port_id ?? id) === id;
    if (!(await waitBriefly(context, isFree)))
      throw new HostError(`the floating IP ${floating.$to} is bound to another port`, 'refused', 'Unbind it first.');
    await put(context, floatingIps, await idOf(context, floatingIps, floating), { port_id: id });
  });
}

/** Keeps the addresses that others added, unless one may stand in place of a declared address that is missing. */
async function addressesAfter(context: Update<Spec>, port: Port) {
  const { spec, object, formerSpecs } = context;
  if (!spec.fixed_ips) return undefined;
  const shown = await observedAddresses(context, port);
  const staying = spec.fixed_ips.filter((entry) => object.spec.fixed_ips?.some((former) => equal(former, entry)));
  const isIntact = pairAddresses(staying, shown).size === staying.length;
  const added = isIntact ? await addressesAddedByHand(context, port, [spec, ...formerSpecs]) : [];
  return requestedAddresses(context, [...spec.fixed_ips, ...added], shown);
}

async function unbind(context: Step<Spec>, id: string, specs: readonly Spec[], keepId?: string): Promise<void> {
  for (const { floating_ip } of specs) {
    const bound = await boundFloatingIp(context, id, floating_ip);
    if (bound && bound.id !== keepId)
      await context.step('unbind floating IP', () => put(context, floatingIps, bound.id, { port_id: null }));
  }
}

const sameMac = (wanted: unknown, seen: unknown) => String(wanted).toLowerCase() === String(seen).toLowerCase();

export const port = defineKind<OpenStackClient, Spec, CreateNotes>({
  meta: {
    name: 'openstack.port',
    description: 'A place on a network, with its addresses, which outlives the server that uses it.',
    schema,
    attributes: {
      ip: 'Its first address, IPv4 if it has one. Null if it has none.',
      ips: 'All its addresses.',
      mac: 'Its MAC address.',
      ...PROJECT_ATTRIBUTE,
    },
    rules: {
      name: trimmedText,
      description: 'none',
      enabled: 'live',
      network: 'replace',
      fixed_ips: { effect: addressEffect, unordered: true, affects: ['ip', 'ips'] },
      has_address: { effect: 'live', affects: ['ip', 'ips'] },
      mac: { ...unlessDropped('replace'), same: sameMac },
      port_security: 'live',
      security_groups: { effect: 'live', unordered: true },
      allowed_address_pairs: { effect: 'live', unordered: true, same: sameMac },
      vnic_type: 'replace',
      floating_ip: 'live',
    },
    removal: 'live',
    namesRepeat: true,
    affectsKind: 'openstack.server',
  },

  plan: {
    expand(spec, { refuse }) {
      for (const [at, entry] of known(spec.fixed_ips)?.entries() ?? []) {
        if (known(entry) && Object.keys(entry).length === 0)
          refuse({
            path: ['fixed_ips', at],
            message: 'a fixed IP needs a subnet or an address',
            remedy: 'Add either, or both.',
          });
      }
      for (const field of ['security_groups', 'allowed_address_pairs'] as const) {
        if (spec.port_security === false && known(spec[field])?.length)
          refuse({ path: [field], message: `${field} needs port_security`, remedy: 'Remove one of the two.' });
      }
      const entries = spec.fixed_ips;
      return {
        ...spec,
        security_groups: withoutRepeats(spec.security_groups),
        has_address: entries === undefined || (Array.isArray(entries) ? entries.length > 0 : UNKNOWN),
      };
    },

    claims({ network, fixed_ips, mac: address, floating_ip }) {
      const where = known(network)?.address ?? known(network)?.$to;
      if (typeof where !== 'string') return [];
      return [
        claim(`MAC address on ${where}`, 'mac', known(address)?.toLowerCase()),
        claim('bound floating IP', 'floating_ip', known(floating_ip)?.address ?? known(floating_ip)?.$to),
        ...(known(fixed_ips) ?? []).map((entry) => addressClaim(network, 'fixed_ips', known(entry)?.address)),
      ];
    },

    after: (spec, peers) => [
      ...afterSubnets(spec.network, peers),
      ...(spec.floating_ip ? afterRouters(spec, undefined, peers) : []),
    ],
  },

  read: {
    ...observationsOf(ports, read),

    extras: extrasOf<Port, Spec>(ports, (host, item, { formerSpecs }) => addedToPort(host, item, formerSpecs)),

    async check(context) {
      const { spec, object, action } = context;
      // Neutron deletes a port that is in use, which takes the interface from its server.
      const holder =
        action === 'delete' &&
        object?.id &&
        (await foreignServer(context, (await get(context, ports, object.id))?.device_id ?? ''));
      if (holder) refuseDelete(context, 'port', 'it is used by', [holder], 'Detach it there first');
      await checkReferences(context, { network: networks, security_groups: securityGroups, floating_ip: floatingIps });
      for (const [at, entry] of (context.changed('fixed_ips') && known(spec.fixed_ips)?.entries()) || []) {
        await checkReference(context, subnets, known(entry)?.subnet, ['fixed_ips', at, 'subnet']);
        await checkAddressIsFree(context, spec.network, known(entry)?.address, ['fixed_ips', at, 'address']);
      }
      await checkQuota(context, ports, 'port');
    },
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      const describe = async () => ({
        name: spec.name,
        description: withMark(spec.description, object.mark),
        admin_state_up: spec.enabled,
        network_id: await idOf(context, networks, spec.network),
        fixed_ips: spec.fixed_ips && (await requestedAddresses(context, spec.fixed_ips)),
        mac_address: spec.mac?.toLowerCase(),
        port_security_enabled: spec.port_security,
        security_groups: spec.security_groups && (await idsOf(context, securityGroups, spec.security_groups)),
        allowed_address_pairs: addressPairs(spec),
        'binding:vnic_type': spec.vnic_type,
      });
      const former = formerPortAt(context, object.mark.address);
      const id = await createObject(
        context,
        ports,
        describe,
        former && ((fields) => remakePort(context, fields, former, spec.fixed_ips)),
      );
      // The earlier attempt may have used another spec. The update that follows a resumed create does the rest.
      if (!context.resumed) await bind(context, id, spec.floating_ip);
    },

    async update(context) {
      const { spec, id } = context;
      const item = await fetchExisting(context, ports, id);
      const secured = async () =>
        spec.port_security ?? (await fetchExisting(context, networks, item.network_id)).port_security_enabled;
      const groups = async () => ({
        security_groups: await idsOf(
          context,
          securityGroups,
          spec.security_groups ?? ((await secured()) === false ? [] : [referenceTo('default')]),
        ),
      });
      await updateFields(context, ports, {
        enabled: () => ({ admin_state_up: spec.enabled }),
        fixed_ips: async () => ({ fixed_ips: await addressesAfter(context, item) }),
        port_security: async () => {
          const on = await secured();
          return on === item.port_security_enabled ? {} : { port_security_enabled: on, ...(await groups()) };
        },
        security_groups: groups,
        allowed_address_pairs: () => ({ allowed_address_pairs: addressPairs(spec) ?? [] }),
      });
      if (context.changed('has_address') && !spec.fixed_ips)
        await context.step('give address', () => giveAddress(context, id));
      if (!context.changed('floating_ip')) return;
      const keepId = spec.floating_ip && (await idOf(context, floatingIps, spec.floating_ip));
      await unbind(context, id, context.formerSpecs, keepId);
      await bind(context, id, spec.floating_ip);
    },

    async detach(context, targets) {
      const { security_groups: held } = await fetchExisting(context, ports, context.id);
      const kept = held.filter((id) => !hasId(targets, id));
      if (kept.length < held.length)
        await context.step('leave security groups', () => put(context, ports, context.id, { security_groups: kept }));
    },

    async release(context, claims) {
      const { id } = context;
      if (claims.some(({ field }) => field === 'floating_ip')) await unbind(context, id, context.formerSpecs);
      const { fixed_ips: held } = await fetchExisting(context, ports, id);
      const fixed_ips = held.filter(
        ({ ip_address }) => !claims.some(({ value }) => value === standardAddress(ip_address)),
      );
      if (fixed_ips.length < held.length)
        await context.step('release addresses', () => put(context, ports, id, { fixed_ips }));
    },

    delete: (context) => deleteObject(context, ports),
    rewriteMark: markRewriter(ports),
  },

  adoption: {
    async declare(host, { id, values }) {
      const { name, device_owner } = await fetchExisting(host, ports, id);
      // Servers, routers and DHCP agents make nameless ports of their own.
      if (device_owner.startsWith('network:') || (device_owner && !name)) return undefined;
      return { fields: declarable(schema, values) };
    },
  },
});
