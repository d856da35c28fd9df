import { defineKind, type Observation, referenceTo } from '../../../../sdk/index.ts';
import { machineCapabilities } from '../../../../toolkit/machine/capabilities.ts';
import { guestRules } from '../../../../toolkit/machine/fields.ts';
import { splitGroups } from '../../../../toolkit/machine/inventory.ts';
import { deriveGuest } from '../../../../toolkit/machine/plan.ts';
import { powerRule } from '../../../../toolkit/machine/power/fields.ts';
import { UserError } from '../../../../util/errors.ts';
import { isUuid } from '../../../../util/uuid.ts';
import type { LxdClient } from '../../api/client.ts';
import { ensure } from '../../api/errors.ts';
import { instanceSource } from '../image/source.ts';
import { instanceRelocation } from '../moves/instance-relocation.ts';
import { aclsRule } from '../shared/acl-use.ts';
import { pick, sameSize, withUnits } from '../shared/config.ts';
import { isRoot, rawDevices, rootPool, type Setup } from '../shared/devices.ts';
import { retryWrite, withMark } from '../shared/entity.ts';
import { lockOn, poolLocks } from '../shared/locks.ts';
import { placeRule } from '../shared/moved.ts';
import { declarable, isTrue, nameIn, plannedProject, projectOf, projectsWith, uncached } from '../shared/scope.ts';
import { snapshots } from '../snapshot/of-machine.ts';
import { unfinishedRevert } from '../snapshot/revived.ts';
import { restore, trash } from '../trash/instance.ts';
import { hasStash, isInTrash } from '../trash/label.ts';
import { check, DELETE_PROTECTION } from './check.ts';
import { claims } from './claims.ts';
import type { InstanceCreateContext, InstanceNotes } from './contexts.ts';
import {
  ADDRESSES,
  ANOTHER_IMAGE,
  deviceAffects,
  deviceEffect,
  keyEffect,
  memberEffect,
  nameEffect,
  renameCaveats,
  setupNeedsRestart,
} from './effects.ts';
import { extras } from './extras.ts';
import { deriveFiles, filesRules } from './files.ts';
import { firstBootConfig, reseedRule } from './first-boot.ts';
import { InstanceHandle } from './handle.ts';
import { machineOf } from './machine.ts';
import { prepare } from './prepare.ts';
import { expandedSetup } from './profiles.ts';
import {
  findInstance,
  instanceSchema,
  instancesIn,
  locate,
  locateOrThrow,
  observation,
  routeTo,
  type SeenInstance,
  uuidOf,
} from './read.ts';
import { configOf, expand, type InstanceSpec, keysWithFields, schema } from './schema.ts';
import { detach, release, revised, update } from './update.ts';

const { ignition: _, ...machineRules } = guestRules;

async function make(context: InstanceCreateContext): Promise<void> {
  const { client, spec, object } = context;
  const project = projectOf(context, spec);
  const route = routeTo(project, spec.name);
  const profiles = spec.profiles?.map(nameIn);
  const own = { config: { ...firstBootConfig(client, spec), ...configOf(spec) }, devices: rawDevices(spec.devices) };
  const pool =
    rootPool(own.devices) ?? rootPool((await expandedSetup(context, project, profiles ?? ['default'], own)).devices);
  const { name, type, description, ephemeral, target } = spec;
  const body = { name, type, description, ephemeral, profiles, ...own, config: withMark(own.config, object.mark) };
  const post = async () => {
    const source = instanceSource(client, spec.image);
    await retryWrite(context, 'POST', { path: ['instances'], project, target }, { ...body, source });
    return uuidOf(await client.get(route, instanceSchema));
  };
  await context.make('create', post, [lockOn(context, route), ...poolLocks(context, pool)]);
}

const { machine, readiness } = machineCapabilities<LxdClient, InstanceSpec, InstanceNotes>({
  open: async (host, object) => machineOf(host, await locateOrThrow(host, object)),
  groups: ({ config }) => splitGroups(config?.['user.ansible_groups']),
});

export const instance = defineKind<LxdClient, InstanceSpec, InstanceNotes>({
  meta: {
    name: 'lxd.instance',
    description: 'A container or a virtual machine.',
    schema,
    // This also limits the pull in `prepare`. The server does that, so vmctl cannot tell when it stalls.
    timeouts: { create: 60 * 60_000, update: 60 * 60_000 },
    attributes: {
      ip: 'The first of ips.',
      ips: 'An address for each NIC that has one, in the order of their names. IPv4 is preferred.',
      ipv6: 'Its first IPv6 address that is not link-local.',
      macs: 'The MAC of each NIC.',
      pool: 'The pool of its root disk.',
      location: 'The cluster member that it is on.',
      fingerprint: 'That of the image that it was made from.',
      created_at: 'When it was created, or last moved.',
    },
    rules: {
      name: { effect: nameEffect, keepingData: 'restart', caveats: renameCaveats },
      type: 'replace',
      image: { effect: 'replace', keepingData: ANOTHER_IMAGE },
      description: 'none',
      profiles: { effect: 'restart', affects: ['macs'] },
      memory: { effect: keyEffect('limits.memory') },
      vcpus: { effect: keyEffect('limits.cpu') },
      config: { effect: keyEffect(), same: sameSize },
      devices: { effect: deviceEffect, keepingData: 'restart', same: sameSize, affects: deviceAffects },
      running: powerRule,
      autostart: 'none',
      ephemeral: 'none',
      shutdown_timeout: 'none',
      project: { ...placeRule, keepingData: 'restart', affects: [...ADDRESSES, 'macs', 'created_at'] },
      target: { effect: 'replace', keepingData: memberEffect, affects: [...ADDRESSES, 'location', 'created_at'] },
      acls: aclsRule,
      ...filesRules,
      ...machineRules,
      cloud_init: reseedRule,
    },
    removal: 'data-loss',
  },

  plan: {
    expand,

    derive(spec) {
      const works = [deriveGuest(spec), deriveFiles(spec)].filter((work) => work !== undefined);
      if (works.length === 0) return undefined;
      return async (signal) => Object.assign({}, ...(await Promise.all(works.map((work) => work(signal)))));
    },

    claims,
  },

  read: {
    check,
    extras,
    prepare,
    preparedFrom: ['image'],

    async observe(host, object) {
      // A killed run's stop or delete goes on in the server. Only its end shows whether the instance is still there.
      const found = await (object.deleting ? locate(uncached(host), object) : findInstance(host, object));
      if (!found) return undefined;
      const seen = await observation(host, found, object);
      const { instance } = found;
      const needsRestart = (without: Setup) => setupNeedsRestart(instance.type, instance, without);
      return { ...seen, unfinished: seen.unfinished ?? unfinishedRevert(instance, object.notes.revived, needsRestart) };
    },

    async search(host, text, spec) {
      const everywhere = spec.project === undefined && (text === undefined || isUuid(text));
      const found: Observation<InstanceSpec>[] = [];
      for (const project of everywhere ? await projectsWith(host) : [plannedProject(host, spec)]) {
        if (project === undefined) continue;
        for (const item of await instancesIn(host, project))
          if (text === undefined ? !isInTrash(item) : text === item.name || text === uuidOf(item))
            found.push(await observation(host, { route: routeTo(project, item.name), instance: item }));
      }
      return found;
    },
  },

  write: {
    async create(context) {
      const { spec } = context;
      if (context.object.id === undefined) await make(context);
      const handle = await InstanceHandle.get(context);
      // The first boot must not use the settings of an earlier attempt, which may be why the manifest was edited.
      // And at a create, the properties of the image overwrite the `image.*` keys of the request.
      const setsImageKeys = Object.keys(spec.config).some((key) => key.startsWith('image.'));
      if ((context.resumed || setsImageKeys) && handle.instance.status === 'Stopped')
        await handle.edit('configure', (now) => revised(now, { ...context, formerSpecs: context.object.formerSpecs }));
      const files = (spec.files ?? []).map(({ path }) => path);
      if (!handle.isVm) await handle.syncFiles(spec, files);
      if (spec.running) await handle.powerPolicy(spec).start();
      if (handle.isVm) await handle.syncFiles(spec, files);
    },

    async update(context) {
      // The state may be older than the move to the trash, or the instance may have been imported from there.
      if (context.seen.unfinished && hasStash((await InstanceHandle.get(context)).instance)) await restore(context);
      await update(context);
    },
    detach,
    release,

    async rewriteMark(context) {
      const handle = await InstanceHandle.get(context);
      await handle.edit('mark', (now) => ({ ...now, config: withMark(now.config, context.object.mark) }));
    },

    async delete(context) {
      const handle = await InstanceHandle.find(context);
      if (!handle) return;
      const { route, instance } = handle;
      if (isTrue(instance.expanded_config['security.protection.delete'])) {
        throw new UserError(DELETE_PROTECTION.message, DELETE_PROTECTION.remedy);
      }
      const disksOutliveIt = Object.values(instance.expanded_devices).some(
        (device) => device.type === 'disk' && !isRoot(device),
      );
      // Stopping an ephemeral instance would delete it. Clear that flag, so that its data lasts until the delete step.
      await handle.keepWhileStopped();
      await handle.powerPolicy(context.object.spec).stopForDelete({ disksOutliveIt });
      await handle.heavyStep('delete', () =>
        ensure(retryWrite(context, 'DELETE', route), async () => !(await InstanceHandle.find(context))),
      );
    },
  },

  adoption: {
    async declare(host, found) {
      if (found.values.ephemeral && !found.values.running)
        throw new UserError('it is ephemeral and does not run, which a manifest cannot say');
      const fields = pick(declarable(host, found), (key) => key !== 'target');
      const ownKeys = keysWithFields(fields);
      const config = pick(withUnits(found.values.config ?? {}), (key) => !(key in ownKeys));
      const { fingerprint } = found.attributes;
      // A container must name an image, even one that was migrated or made empty. An import does not look it up.
      const image = fingerprint ?? (found.values.type === 'container' ? 'unknown' : undefined);
      return { fields: { ...fields, config, image: typeof image === 'string' ? referenceTo(image) : undefined } };
    },
  },

  trash,
  relocation: instanceRelocation,
  snapshots,
  readiness,
  machine: {
    ...machine,
    // A restart would cost a suspended instance its memory, so the plan must announce it.
    isStopped: (seen: SeenInstance) => machine.isStopped(seen) && !seen.suspended,
  },
});
