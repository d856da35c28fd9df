import * as z from 'zod';
import { defineKind, nameOf, unlessDropped } from '../../../../sdk/index.ts';
import { declarable } from '../../../../toolkit/checks.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { get } from '../../api/collection.ts';
import type { Check, CreateNotes } from '../shared/contexts.ts';
import { descriptionText, markRewriter, withMark } from '../shared/description.ts';
import { extrasOf, refuseDelete, tagsAdded } from '../shared/extras.ts';
import { objectName, trimmedText } from '../shared/fields.ts';
import { observationsOf, PROJECT_ATTRIBUTE } from '../shared/observation.ts';
import { checkQuota } from '../shared/quota.ts';
import { referencesTo } from '../shared/references.ts';
import { createObject, deleteObject } from '../shared/steps.ts';
import { refuseIfInUse } from './blockers.ts';
import { networks, subnets } from './collections.ts';
import { portsOn } from './devices.ts';
import { description, enabled } from './fields.ts';
import { updateFields } from './update.ts';

const schema = z.strictObject({
  name: objectName,
  description,
  enabled,
  port_security: z.boolean().optional().describe('Whether new ports get security groups and spoofing protection.'),
  mtu: z.int().min(68).optional().describe('Its largest packet, in bytes. Defaults to the most that the cloud allows.'),
  dns_domain: z
    .string()
    .optional()
    .describe("The DNS zone of its ports, ending in a dot. Needs Neutron's DNS extension."),
  shared: z.boolean().optional().describe('Whether other projects can use it. Only administrators may set it.'),
  external: z.boolean().optional().describe('Whether it leads outside. Only administrators may set it.'),
});

type Spec = z.output<typeof schema>;

/** Neutron deletes a network's subnets with it. The ports on a subnet of ours are reported by that subnet. */
async function checkDelete(context: Check<Spec>, id: string): Promise<void> {
  const staying = (await get(context, networks, id))?.subnets.filter((subnet) => !context.leaving.has(subnet)) ?? [];
  const names = (await referencesTo(context, subnets, staying)).map(nameOf);
  refuseDelete(context, 'network', 'it has the subnet', names, 'Delete or import that first');
  await refuseIfInUse(
    context,
    'network',
    (await portsOn(context, id)).filter(({ fixed_ips }) => fixed_ips.length === 0),
  );
}

export const network = defineKind<OpenStackClient, Spec, CreateNotes>({
  meta: {
    name: 'openstack.network',
    description: 'A Neutron network.',
    schema,
    attributes: PROJECT_ATTRIBUTE,
    rules: {
      name: trimmedText,
      description: 'none',
      enabled: 'live',
      port_security: 'none',
      mtu: unlessDropped('live'),
      dns_domain: { effect: 'none', same: (wanted, seen) => String(wanted).toLowerCase() === seen },
      shared: 'live',
      external: 'live',
    },
    removal: 'live',
    namesRepeat: true,
  },

  read: {
    ...observationsOf<z.output<typeof networks.item>, Spec>(networks, (_, item) => ({
      values: {
        name: item.name,
        description: descriptionText(item.description),
        enabled: item.admin_state_up,
        port_security: item.port_security_enabled,
        mtu: item.mtu,
        dns_domain: item.dns_domain,
        shared: item.shared,
        external: item['router:external'],
      },
      attributes: {},
    })),

    extras: extrasOf(networks, (host, item) => [
      ...item.subnets.flatMap((id) => (recordOf(host, id) ? [] : `subnet ${id}`)),
      ...tagsAdded(item),
    ]),

    async check(context) {
      await checkQuota(context, networks, 'network');
      if (context.action === 'delete' && context.object?.id) await checkDelete(context, context.object.id);
    },
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      await createObject(context, networks, async () => ({
        name: spec.name,
        description: withMark(spec.description, object.mark),
        admin_state_up: spec.enabled,
        port_security_enabled: spec.port_security,
        mtu: spec.mtu,
        dns_domain: spec.dns_domain,
        shared: spec.shared || undefined,
        'router:external': spec.external || undefined,
      }));
    },

    update(context) {
      const { spec, seen } = context;
      // Send these flags only when they change, because only administrators may set them, even to false.
      const flag = (field: 'shared' | 'external') =>
        !!spec[field] === !!seen.values[field] ? undefined : !!spec[field];
      return updateFields(context, networks, {
        enabled: () => ({ admin_state_up: spec.enabled }),
        port_security: () => ({ port_security_enabled: spec.port_security ?? true }),
        mtu: () => ({ mtu: spec.mtu }),
        dns_domain: () => ({ dns_domain: spec.dns_domain ?? '' }),
        shared: () => ({ shared: flag('shared') }),
        external: () => ({ 'router:external': flag('external') }),
      });
    },

    delete: (context) => deleteObject(context, networks),
    rewriteMark: markRewriter(networks),
  },

  adoption: {
    declare: async (_, { values }) =>
      values.external || values.shared ? undefined : { fields: declarable(schema, values) },
  },
});
