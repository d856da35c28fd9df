import * as z from 'zod';
import { defineKind, reference, referenceTo, reject } from '../../../sdk/index.ts';
import { listOf } from '../../../transport/reply.ts';
import { formatAddress, parseAddress } from '../../../util/cidr.ts';
import type { Path } from '../../../util/json.ts';
import type { LxdClient } from '../api/client.ts';
import type { Route } from '../api/route.ts';
import { networks } from './network.ts';
import { commaList, expandItems, trimmed, withoutBlanks } from './network-acl.ts';
import { checkMembers } from './shared/cluster.ts';
import { configField, expandConfig } from './shared/config.ts';
import { entitySchema, memberOf } from './shared/entity.ts';
import { Entries } from './shared/entries.ts';
import { descriptionField, projectField, targetField } from './shared/fields.ts';
import { lockOn } from './shared/locks.ts';
import type { EntryNotes } from './shared/notes.ts';
import { claimWithin, idOf, plannedName } from './shared/scope.ts';

const address = z.string().transform((text, context) => {
  const parsed = parseAddress(text);
  return parsed
    ? formatAddress(parsed.family, parsed.value)
    : reject(context, 'is not an address', 'Write it like 192.0.2.1.');
});

/** The server respells an IPv6 address. */
function sameTarget(wanted: unknown, seen: unknown, path: Path): boolean {
  const value = parseAddress(String(wanted))?.value;
  return path.at(-1) === 'target_address' && value !== undefined && value === parseAddress(String(seen))?.value;
}

const port = z.strictObject({
  protocol: z.enum(['tcp', 'udp']).default('tcp').describe('The protocol to forward.'),
  listen_port: commaList.describe('Ports or ranges, such as 80 or 8000-8010.'),
  target_address: address.describe('An address in the network.'),
  target_port: commaList.optional().describe('Defaults to listen_port.'),
  description: descriptionField,
});

const schema = z.strictObject({
  network: reference('lxd.network', 'project').describe('The network that it forwards into.'),
  listen_address: address.describe('The outside address.'),
  ports: z.array(port).default([]).describe('Ports with a target of their own.'),
  description: descriptionField,
  config: configField('target_address, which takes all other ports'),
  project: projectField,
  target: targetField,
});

type Spec = z.output<typeof schema>;

const reply = entitySchema.extend({ listen_address: z.string(), ports: listOf(z.record(z.string(), z.unknown())) });

const networkOf = (route: Route): Route => ({ ...route, path: route.path.slice(0, 2) });

const forwards: Entries<Spec, z.output<typeof reply>> = new Entries<Spec, z.output<typeof reply>>({
  reply,
  feature: 'networks',
  path: (network) => ['networks', network, 'forwards'],
  parent: {
    of: ({ network }) => plannedName(network),
    async all(host, project) {
      const found = await networks.search(host, undefined, { project: referenceTo(project) });
      return found.flatMap(({ values }) =>
        values.type === 'bridge' || values.type === 'ovn' ? (values.name ?? []) : [],
      );
    },
  },
  nameOf: ({ listen_address }) => listen_address,
  nameIn: ({ listen_address }) => listen_address,
  createBody: ({ listen_address, ports }) => ({ listen_address, ports }),
  revise: (next, _, { ports }) => ({ ...next, ports }),
  read: (entity, { host, project, parent }) => ({
    values: {
      network: referenceTo(idOf(host, project, parent), parent),
      listen_address: entity.listen_address,
      // Incus adds snat, for which the manifest has no field.
      ports: withoutBlanks(entity.ports.map(({ snat: _, ...rest }) => rest)),
      target: memberOf(entity),
    },
    attributes: {},
  }),
  operationRoute: networkOf,
  // Each write rebuilds the firewall rules of all the network's forwards.
  locks: (host, spec) => [lockOn(host, networkOf(forwards.collectionOf(host, spec)))],
});

export const networkForward = defineKind<LxdClient, Spec, EntryNotes>({
  meta: {
    name: 'lxd.network_forward',
    description: 'Forwards an outside address, or ports of it, into a network.',
    schema,
    attributes: {},
    rules: {
      network: 'replace',
      listen_address: 'replace',
      ports: { effect: 'live', unordered: true },
      description: 'none',
      config: { effect: 'live', same: sameTarget },
      project: 'replace',
      target: 'replace',
    },
    removal: 'live',
    parent: 'network',
  },

  plan: {
    expand: (spec, tools) => ({
      ...spec,
      description: trimmed(spec.description),
      ports: expandItems(spec.ports),
      config: expandConfig(spec.config, tools),
    }),

    claims: ({ listen_address, target }) => [
      claimWithin('listen address', 'listen_address', undefined, ...(target ? [target] : []), listen_address),
    ],
  },

  read: {
    ...forwards.readers(),

    // A forward has no `name` field, so the engine does not check for an existing object with the same name.
    async check(context) {
      const { spec, action, leaving } = context;
      if (action === 'delete' || action === 'update') return;
      await checkMembers(context, 'target', [spec.target]);
      if (typeof spec.listen_address !== 'string' || plannedName(spec.network) === undefined) return;
      for (const { id } of await forwards.search(context, spec.listen_address, spec)) {
        if (leaving.has(id) || id === context.object?.id) continue;
        context.refuse({
          path: ['listen_address'],
          message: `a forward of ${spec.listen_address} already exists (${id}), and this state does not track it`,
          remedy: 'It is left untouched. Import it, or choose another address.',
        });
      }
    },
  },

  write: forwards.writers(),

  adoption: forwards.adoption(),
});
