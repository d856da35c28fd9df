import * as z from 'zod';
import { defineKind, unlessDropped } from '../../../../sdk/index.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { destroy, finding, make, PROJECT_ATTRIBUTE } from '../../api/ownership.ts';
import { checkQuota } from '../../api/quota.ts';
import { marked, markRewriter, unmarked } from '../shared/description.ts';
import { objectName } from '../shared/fields.ts';
import { refuseIfHeld } from './blockers.ts';
import { networks } from './collections.ts';
import { description, enabled, updateFields } from './common.ts';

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

export const network = defineKind<OpenStackClient, Spec>({
  meta: {
    name: 'openstack.network',
    description: 'A Neutron network.',
    schema,
    attributes: PROJECT_ATTRIBUTE,
    rules: {
      name: 'none',
      description: 'none',
      enabled: 'live',
      port_security: 'none',
      mtu: unlessDropped('live'),
      dns_domain: 'none',
      shared: 'live',
      external: 'live',
    },
    removal: 'live',
    namesRepeat: true,
  },

  read: {
    ...finding<z.output<typeof networks.item>, Spec>(networks, (_, item) => ({
      values: {
        name: item.name,
        description: unmarked(item.description),
        enabled: item.admin_state_up,
        port_security: item.port_security_enabled,
        mtu: item.mtu,
        dns_domain: item.dns_domain,
        shared: item.shared,
        external: item['router:external'],
      },
      attributes: {},
    })),

    async check(context) {
      await checkQuota(context, networks, 'network');
      await refuseIfHeld(
        context,
        'network',
        ({ network_id, fixed_ips }) => network_id === context.object?.id && fixed_ips.length === 0,
      );
    },
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      await make(context, networks, async () => ({
        name: spec.name,
        description: marked(spec.description, object.mark),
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
      // Even a false is refused to all but administrators.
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

    delete: (context) => destroy(context, networks),
    rewriteMark: markRewriter(networks),
  },

  adoption: { declare: async (_, { values }) => (values.external || values.shared ? undefined : { fields: values }) },
});
