import * as z from 'zod';
import { defineKind, known, type Maybe, type Rule, textLike } from '../../../sdk/index.ts';
import { listOf } from '../../../transport/reply.ts';
import { equal, isRecord, mapValues } from '../../../util/json.ts';
import type { LxdClient } from '../api/client.ts';
import { releaseBorrowed } from './instance/users.ts';
import { withoutAcls } from './shared/acl-use.ts';
import { configField, configReply, expandConfig, pick } from './shared/config.ts';
import { entitySchema } from './shared/entity.ts';
import { Entries } from './shared/entries.ts';
import { descriptionField, projectField } from './shared/fields.ts';
import type { EntryNotes } from './shared/notes.ts';
import { claimWithin } from './shared/scope.ts';

/** A list as the server stores it: with commas, and no spaces. */
export const commaList = z
  .union([z.string(), z.array(z.string())])
  .transform((items) => [items].flat().join(',').replaceAll(/\s/g, ''));

const rule = z.strictObject({
  action: z.enum(['allow', 'allow-stateless', 'reject', 'drop']).describe('What happens to the traffic.'),
  state: z.enum(['enabled', 'disabled', 'logged']).default('enabled').describe('Whether the rule is in force.'),
  description: descriptionField,
  source: commaList.optional().describe('Addresses, subnets or ranges. Defaults to any.'),
  destination: commaList.optional().describe('Addresses, subnets or ranges. Defaults to any.'),
  protocol: z.enum(['tcp', 'udp', 'icmp4', 'icmp6']).optional().describe('Defaults to any.'),
  source_port: commaList.optional().describe('Ports or ranges, for tcp and udp.'),
  destination_port: commaList.optional().describe('Ports or ranges, for tcp and udp.'),
  icmp_type: z.string().optional().describe('For icmp4 and icmp6.'),
  icmp_code: z.string().optional().describe('For icmp4 and icmp6.'),
});

const schema = z.strictObject({
  name: textLike(/^[a-z][a-z\d-]{0,62}$/i, 'An ACL name is a letter, then letters, digits and dashes.').describe(
    'The name by which security.acls refers to it.',
  ),
  description: descriptionField,
  ingress: z.array(rule).default([]).describe('Rules for inbound traffic. Their order does not matter.'),
  egress: z.array(rule).default([]).describe('Rules for outbound traffic. Their order does not matter.'),
  config: configField('user.owner'),
  project: projectField,
});

type Spec = z.output<typeof schema>;

const reply = entitySchema.extend({ ingress: listOf(configReply), egress: listOf(configReply) });

/** Drops empty values, with which the server fills the keys that an item leaves out. */
export function withoutBlanks<Item>(items: readonly Readonly<Record<string, unknown>>[]): Item[] {
  return items.map((item) => pick(item, (key) => item[key] !== '') as Item);
}

/** Drops the white space around a text, as the server does in rules, ports and forwards. */
export function trimmed<T>(value: T): T | string {
  return typeof value === 'string' ? value.replaceAll(/^\p{White_Space}+|\p{White_Space}+$/gu, '') : value;
}

/** Rules or ports, as the server will store them. */
export function expandItems<Item extends object>(items: Maybe<Item[]>): Maybe<Item[]> {
  const stored = (item: unknown) => (isRecord(item) ? withoutBlanks([mapValues(item, trimmed)])[0] : item);
  return ((known(items) as unknown[] | undefined)?.map(stored) as Maybe<Item[]> | undefined) ?? items;
}

/** A rule without these keys matches all traffic, which a plan must not leave unsaid. */
function withDefaults(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withDefaults);
  if (!isRecord(value) || !('action' in value)) return value;
  const { source = 'any', destination = 'any', protocol = 'any' } = value;
  const ports = protocol === 'tcp' || protocol === 'udp' ? { destination_port: value.destination_port ?? 'any' } : {};
  return { ...value, source, destination, protocol, ...ports };
}

const rulesRule: Rule = { effect: 'live', unordered: true, show: withDefaults };

const acls = new Entries<Spec, z.output<typeof reply>>({
  reply,
  feature: 'networks',
  path: () => ['network-acls'],
  nameOf: ({ name }) => name,
  createBody: ({ name, ingress, egress }) => ({ name, ingress, egress }),
  revise: (next, _, { ingress, egress }) => ({ ...next, ingress, egress }),
  isAmong: ({ devices }, { name }) => Object.values(devices).some((nic) => !equal(withoutAcls(nic, [name]), nic)),
  read: ({ name, ingress, egress }) => ({
    values: { name, ingress: withoutBlanks(ingress), egress: withoutBlanks(egress) },
    attributes: {},
  }),
});

export const networkAcl = defineKind<LxdClient, Spec, EntryNotes>({
  meta: {
    name: 'lxd.network_acl',
    description: 'Traffic rules, which a network or NIC takes on by naming them in security.acls.',
    schema,
    attributes: {},
    rules: {
      name: 'replace',
      description: 'none',
      ingress: rulesRule,
      egress: rulesRule,
      config: 'none',
      project: 'replace',
    },
    removal: 'live',
  },

  plan: {
    expand: (spec, tools) => ({
      ...spec,
      ingress: expandItems(spec.ingress),
      egress: expandItems(spec.egress),
      config: expandConfig(spec.config, tools),
    }),
    claims: ({ name, project }) => [claimWithin('ACL name', 'name', project, name)],
  },

  read: acls.readers(),

  write: {
    ...acls.writers(),
    delete: (context) =>
      acls.delete(context, (entity) => releaseBorrowed(context, entity, (nic) => withoutAcls(nic, [entity.name]))),
  },

  adoption: acls.adoption(),
});
