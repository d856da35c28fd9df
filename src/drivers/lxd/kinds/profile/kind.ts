import * as z from 'zod';
import type { DetachContext, Reference } from '../../../../sdk/index.ts';
import { defineKind, known } from '../../../../sdk/index.ts';
import type { LxdClient } from '../../api/client.ts';
import { says } from '../../api/errors.ts';
import { profileSchema } from '../instance/profiles.ts';
import { aclsRule, declaredAcls, detachedDevices } from '../shared/acl-use.ts';
import { configField, expandConfig, MARK_KEY, pick, sameSize } from '../shared/config.ts';
import {
  type Devices,
  devicesField,
  expandDevices,
  overlayDevices,
  rawDevices,
  readDevices,
} from '../shared/devices.ts';
import { Entries } from '../shared/entries.ts';
import { descriptionField, objectName, projectField } from '../shared/fields.ts';
import type { EntryNotes } from '../shared/notes.ts';
import { claimWithin, declarable } from '../shared/scope.ts';
import { configRestarts, devicesRestart, lendNics, type ProfileUser, profileUsers } from './users.ts';

const schema = z.strictObject({
  name: objectName.describe('Its name in the project.'),
  description: descriptionField,
  config: configField('limits.memory'),
  devices: devicesField,
  project: projectField,
});

type Spec = Omit<z.output<typeof schema>, 'devices'> & { devices: Devices; acls?: Reference[] };
type Profile = z.output<typeof profileSchema>;

const profiles = new Entries<Spec, Profile>({
  reply: profileSchema,
  feature: 'profiles',
  path: () => ['profiles'],
  nameOf: ({ name }) => name,
  createBody: ({ name, devices }) => ({ name, devices: rawDevices(devices) }),
  revise: (next, current, spec, former) => ({
    ...next,
    devices: overlayDevices(
      current.devices,
      former.map(({ devices }) => devices),
      spec.devices,
    ),
  }),
  users: profileUsers,
  read: ({ name, devices }, { host, project }) => ({
    values: { name, devices: readDevices(host, project, devices) },
    attributes: { running_types: null },
  }),
});

async function keepNics(context: DetachContext<LxdClient, Spec, EntryNotes>): Promise<void> {
  if (context.usersToRestart.length === 0) return;
  const current = await profiles.findByName(context, context.object.spec);
  if (current) await lendNics(context, current);
}

export const profile = defineKind<LxdClient, Spec, EntryNotes>({
  meta: {
    name: 'lxd.profile',
    description: 'Config and devices that instances share.',
    schema,
    attributes: { running_types: 'The types of the running instances that use it.' },
    rules: {
      name: 'replace',
      description: 'none',
      config: { effect: 'live', same: sameSize, restartsUser: configRestarts },
      devices: { effect: 'live', same: sameSize, restartsUser: devicesRestart },
      project: 'replace',
      acls: aclsRule,
    },
    removal: 'live',
  },

  plan: {
    expand: (spec, tools) => ({
      ...spec,
      config: expandConfig(spec.config, tools),
      devices: expandDevices(spec.devices, tools),
      acls: declaredAcls(Object.values(known(spec.devices) ?? {}), tools),
    }),

    claims: ({ name, project }) => [claimWithin('profile name', 'name', project, name)],
  },

  read: {
    ...profiles.readers(),

    async observe(host, object) {
      const found = await profiles.observe(host, object);
      if (!found || !('id' in found)) return found;
      const types = (found.users as ProfileUser[]).filter(({ running }) => running).map(({ type }) => type);
      return { ...found, attributes: { running_types: [...new Set(types)].sort() } };
    },

    async check({ action, spec, refuse }) {
      if (spec.name !== 'default' || (action !== 'create' && action !== 'replace')) return;
      const remedy = 'Choose another name and list it in the profiles of your instances, or import this one.';
      refuse({ path: ['name'], message: 'every project has its default profile from the start', remedy });
    },
  },

  write: {
    ...profiles.writers(),

    async update(context) {
      if (context.changed('devices')) await keepNics(context);
      await profiles.update(context).catch((error: unknown) => {
        // A running VM refused the change, but the profile was saved. The VM takes it when it restarts.
        if (!says(error, /still saved/) || !says(error, /when (the )?(VM|instance) is running/)) throw error;
      });
    },

    async detach(context, targets) {
      await keepNics(context);
      await profiles.change(context, 'detach', (now) => ({
        ...now,
        devices: detachedDevices(now.devices, context.formerSpecs, targets),
      }));
    },

    async delete(context) {
      const { name } = context.object.spec;
      if (name !== 'default') return profiles.delete(context);
      if (!(await profiles.findOurs(context, context.object))) return;
      context.notice('The default profile cannot be deleted, so it stays as it is.');
      await profiles.change(context, 'unmark', (now) => ({
        ...now,
        config: pick(now.config, (key) => key !== MARK_KEY),
      }));
    },
  },

  adoption: {
    ...profiles.adoption(),
    declare: async (host, found) => (found.values.name === 'default' ? undefined : { fields: declarable(host, found) }),
  },
});
