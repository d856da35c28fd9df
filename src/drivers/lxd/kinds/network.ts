import * as z from 'zod';
import type { Reference } from '../../../sdk/index.ts';
import { type Claim, defineKind, type FieldChange, known, textLike } from '../../../sdk/index.ts';
import { formatSubnet, parseAddress, parseSubnet } from '../../../util/cidr.ts';
import type { LxdClient } from '../api/client.ts';
import { asUser, releaseBorrowed, usersOf } from './instance/users.ts';
import { UNPLUGGED } from './nics/borrowed.ts';
import { networkOf } from './nics/changes.ts';
import { aclsRule, declaredAcls, leavingAcls, withoutAcls } from './shared/acl-use.ts';
import { checkMembers, defineOnMembers, membersField } from './shared/cluster.ts';
import type { Place } from './shared/collection.ts';
import { type Config, configField, expandConfig, pick } from './shared/config.ts';
import type { Dependent } from './shared/dependents.ts';
import { entitySchema } from './shared/entity.ts';
import { Entries } from './shared/entries.ts';
import { descriptionField, projectField } from './shared/fields.ts';
import type { EntryNotes } from './shared/notes.ts';
import { claimWithin, idOf, isTrue } from './shared/scope.ts';

const schema = z.strictObject({
  name: textLike(/^[\w.-]{2,15}$/, 'A network name has 2 to 15 letters, digits, dots and dashes.').describe(
    'Its name, which a bridge also has on the host.',
  ),
  type: z.enum(['bridge', 'ovn', 'macvlan', 'sriov', 'physical']).default('bridge').describe('What it is built on.'),
  description: descriptionField,
  config: configField('ipv4.address or ipv4.nat'),
  members: membersField('bridge.external_interfaces'),
  project: projectField,
});

type Spec = z.output<typeof schema> & { acls?: Reference[] };

const reply = entitySchema.extend({ type: z.string(), managed: z.boolean() });

const ADDRESS_KEYS = ['ipv4.address', 'ipv6.address'];
const MEMBER_KEY = /^(parent|bridge\.external_interfaces|bgp\.ipv[46]\.nexthop)$/;

function isSubnet(value: unknown): value is string {
  return typeof value === 'string' && parseSubnet(value) !== undefined;
}

/** The server would delete these along with the network, and does not list them in `used_by`. */
async function contentsOf({ name, type }: z.output<typeof reply>, { host, project }: Place): Promise<Dependent[]> {
  const collections = { bridge: ['forwards'], ovn: ['forwards', 'load-balancers', 'peers'] }[type] ?? [];
  const item = z.object({ listen_address: z.string().optional(), name: z.string().optional() });
  const lists = collections.map(async (collection) =>
    (await host.client.list({ path: ['networks', name, collection], project }, item)).map((found): Dependent => {
      const text = found.listen_address ?? found.name ?? '';
      const ids = collection === 'forwards' ? [idOf(host, project, name, text)] : [];
      return { ids, label: `${collection.slice(0, -1)} ${text}` };
    }),
  );
  return (await Promise.all(lists)).flat();
}

function subnetClaim(config: Config | undefined, key: string): Claim | undefined {
  const subnet = parseSubnet(String(config?.[key]));
  return subnet && { what: 'subnet', field: 'config', value: formatSubnet(subnet), subnet: true };
}

export const networks = new Entries<Spec, z.output<typeof reply>>({
  reply,
  feature: 'networks',
  path: () => ['networks'],
  nameOf: ({ name }) => name,
  isEntry: ({ managed }) => managed,
  createBody: ({ name, type }) => ({ name, type }),
  revise(next, current) {
    // Sending "auto" again would renumber the network.
    const chosen = pick(current.config, (key) => next.config[key] === 'auto' && isSubnet(current.config[key]));
    return { ...next, config: { ...next.config, ...chosen } };
  },
  users: async (entity, { host }) => (await usersOf(host, entity)).map(asUser),
  contents: contentsOf,
  isAmong: ({ devices }, { name }) => Object.values(devices).some((device) => networkOf(device) === name),
  isFilledIn(key, { type, config }, spec) {
    // The server turns NAT on where it chooses the address, and keeps the key when that address is removed.
    const address = spec.config[key.replace(/nat$/, 'address')] ?? 'auto';
    if (/^ipv[46]\.nat$/.test(key)) return isTrue(config[key]) && ['auto', 'none'].includes(address);
    return ADDRESS_KEYS.includes(key) || (type === 'ovn' && /^(network|bridge\.mtu)$/.test(key));
  },
  read({ name, type, config }) {
    const address = (key: string) => (isSubnet(config[key]) ? config[key] : null);
    return {
      values: { name, type: type as Spec['type'] },
      attributes: { ipv4_address: address('ipv4.address'), ipv6_address: address('ipv6.address') },
    };
  },
});

/** Dropping an address from the manifest keeps it, since an unset address means that the server chooses. */
function configEffect({ path, after }: FieldChange) {
  return after === undefined && ADDRESS_KEYS.includes(String(path[1])) ? 'ignore' : 'live';
}

const READ_AT_NIC_START = /^(bridge\.mtu|mtu|parent|vlan)$/;

/** After a new subnet or gateway, a guest keeps its old lease and is out of reach. IPv6 follows the router by itself. */
function restartsUser({ path: [, key], before, after }: FieldChange): boolean {
  if (key === 'ipv4.address') return isSubnet(before) && after !== undefined && after !== 'none';
  return key === undefined || READ_AT_NIC_START.test(String(key));
}

export const network = defineKind<LxdClient, Spec, EntryNotes>({
  meta: {
    name: 'lxd.network',
    description: 'A managed network.',
    schema,
    attributes: {
      ipv4_address: "The host's address with the prefix length, also where the server chose it.",
      ipv6_address: 'The same for IPv6.',
    },
    rules: {
      name: 'replace',
      type: 'replace',
      description: 'none',
      config: {
        effect: configEffect,
        restartsUser,
        same: (wanted, seen, path) => wanted === 'auto' && ADDRESS_KEYS.includes(String(path[1])) && isSubnet(seen),
        affects: ([, key]) =>
          ADDRESS_KEYS.filter((name) => (key ?? name) === name).map((name) => name.replace('.', '_')),
      },
      members: 'replace',
      project: 'replace',
      acls: aclsRule,
    },
    removal: 'live',
  },

  plan: {
    expand(spec, tools) {
      for (const key of ADDRESS_KEYS) {
        const value: unknown = known(spec.config)?.[key];
        if (typeof value !== 'string' || ['', 'auto', 'none'].includes(value)) continue;
        const subnet = parseSubnet(value);
        if (subnet && parseAddress(value.replace(/\/.*/, ''))?.value !== subnet.first) continue;
        const example = key === 'ipv4.address' ? '10.10.0.1/24' : 'fd10::1/64';
        const remedy = `Write it like ${example}, or as auto or none.`;
        tools.refuse({ path: ['config', key], message: `${key} must be the host's own address in the subnet`, remedy });
      }
      return { ...spec, config: expandConfig(spec.config, tools), acls: declaredAcls([spec.config], tools) };
    },

    claims: ({ name, project, config, type }) => [
      claimWithin('network name', 'name', project, name),
      ...(type === 'bridge' ? ADDRESS_KEYS.map((key) => subnetClaim(known(config) as Config | undefined, key)) : []),
    ],
  },

  read: {
    ...networks.readers(),

    async check(context) {
      if (context.action === 'delete') return networks.checkDelete(context);
      await checkMembers(context, 'members', Object.keys(known(context.spec.members) ?? {}));
      if (!context.client.server.server_clustered) return;
      for (const key of Object.keys(known(context.spec.config) ?? {}).filter((name) => MEMBER_KEY.test(name))) {
        const message = `in a cluster, each member has its own ${key}`;
        context.refuse({ path: ['config', key], message, remedy: 'Move it under members.' });
      }
    },
  },

  write: {
    ...networks.writers(),

    async create(context) {
      const { name, type } = context.spec;
      if (context.client.server.server_clustered && type !== 'ovn')
        await defineOnMembers(context, networks.collectionOf(context, context.spec), { name, type }, {});
      await networks.create(context);
    },

    detach: (context, targets) =>
      networks.change(context, 'detach', (now) => ({
        ...now,
        config: withoutAcls(now.config, leavingAcls(context.formerSpecs, targets)),
      })),

    release: (context, claims) =>
      networks.change(context, 'release its subnet', ({ config, ...now }) => {
        const isClaimed = (key: string) => claims.some(({ value }) => value === subnetClaim(config, key)?.value);
        const released = ADDRESS_KEYS.filter(isClaimed).map((key) => [key, 'none']);
        return { ...now, config: { ...config, ...Object.fromEntries(released) } };
      }),

    delete: (context) =>
      networks.delete(context, (entity) =>
        releaseBorrowed(context, entity, (nic) => (networkOf(nic) === entity.name ? UNPLUGGED : nic)),
      ),
  },

  adoption: networks.adoption(),
});
