import * as z from 'zod';
import { claim, defineKind } from '../../../../sdk/index.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { UserError } from '../../../../util/errors.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { findByNameOrId } from '../../api/collection.ts';
import type { CreateNotes } from '../shared/contexts.ts';
import { extrasOf } from '../shared/extras.ts';
import { objectName } from '../shared/fields.ts';
import { observationsOf, PROJECT_ATTRIBUTE } from '../shared/observation.ts';
import { UNMARKED_LATE_MS } from '../shared/ownership.ts';
import { checkQuota } from '../shared/quota.ts';
import { createObject, deleteObject } from '../shared/steps.ts';
import { serverGroups } from './collections.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name. It can carry no ownership mark, so the name must be unique in the project.'),
  policy: z
    .enum(['affinity', 'anti-affinity', 'soft-affinity', 'soft-anti-affinity'])
    .describe('Whether its servers share a host. A soft policy is only a wish.'),
});

type Spec = z.output<typeof schema>;

export const serverGroup = defineKind<OpenStackClient, Spec, CreateNotes>({
  meta: {
    name: 'openstack.server_group',
    description: 'Keeps servers together on one host, or apart.',
    schema,
    attributes: PROJECT_ATTRIBUTE,
    rules: { name: 'replace', policy: 'replace' },
    removal: 'none',
    lateMs: UNMARKED_LATE_MS,
  },

  plan: { claims: ({ name }) => [claim('server group name', 'name', name)] },

  read: {
    ...observationsOf<z.output<typeof serverGroups.item>, Spec>(serverGroups, (_, { name, policy }) => ({
      values: { name, policy: policy as Spec['policy'] },
      attributes: {},
    })),

    extras: extrasOf(serverGroups, (host, { members }) =>
      members.flatMap((id) => (recordOf(host, id) ? [] : `placement of server ${id}`)),
    ),

    check: (context) => checkQuota(context, serverGroups, 'server_groups'),
  },

  write: {
    async create(context) {
      await createObject(context, serverGroups, async () => context.spec);
    },

    delete: (context) => deleteObject(context, serverGroups),
  },

  adoption: {
    async declare(host, { values }) {
      if ((await findByNameOrId(host, serverGroups, values.name ?? '')).length === 1) return { fields: values };
      throw new UserError('another group has the same name, and a manifest tells groups apart by name');
    },
  },
});
