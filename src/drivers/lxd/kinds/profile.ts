import * as z from 'zod';
import type { Reference } from '../../../sdk/index.ts';
import {
  defineKind,
  type Effect,
  type FieldChange,
  known,
  type Observation,
  type UpdateContext,
} from '../../../sdk/index.ts';
import { PowerPolicy } from '../../../toolkit/machine/power/policy.ts';
import { mapValues } from '../../../util/json.ts';
import type { LxdClient } from '../api/client.ts';
import { says } from '../api/errors.ts';
import { routeOf } from '../api/route.ts';
import { keyNeedsRestart } from './instance/effects.ts';
import { powerOf } from './instance/power.ts';
import { profileSchema } from './instance/profiles.ts';
import { instanceSchema, instancesIn, routeTo } from './instance/read.ts';
import { aclsRule, declaredAcls, withoutAcls } from './shared/acl-use.ts';
import { configField, expandConfig, MARK_KEY, pick, sameSize } from './shared/config.ts';
import {
  type Devices,
  devicesField,
  expandDevices,
  overlayDevices,
  rawDevices,
  readDevices,
  withoutUsers,
} from './shared/devices.ts';
import { markOf } from './shared/entity.ts';
import { Entries } from './shared/entries.ts';
import { descriptionField, objectName, projectField } from './shared/fields.ts';
import type { EntryNotes } from './shared/notes.ts';
import { claimWithin, declarable, type Host } from './shared/scope.ts';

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
  read: ({ name, devices }, { host, project }) => ({
    values: { name, devices: readDevices(host, project, devices) },
    attributes: { running_types: null },
  }),
});

/** The running instances that use it. */
async function runningUsers(host: Host, spec: Spec) {
  const routes = ((await profiles.findByName(host, spec))?.used_by ?? []).map(routeOf);
  const users = routes.map(async ({ path: [collection, name = ''], project = 'default' }) => {
    if (collection !== 'instances') return [];
    const route = routeTo(project, name);
    const instance = host.bulk
      ? (await instancesIn(host, project)).find((item) => item.name === name)
      : await host.client.find(route, instanceSchema);
    return instance?.status === 'Running' ? [{ route, instance }] : [];
  });
  return (await Promise.all(users)).flat();
}

function configEffect({ path: [, key] }: FieldChange, seen: Observation | undefined): Effect {
  const types = (seen?.attributes.running_types ?? []) as string[];
  return types.some((type) => key === undefined || keyNeedsRestart(type, String(key))) ? 'restart' : 'live';
}

/** Restarts the instances that need it for the changed keys. Those that this state does not own are only named. */
async function restartUsers(context: UpdateContext<LxdClient, Spec, EntryNotes>): Promise<void> {
  const keys = context.changes.filter(({ effect }) => effect === 'restart').map(({ path }) => String(path[1]));
  if (keys.length === 0) return;
  for (const user of await runningUsers(context, context.spec)) {
    const { instance } = user;
    if (!keys.some((key) => keyNeedsRestart(instance.type, key) && !Object.hasOwn(instance.config, key))) continue;
    if (markOf(instance)?.state !== context.object.mark.state) {
      context.notice(`${instance.name} is not ours, and takes the change to ${context.spec.name} at its next start.`);
      continue;
    }
    // The instance's own spec is not known here, so the default shutdown timeout applies.
    const policy = new PowerPolicy(context, powerOf(context, user), { name: instance.name, running: true });
    await policy.restart(`restart ${instance.name}`);
  }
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
      config: { effect: configEffect, same: sameSize },
      devices: { effect: 'live', same: sameSize },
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
      const types = (await runningUsers(host, object.spec)).map(({ instance }) => instance.type);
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
      await profiles.update(context).catch((error: unknown) => {
        // A running VM refused the change, but the profile was saved. The restart below applies it.
        if (!says(error, /still saved/) || !says(error, /when (the )?VM is running/)) throw error;
      });
      await restartUsers(context);
    },

    detach: (context, targets) =>
      profiles.change(context, 'detach', (now) => {
        const { devices, acls } = context.spec;
        const kept = withoutUsers(now.devices, devices, targets);
        return { ...now, devices: mapValues(kept, (device) => withoutAcls(device, targets, acls)) };
      }),

    async delete(context) {
      const { name } = context.object.spec;
      if (name !== 'default') return profiles.delete(context);
      if (!(await profiles.observe(context, context.object))) return;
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
