import type { Reference } from '../../../../../sdk/index.ts';
import { claim, defineKind, known } from '../../../../../sdk/index.ts';
import { machineCapabilities } from '../../../../../toolkit/machine/capabilities.ts';
import { splitGroups } from '../../../../../toolkit/machine/inventory.ts';
import { deriveGuest } from '../../../../../toolkit/machine/plan.ts';
import { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { hasId } from '../../../../../toolkit/matching.ts';
import { HostError } from '../../../../../util/errors.ts';
import type { OpenStackClient } from '../../../api/client.ts';
import { fetch, fetchExisting, get, pathOf, put, remove } from '../../../api/collection.ts';
import { retryOnConflict, waitFor } from '../../../api/waits.ts';
import { volumes } from '../../cinder/collection.ts';
import { images } from '../../glance/collection.ts';
import { securityGroups } from '../../neutron/collections.ts';
import { afterSubnets } from '../../neutron/order.ts';
import { markMetadata, metadataMarkRewriter, updateMetadata } from '../../shared/metadata.ts';
import { observationsOf, PROJECT_ATTRIBUTE } from '../../shared/observation.ts';
import { idOf, idsOf, imageIdToNote, refersToSame } from '../../shared/references.ts';
import { createObject } from '../../shared/steps.ts';
import { serverGroups, servers } from '../collections.ts';
import { chooseFlavor, faultOf, idleServer, resize } from './actions.ts';
import { checkServer } from './check.ts';
import type { Notes, ServerCreate, ServerUpdate } from './contexts.ts';
import { openMachine } from './guest.ts';
import { attachMissing, bootNetworks, detachInterfaces, setSecurityGroups } from './interfaces.ts';
import { powerOf } from './power.ts';
import { readServer } from './read.ts';
import { expand, rules, type Spec, schema, userDataOf } from './schema.ts';
import { attachedVolumes, attachVolume, bootDevices, detachVolume } from './volumes.ts';

async function boot(context: ServerCreate): Promise<string> {
  const { spec, object } = context;
  if (object.id !== undefined) return object.id;
  const group = spec.server_group && (await idOf(context, serverGroups, spec.server_group));
  return createObject(
    context,
    servers,
    async (notes) => {
      const [flavor, imageRef, networks, groups] = await Promise.all([
        chooseFlavor(context, spec),
        spec.image && idOf(context, images, spec.image),
        bootNetworks(context, spec),
        spec.security_groups && idsOf(context, securityGroups, spec.security_groups),
      ]);
      notes.image = imageRef;
      notes.flavor = `${flavor.id} ${flavor.name}`;
      const userData = userDataOf(spec);
      return {
        name: spec.name,
        description: spec.description,
        flavorRef: flavor.id,
        imageRef,
        networks,
        block_device_mapping_v2: await bootDevices(context, spec, imageRef),
        security_groups: groups?.map((name) => ({ name })),
        key_name: spec.keypair?.$to,
        availability_zone: spec.availability_zone,
        config_drive: spec.config_drive,
        metadata: { ...spec.metadata, ...markMetadata(object.mark) },
        tags: spec.tags,
        user_data: userData && Buffer.from(userData).toString('base64'),
      };
    },
    group ? { 'os:scheduler_hints': { group } } : undefined,
  );
}

async function updateLabels(context: ServerUpdate): Promise<void> {
  const { spec, id, client } = context;
  if (context.changed('name', 'description')) {
    const description = context.changed('description') ? (spec.description ?? null) : undefined;
    await context.step('rename', () => put(context, servers, id, { name: spec.name, description }));
  }
  await updateMetadata(context, servers);
  if (context.changed('tags'))
    await context.step('tags', () =>
      client.call('Nova', 'PUT', pathOf(servers, id, 'tags'), { json: { tags: spec.tags ?? [] } }),
    );
}

async function updateVolumes(context: ServerUpdate): Promise<void> {
  const { spec, id, formerSpecs } = context;
  const wanted = await idsOf(context, volumes, spec.volumes);
  const wasOurs = (shown: Reference) =>
    formerSpecs.some((former) => former.volumes.some((written) => refersToSame(written, shown)));
  for (const shown of await attachedVolumes(context, await fetchExisting(context, servers, id)))
    if (wasOurs(shown) && !wanted.includes(shown.$to)) await detachVolume(context, id, shown);
  for (const reference of spec.volumes) await attachVolume(context, id, reference);
}

export const server = defineKind<OpenStackClient, Spec, Notes>({
  meta: {
    name: 'openstack.server',
    description: 'A Nova virtual machine.',
    schema,
    attributes: {
      ip: 'Its first fixed address, IPv4 if it has one.',
      ips: 'All its fixed addresses.',
      ...PROJECT_ATTRIBUTE,
    },
    rules,
    removal: 'data-loss',
    namesRepeat: true,
  },

  plan: {
    expand,
    derive: deriveGuest,

    claims: ({ interfaces }) =>
      (known(interfaces) ?? []).map((nic) => {
        const port = known(known(nic)?.port);
        return claim('port', 'interfaces', port?.address ?? port?.$to);
      }),

    after: ({ interfaces }, peers) =>
      (known(interfaces) ?? []).flatMap((nic) => afterSubnets(known(nic)?.network, peers)),
  },

  read: { ...observationsOf(servers, readServer), check: checkServer },

  write: {
    async create(context) {
      const { spec } = context;
      const id = await boot(context);
      await context.step('build', async () => {
        const built = await idleServer(context, id);
        if (built.status === 'ERROR')
          throw new HostError(faultOf(built), 'refused', 'Correct the cause. The next apply replaces the server.');
      });
      // It may have begun from another spec. The update that follows a resumed create sees to all that is missing.
      if (context.resumed) return;
      await attachMissing(context, id, spec);
      if (spec.security_groups?.length === 0) await setSecurityGroups(context, id, spec);
      if (!spec.running) await new PowerPolicy(context, powerOf(context, id), spec).shutDown();
    },

    async update(context) {
      const { spec, id } = context;
      // A stopped server starts last, and so boots with its new devices. Any other must first be fit to take them.
      const stopped = (await idleServer(context, id)).status === 'SHUTOFF';
      const cycle = await new PowerPolicy(context, powerOf(context, id), spec).cycleFor(context.seen);
      if (context.changed('running')) await cycle.stop();
      if (!stopped) await cycle.start();
      if (context.changed('flavor', 'vcpus', 'memory')) {
        const flavor = await chooseFlavor(context, spec);
        await context.step('resize', () => resize(context, id, flavor));
        await context.note({ flavor: `${flavor.id} ${flavor.name}` });
      }
      await updateLabels(context);
      if (context.changed('interfaces')) {
        for (const former of context.formerSpecs)
          await detachInterfaces(context, id, former.interfaces, spec.interfaces);
        await attachMissing(context, id, spec);
      }
      if (context.changed('security_groups') || (context.changed('interfaces') && spec.security_groups))
        await setSecurityGroups(context, id, spec);
      if (context.changed('volumes')) await updateVolumes(context);
      if (stopped) await cycle.start();
    },

    async detach(context, targets) {
      const { spec, id } = context;
      const isLeaving = (reference: Reference | undefined) => hasId(targets, reference?.$to);
      const found = await idleServer(context, id);
      const going = spec.interfaces.filter(({ port, network }) => isLeaving(port ?? network));
      await detachInterfaces(
        context,
        id,
        going,
        spec.interfaces.filter((nic) => !going.includes(nic)),
      );
      for (const shown of (await attachedVolumes(context, found)).filter(isLeaving))
        await detachVolume(context, id, shown);
      if (spec.security_groups?.some(isLeaving))
        await setSecurityGroups(context, id, spec, (held) => held.filter(($to) => !isLeaving({ $to })));
    },

    async delete(context) {
      const { id, spec, mark } = context.object;
      if (id === undefined) return;
      const root = spec.boot_volume?.volume;
      const disksOutliveIt = spec.volumes.length > 0 || (!!root && root.address !== `${mark.address}.boot_volume`);
      await new PowerPolicy(context, powerOf(context, id), spec).stopForDelete({ disksOutliveIt });
      await context.step('delete', async () => {
        await retryOnConflict(context, () => remove(context, servers, id));
        await waitFor(context, async () => {
          const left = await fetch(context, servers, id);
          if (left?.status === 'ERROR' && !left['OS-EXT-STS:task_state'])
            throw new HostError(faultOf(left), 'refused', "Apply again, or ask the cloud's operator.");
          return !left || left.status === 'DELETED';
        });
      });
    },

    rewriteMark: metadataMarkRewriter(servers),
  },

  adoption: {
    async adopt(host, { values }, spec) {
      const root = values.boot_volume?.volume;
      const isOwned = known(known(known(spec.boot_volume)?.volume)?.address)?.endsWith('.boot_volume');
      const volume = root && isOwned ? await get(host, volumes, root.$to) : undefined;
      return {
        notes: { image: imageIdToNote(values.image, spec.image) },
        done: ['build'],
        parts: volume && { boot_volume: { id: volume.id, notes: { image: volume.volume_image_metadata?.image_id } } },
      };
    },
  },

  ...machineCapabilities<OpenStackClient, Spec, Notes>({
    open: openMachine,
    groups: ({ tags = [], metadata }) => [...tags, ...splitGroups(metadata?.ansible_groups)],
  }),
});
