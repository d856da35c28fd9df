import * as z from 'zod';
import { claim, defineKind, formatMark } from '../../../../sdk/index.ts';
import { GiB, MiB } from '../../../../util/units.ts';
import type { OpenStackClient } from '../../api/client.ts';
import { pathOf } from '../../api/collection.ts';
import { unless } from '../../api/errors.ts';
import type { CreateNotes, Step } from '../shared/contexts.ts';
import { markRewriter } from '../shared/description.ts';
import { droppedKeys } from '../shared/dropped-keys.ts';
import { extrasOf, keysAdded } from '../shared/extras.ts';
import { objectName, sizeIn, stringMap, withPlainKeys } from '../shared/fields.ts';
import { observationsOf, PROJECT_ATTRIBUTE } from '../shared/observation.ts';
import { createObject, deleteObject } from '../shared/steps.ts';
import { type Flavor, flavors } from './collections.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name, unique in the cloud.'),
  vcpus: z.int().min(1).describe('The number of virtual CPUs.'),
  memory: sizeIn('MiB').describe('The memory.'),
  disk: sizeIn('GiB').describe('The size of the root disk. 0GiB suits servers that boot from a volume.'),
  extra_specs: withPlainKeys(stringMap).optional().describe('Hints to the scheduler and the hypervisor.'),
});

type Spec = z.output<typeof schema>;

async function setExtraSpecs(context: Step<Spec>, id: string, { extra_specs = {} }: Spec): Promise<void> {
  if (Object.keys(extra_specs).length === 0) return;
  const call = { json: { extra_specs }, repeatable: true };
  await context.step('extra specs', () =>
    context.client.call('Nova', 'POST', pathOf(flavors, id, 'os-extra_specs'), call),
  );
}

export const flavor = defineKind<OpenStackClient, Spec, CreateNotes>({
  meta: {
    name: 'openstack.flavor',
    description: 'A size of server. Anyone can look one up. Only administrators can make one, which is public.',
    schema,
    attributes: PROJECT_ATTRIBUTE,
    rules: { name: 'replace', vcpus: 'replace', memory: 'replace', disk: 'replace', extra_specs: 'none' },
    removal: 'none',
  },

  plan: { claims: ({ name }) => [claim('flavor name', 'name', name)] },

  read: {
    ...observationsOf<Flavor, Spec>(flavors, (_, { name, vcpus, ram, disk, extra_specs }) => ({
      values: { name, vcpus, memory: ram * MiB, disk: disk * GiB, extra_specs },
      attributes: {},
    })),

    extras: extrasOf<Flavor, Spec>(flavors, (_, item, { formerSpecs }) =>
      keysAdded(
        'extra spec',
        item.extra_specs,
        formerSpecs.map((spec) => spec.extra_specs),
      ),
    ),
  },

  write: {
    async create(context) {
      const { spec, object } = context;
      const { name, vcpus, memory, disk } = spec;
      const fields = { name, vcpus, ram: memory / MiB, disk: disk / GiB, description: formatMark(object.mark) };
      await setExtraSpecs(context, await createObject(context, flavors, async () => fields), spec);
    },

    async update(context) {
      await setExtraSpecs(context, context.id, context.spec);
      for (const key of droppedKeys(context, 'extra_specs')) {
        const path = pathOf(flavors, context.id, 'os-extra_specs', key);
        await context.step(`unset ${key}`, () => unless([404], context.client.call('Nova', 'DELETE', path)));
      }
    },

    delete: (context) => deleteObject(context, flavors),
    rewriteMark: markRewriter(flavors),
  },

  adoption: { declare: async (_, { mark, values }) => mark && { fields: values } },
});
