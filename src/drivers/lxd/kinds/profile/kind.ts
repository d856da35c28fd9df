import * as z from 'zod';
import type { CheckContext, DetachContext, Reference } from '../../../../sdk/index.ts';
import { defineKind, known } from '../../../../sdk/index.ts';
import { equal, own } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import { says } from '../../api/errors.ts';
import { dropsTpm } from '../instance/effects.ts';
import { profileSchema } from '../instance/profiles.ts';
import { exchangesNics, isNic, nicsInTheWay } from '../nics/changes.ts';
import { aclsRule, declaredAcls } from '../shared/acl-use.ts';
import { configField, expandConfig, MARK_KEY, pick, sameSize } from '../shared/config.ts';
import { detached, withDevices } from '../shared/detached.ts';
import { missingObjects, reportMissing, startObstacles, warnOfDroppedKeys } from '../shared/device-checks.ts';
import {
  type Devices,
  devicesField,
  differingKeys,
  expandDevices,
  plannedDevices,
  rawDevices,
  readDevices,
} from '../shared/devices.ts';
import { Entries } from '../shared/entries.ts';
import { addedDevices, DESCRIPTION } from '../shared/extras.ts';
import { descriptionField, projectField, spacedName } from '../shared/fields.ts';
import type { EntryNotes } from '../shared/notes.ts';
import { claimWithin, declarable, plannedProject } from '../shared/scope.ts';
import { warnOfOverrides } from './overrides.ts';
import { configRestarts, devicesRestart, lendNics, type ProfileUser, profileUsers } from './users.ts';

const schema = z.strictObject({
  name: spacedName.describe('Its name in the project.'),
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
  revise: (next, _, spec, former) =>
    withDevices(
      next,
      former.map(({ devices }) => devices),
      spec.devices,
    ),
  users: profileUsers,
  isAmong: ({ profiles = [] }, { name }) => profiles.includes(name),
  usedBy: ({ name, used_by }) => (name === 'default' ? [] : used_by),
  extras: ({ devices }, { formerSpecs }) =>
    addedDevices(
      devices,
      formerSpecs.map((former) => former.devices),
    ),
  read: ({ name, devices }, { host, project }) => ({
    values: { name, devices: readDevices(host, project, devices) },
    attributes: { running_types: null },
  }),
});

async function keepNics(context: DetachContext<LxdClient, Spec, EntryNotes>): Promise<void> {
  if (context.usersToRestart.length === 0) return;
  const current = await profiles.findByName(context, context.object.spec);
  if (current) await lendNics(context, current, rawDevices(context.spec.devices));
}

/** In each instance, LXD checks a new NIC against the old ones, even those that the same request removes. */
async function dropReplacedNics(context: DetachContext<LxdClient, Spec, EntryNotes>): Promise<void> {
  const { spec, formerSpecs } = context;
  const next = rawDevices(spec.devices);
  const wasOurs = (name: string) => formerSpecs.some(({ devices }) => Object.hasOwn(devices, name));
  if (!formerSpecs.some(({ devices }) => exchangesNics(devices, next))) return;
  await profiles.change(context, 'remove NICs', (now) => {
    const replaced = nicsInTheWay(now.devices, next).filter((name) => wasOurs(name) && !isNic(next[name]));
    return { ...now, devices: pick(now.devices, (name) => !replaced.includes(name)) };
  });
}

async function checkDevices(context: CheckContext<LxdClient, Spec, EntryNotes>): Promise<void> {
  const { spec, object } = context;
  const isNew = spec.project !== undefined && typeof known(spec.project)?.$to !== 'string';
  const project = isNew ? undefined : plannedProject(context, spec);
  if (!project) return;
  // The server takes a profile that it cannot apply, so only one that is in use is refused.
  const isUsed = ((object && (await profiles.findByName(context, object.spec)))?.used_by.length ?? 0) > 0;
  const applied = rawDevices(object?.spec.devices ?? {});
  const planned = plannedDevices(spec.devices);
  const edited = pick(planned, (name) => !equal(own(applied, name), planned[name]));
  const obstacles = await startObstacles(context, edited, spec.devices, undefined);
  for (const problem of [...(await missingObjects(context, project, spec.devices)), ...obstacles.values()])
    if (isUsed && Object.hasOwn(edited, String(problem.path[1]))) reportMissing(context, 'devices', problem);
    else context.warn(problem);
}

async function checkHandMade(context: CheckContext<LxdClient, Spec, EntryNotes>): Promise<void> {
  const { spec, object } = context;
  const current = object && (await profiles.findByName(context, object.spec));
  if (!current) return;
  warnOfDroppedKeys(context, current.devices);
  await warnOfOverrides(context, current, {
    config: differingKeys<unknown>(object.spec.config, known(spec.config) ?? object.spec.config),
    devices: differingKeys<unknown>(plannedDevices(object.spec.devices), plannedDevices(spec.devices)),
  });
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
      devices: {
        effect: (change, seen) => (dropsTpm(change) && seen?.users?.length ? 'data-loss' : 'live'),
        same: sameSize,
        restartsUser: devicesRestart,
      },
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

    async extras(host, object) {
      const added = await profiles.extras(host, object);
      if (object.spec.name !== 'default') return added;
      // The server describes the default profile itself, and a delete leaves it as it is.
      return added.flatMap((extra) => (extra.what === DESCRIPTION ? [] : { ...extra, stays: true as const }));
    },

    async check(context) {
      const { action, spec, refuse } = context;
      await profiles.checkDelete(context);
      if (context.changed('devices')) await checkDevices(context);
      if (action === 'update') await checkHandMade(context);
      if (spec.name !== 'default' || (action !== 'create' && action !== 'replace')) return;
      const remedy = 'Choose another name and list it in the profiles of your instances, or import this one.';
      refuse({ path: ['name'], message: 'every project has its default profile from the start', remedy });
    },
  },

  write: {
    ...profiles.writers(),

    async update(context) {
      if (context.changed('devices')) {
        await keepNics(context);
        await dropReplacedNics(context);
      }
      await profiles.update(context).catch((error: unknown) => {
        // A running VM refused the change, but the profile was saved. The VM takes it when it restarts.
        if (!says(error, /still saved/) || !says(error, /when (the )?(VM|instance) is running/)) throw error;
      });
    },

    async detach(context, targets) {
      await keepNics(context);
      await profiles.change(context, 'detach', (now) => detached(now, context.formerSpecs, targets));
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
