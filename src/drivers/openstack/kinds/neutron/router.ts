import * as z from 'zod';
import {
  type Claim,
  defineKind,
  isReference,
  known,
  nameOf,
  type Reference,
  reference,
  type Tracked,
} from '../../../../sdk/index.ts';
import { declarable, withoutRepeats } from '../../../../toolkit/checks.ts';
import { hasId } from '../../../../toolkit/matching.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { isDefinite, messageOf } from '../../../../util/errors.ts';
import { equal } from '../../../../util/json.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { fetch, fetchExisting, get, type Host, listWhere, put } from '../../api/collection.ts';
import { addressAttributes } from '../shared/addresses.ts';
import type { Check, CreateNotes, Step, Update } from '../shared/contexts.ts';
import { descriptionText, markRewriter, withMark } from '../shared/description.ts';
import { extrasOf, refuseDelete, tagsAdded } from '../shared/extras.ts';
import { objectName, trimmedText } from '../shared/fields.ts';
import { type Observed, observationsOf, PROJECT_ATTRIBUTE } from '../shared/observation.ts';
import { checkQuota } from '../shared/quota.ts';
import { checkReferences, idOf, idsOf, referenceFor, referencesTo, refersToSame } from '../shared/references.ts';
import { createObject, deleteObject } from '../shared/steps.ts';
import { foreignOwner } from './blockers.ts';
import { type FloatingIp, floatingIps, networks, ports, routers, subnets } from './collections.ts';
import { joinRouter, leaveRouter, subnetsJoinedTo } from './devices.ts';
import { description, enabled, routes } from './fields.ts';
import { afterSubnets } from './order.ts';
import { updateFields } from './update.ts';

const schema = z.strictObject({
  name: objectName,
  description,
  enabled,
  external_network: reference('openstack.network').optional().describe('The network that leads outside.'),
  subnets: z
    .array(reference('openstack.subnet'))
    .default([])
    .describe('The subnets that it joins. Any that others have joined to it are left alone.'),
  routes: routes.optional().describe('Its static routes, all of them.'),
});

type Spec = z.output<typeof schema>;
type Notes = CreateNotes & {
  /** The subnets and routes that it had when a delete began. If that is called off, those added by hand are put back. */
  had?: { subnets: string[]; routes: z.output<typeof routes> };
};

async function joined(host: Host, id: string): Promise<Reference[]> {
  return referencesTo(host, subnets, await subnetsJoinedTo(host, id));
}

const namesSubnet = (specs: readonly Spec[], shown: Reference) =>
  specs.some((spec) => spec.subnets.some((written) => refersToSame(written, shown)));

async function read(host: Host, item: z.output<typeof routers.item>, object?: Tracked<Spec>): Promise<Observed<Spec>> {
  const gateway = item.external_gateway_info;
  const isOurs = (shown: Reference) => !object || namesSubnet([object.spec], shown);
  return {
    values: {
      name: item.name,
      description: descriptionText(item.description),
      enabled: item.admin_state_up,
      external_network: gateway ? await referenceFor(host, networks, gateway.network_id) : null,
      subnets: (await joined(host, item.id)).filter(isOurs),
      routes: item.routes,
    },
    attributes: { ip: addressAttributes(gateway?.external_fixed_ips.map(({ ip_address }) => ip_address) ?? []).ip },
  };
}

async function gatewayInfo(host: Host, { external_network }: Spec): Promise<object> {
  return external_network ? { network_id: await idOf(host, networks, external_network) } : {};
}

async function join(context: Step<Spec>, id: string, wanted: readonly Reference[]): Promise<void> {
  for (const subnet of wanted)
    await context.step(`join ${subnet.$to}`, async () => joinRouter(context, id, await idOf(context, subnets, subnet)));
}

/** Clears the routes first, because Neutron refuses to remove a subnet that a route leads through. */
async function leave(
  context: Step<Spec>,
  id: string,
  going: readonly Reference[],
  clearRoutes: boolean,
): Promise<void> {
  if (clearRoutes && going.length > 0)
    await context.step('clear routes', () => put(context, routers, id, { routes: [] }));
  for (const subnet of going) await context.step(`leave ${nameOf(subnet)}`, () => leaveRouter(context, id, subnet.$to));
}

/**
 * Puts back the subnets and routes that others had added. A refusal is only reported, because the subnet's owner may
 * have deleted it or joined it elsewhere meanwhile.
 */
async function undoDelete(context: Update<Spec, Notes>, managesRoutes: boolean): Promise<void> {
  const { id, spec, formerSpecs } = context;
  const { had } = context.object.notes;
  if (!had) return;
  const putBack = (name: string, work: () => Promise<void>) =>
    context.step(name, () =>
      work().catch((error: unknown) => {
        if (!isDefinite(error)) throw error;
        context.notice(`The router ${spec.name} could not ${name}: ${messageOf(error)}`);
      }),
    );
  for (const subnet of await referencesTo(context, subnets, had.subnets))
    if (!namesSubnet([spec, ...formerSpecs], subnet))
      await putBack(`join ${subnet.$to} again`, () => joinRouter(context, id, subnet.$to));
  if (!managesRoutes && had.routes.length > 0 && !context.seen.values.routes?.length)
    await putBack('restore its routes', () => put(context, routers, id, { routes: had.routes }));
  await context.note({ had: undefined });
}

function gatewayClaim(subnet: unknown): Claim | undefined {
  const value = isReference(subnet) ? (subnet.address ?? known(subnet.$to)) : undefined;
  return value ? { what: 'gateway of the subnet', field: 'subnets', value, mayRepeat: true } : undefined;
}

/** A replacement unbinds nothing. Before a plain delete, this plan may unbind a floating IP if it or its port is ours. */
async function checkFloatingIps(context: Check<Spec>, routerId: string): Promise<void> {
  const { leaving, action, tracks } = context;
  const blocks = async ({ id, port_id }: FloatingIp) => {
    const port = port_id && (await get(context, ports, port_id));
    if (!port || leaving.has(id) || leaving.has(port.id)) return false;
    const isOurs = tracks('openstack.floating_ip', id);
    return action === 'replace' ? isOurs : !isOurs && !!(await foreignOwner(context, port));
  };
  const names: string[] = [];
  for (const one of await listWhere(context, floatingIps, 'router_id', routerId))
    if (await blocks(one)) names.push(one.name);
  refuseDelete(context, 'router', 'it serves the floating IP', names, 'Unbind or delete that first');
}

async function checkDelete(context: Check<Spec>): Promise<void> {
  const { object, action } = context;
  if (!object?.id) return;
  await checkFloatingIps(context, object.id);
  if (action !== 'delete') return;
  const foreign = (await joined(context, object.id)).filter(
    (one) => !namesSubnet(object.formerSpecs, one) && !context.tracks('openstack.subnet', one.$to),
  );
  refuseDelete(context, 'router', 'it joins the subnet', foreign.map(nameOf), 'Remove that from it first');
}

async function added(host: Host, item: z.output<typeof routers.item>, object: Tracked<Spec>): Promise<string[]> {
  const joinsItself = ({ $to }: Reference) => recordOf(host, $to)?.formerSpecs.some((subnet) => subnet.router);
  const others = (await joined(host, item.id)).filter(
    (one) => !namesSubnet(object.formerSpecs, one) && !joinsItself(one),
  );
  const isWritten = (route: object) => object.formerSpecs.some((spec) => spec.routes?.some((one) => equal(one, route)));
  return [
    ...others.map((subnet) => `interface on subnet ${nameOf(subnet)}`),
    ...item.routes
      .filter((route) => !isWritten(route))
      .map(({ destination, nexthop }) => `route to ${destination} via ${nexthop}`),
    ...tagsAdded(item),
  ];
}

export const router = defineKind<OpenStackClient, Spec, Notes>({
  meta: {
    name: 'openstack.router',
    description: 'Joins subnets to one another and to the outside.',
    schema,
    attributes: { ip: 'Its address on the external network.', ...PROJECT_ATTRIBUTE },
    rules: {
      name: trimmedText,
      description: 'none',
      enabled: 'live',
      external_network: { effect: 'live', affects: ['ip'] },
      subnets: { effect: 'live', unordered: true },
      routes: { effect: 'live', unordered: true },
    },
    removal: 'live',
    namesRepeat: true,
  },

  plan: {
    expand: (spec) => ({ ...spec, subnets: withoutRepeats(spec.subnets) }),
    // A subnet can join further routers through ports that were made by hand, so the claim may repeat.
    claims: ({ subnets: list }) => (known(list) ?? []).map(gatewayClaim),
    after: (spec, peers) => afterSubnets(spec.external_network, peers),
  },

  read: {
    ...observationsOf(routers, read),

    async check(context) {
      await checkReferences(context, { external_network: networks, subnets });
      await checkQuota(context, routers, 'router');
      if (context.action === 'delete' || context.action === 'replace') await checkDelete(context);
    },

    extras: extrasOf(routers, added),
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      const id = await createObject(context, routers, async () => ({
        name: spec.name,
        description: withMark(spec.description, object.mark),
        admin_state_up: spec.enabled,
        external_gateway_info: spec.external_network && (await gatewayInfo(context, spec)),
      }));
      // The earlier attempt may have used another spec. The update that follows a resumed create does the rest.
      if (context.resumed) return;
      await join(context, id, spec.subnets);
      if (spec.routes?.length) await context.step('routes', () => put(context, routers, id, { routes: spec.routes }));
    },

    async update(context) {
      const { spec, id, formerSpecs } = context;
      const managesRoutes = [spec, ...formerSpecs].some((one) => one.routes);
      // The last call of a killed delete may have completed since the plan, so no change need show.
      const wasDeleting = !!context.object.notes.had;
      if (wasDeleting || context.changed('subnets')) {
        const [shown, wanted] = await Promise.all([joined(context, id), idsOf(context, subnets, spec.subnets)]);
        const going = shown.filter((one) => namesSubnet(formerSpecs, one) && !wanted.includes(one.$to));
        await leave(context, id, going, managesRoutes);
        await join(
          context,
          id,
          spec.subnets.filter((_, at) => !shown.some(({ $to }) => $to === wanted[at])),
        );
      }
      await updateFields(context, routers, {
        enabled: () => ({ admin_state_up: spec.enabled }),
        external_network: async () => ({ external_gateway_info: await gatewayInfo(context, spec) }),
      });
      await undoDelete(context, managesRoutes);
      if (managesRoutes && (wasDeleting || context.changed('routes', 'subnets')))
        await context.step('routes', () => put(context, routers, id, { routes: spec.routes ?? [] }));
    },

    async detach(context, targets) {
      const { id, formerSpecs } = context;
      const going = (await joined(context, id)).filter(({ $to }) => hasId(targets, $to));
      await leave(
        context,
        id,
        going,
        formerSpecs.some((one) => one.routes),
      );
      if (hasId(targets, (await fetchExisting(context, routers, id)).external_gateway_info?.network_id))
        await context.step('clear gateway', () => put(context, routers, id, { external_gateway_info: {} }));
    },

    async release(context, claims) {
      const { id, formerSpecs } = context;
      const claimed = formerSpecs
        .flatMap((spec) => spec.subnets)
        .filter((one) => claims.some(({ value }) => value === gatewayClaim(one)?.value));
      const going = (await joined(context, id)).filter((shown) => claimed.some((one) => refersToSame(one, shown)));
      await leave(
        context,
        id,
        going,
        formerSpecs.some((one) => one.routes),
      );
    },

    async delete(context) {
      const item = context.object.id && (await fetch(context, routers, context.object.id));
      if (!item) return;
      if (!context.object.notes.had)
        await context.note({ had: { subnets: await subnetsJoinedTo(context, item.id), routes: item.routes } });
      // List the subnets before each attempt, because a call of a killed run may still be joining one.
      await deleteObject(context, routers, async () =>
        leave(context, item.id, await joined(context, item.id), item.routes.length > 0),
      );
    },

    rewriteMark: markRewriter(routers),
  },

  adoption: { declare: async (_, { values }) => ({ fields: declarable(schema, values) }) },
});
