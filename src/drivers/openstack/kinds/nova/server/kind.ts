import { isUtf8 } from 'node:buffer';
import { defineKind, known } from '../../../../../sdk/index.ts';
import { machineCapabilities } from '../../../../../toolkit/machine/capabilities.ts';
import { splitGroups } from '../../../../../toolkit/machine/inventory.ts';
import { deriveGuest } from '../../../../../toolkit/machine/plan.ts';
import type { OpenStackClient } from '../../../api/client.ts';
import { get } from '../../../api/collection.ts';
import { BOOT_VOLUME, volumeImageId, volumes } from '../../cinder/collection.ts';
import { portsOf, remadeServerId } from '../../neutron/devices.ts';
import { afterSubnets } from '../../neutron/order.ts';
import { extrasOf } from '../../shared/extras.ts';
import { metadataMarkRewriter } from '../../shared/metadata.ts';
import { observationsOf, PROJECT_ATTRIBUTE } from '../../shared/observation.ts';
import { imageIdToNote } from '../../shared/references.ts';
import { refuseIfKept } from '../../shared/trash.ts';
import { type Server, servers } from '../collections.ts';
import { checkServer } from './check.ts';
import type { Notes } from './contexts.ts';
import { create } from './create.ts';
import { deleteServer, hasTraces } from './delete.ts';
import { expand } from './expand.ts';
import { addedToServer } from './extras.ts';
import { interfaceClaim } from './interfaces.ts';
import { openMachine } from './machine.ts';
import { SHUTDOWN_STEP } from './power.ts';
import { readServer } from './read.ts';
import { rules, type Spec, schema } from './schema.ts';
import { serverSnapshots } from './snapshots/snapshots.ts';
import { serverTrash } from './trash.ts';
import { detach, release, update } from './update.ts';
import { volumeClaims } from './volumes.ts';

const { observe, search } = observationsOf(servers, readServer);

export const server = defineKind<OpenStackClient, Spec, Notes>({
  meta: {
    name: 'openstack.server',
    description: 'A Nova virtual machine.',
    schema,
    attributes: {
      ip: 'Its first fixed address, IPv4 if it has one.',
      ips: 'All its fixed addresses.',
      floating_ip:
        'Its first floating IP, or null. Only `wait_for` and `provision` can read it, as `self.floating_ip`.',
      ...PROJECT_ATTRIBUTE,
    },
    selfAttributes: { floating_ip: 'Read the address of the openstack.floating_ip instead.' },
    rules,
    removal: 'data-loss',
    namesRepeat: true,
  },

  plan: {
    expand,
    derive: deriveGuest,

    claims: (spec) => [
      ...(known(spec.interfaces) ?? []).map((nic) => interfaceClaim(known(nic))),
      ...volumeClaims(spec),
    ],

    after: ({ interfaces }, peers) =>
      (known(interfaces) ?? []).flatMap((nic) => afterSubnets(known(nic)?.network, peers)),
  },

  read: {
    async observe(host, object) {
      const seen = await observe(host, object);
      return seen ?? ((await hasTraces(host, object)) ? { traces: true } : undefined);
    },
    search,
    extras: extrasOf<Server, Spec, Notes>(servers, addedToServer),
    check: checkServer,
  },

  write: { create, update, detach, release, delete: deleteServer, rewriteMark: metadataMarkRewriter(servers) },

  trash: serverTrash,
  snapshots: serverSnapshots,

  adoption: {
    async adopt(host, { id, values }, spec) {
      await refuseIfKept(host, servers, id);
      const hasRemadePorts = (await portsOf(host, id)).some((port) => remadeServerId(port) === id);
      const root = values.boot_volume?.volume;
      const isOwned = known(known(known(spec.boot_volume)?.volume)?.address)?.endsWith(BOOT_VOLUME);
      const volume = root && isOwned ? await get(host, volumes, root.$to) : undefined;
      return {
        notes: { image: imageIdToNote(values.image, spec.image), remadePortsOf: hasRemadePorts ? id : undefined },
        done: ['build'],
        parts: volume && { boot_volume: { id: volume.id, notes: { image: volumeImageId(volume) } } },
      };
    },

    async declare(host, { id, values: fields }) {
      const encoded = (await get(host, servers, id))?.['OS-EXT-SRV-ATTR:user_data'];
      const bytes = Buffer.from(encoded ?? '', 'base64');
      const remedy = 'Add cloud_init or ignition before you apply, or a replacement starts without it.';
      if (encoded === undefined)
        host.notice(`Any user data of servers is left out: Nova shows it only to administrators. ${remedy}`);
      else if (!isUtf8(bytes))
        host.notice(`The user data of ${fields.name} is left out, because it is not text. ${remedy}`);
      const user_data = isUtf8(bytes) ? bytes.toString() : '';
      return { fields, firstBoot: user_data ? { cloud_init: { user_data } } : undefined };
    },
  },

  ...machineCapabilities<OpenStackClient, Spec, Notes>({
    open: openMachine,
    shutdownStep: SHUTDOWN_STEP,
    publicAddress: ({ floating_ip }) => floating_ip,
    groups: ({ tags = [], metadata }) => [...tags, ...splitGroups(metadata?.ansible_groups)],
  }),
});
