import { expect } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { asAdmin, eventually, inventory, type Seen, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { NETWORK, only, PORT, PUBLIC_KEY, VOLUME } from '../support.ts';
import { type OpenStackSample, sdkChecks } from './sample.ts';
import { markerOn } from './storage.ts';

const keypairs = sdkChecks('compute', 'keypair');
const groups = sdkChecks('compute', 'server_group');
const flavors = sdkChecks('compute', 'flavor', asAdmin);
const servers = sdkChecks('compute', 'server');
const OTHER_KEY = PUBLIC_KEY.replace('Zb ', 'Zc ');

export const keypair: OpenStackSample = {
  kind: 'openstack.keypair',
  collections: ['keypair'],
  fields: { name: 'my key', public_key: `${PUBLIC_KEY}\n` },
  verify: keypairs.has({ public_key: PUBLIC_KEY }),
  edits: [
    {
      title: 'a new key',
      fields: { public_key: OTHER_KEY },
      action: 'replace',
      impact: 'none',
      verify: keypairs.has({ public_key: OTHER_KEY }),
    },
  ],
  vanish: keypairs.remove,
  namesake: keypairs.foreign(() => ({ name: 'my key', public_key: OTHER_KEY })),
};

export const serverGroup: OpenStackSample = {
  kind: 'openstack.server_group',
  collections: ['server_group'],
  fields: { name: 'apart', policy: 'anti-affinity' },
  verify: groups.has({ name: 'apart', policy: 'anti-affinity' }),
  edits: [
    {
      title: 'a new policy',
      fields: { policy: 'affinity' },
      action: 'replace',
      impact: 'none',
      verify: groups.has({ policy: 'affinity' }),
    },
  ],
  vanish: groups.remove,
  namesake: groups.foreign(() => ({ name: 'apart', policy: 'anti-affinity' })),
};

export const flavor: OpenStackSample = {
  kind: 'openstack.flavor',
  collections: ['flavor'],
  fields: { name: 'mine', vcpus: 3, memory: '1GiB', disk: '2GiB', extra_specs: { a: 'b' } },
  verify: flavors.has({ vcpus: 3, ram: 1024, disk: 2, extra_specs: { a: 'b' } }),
  edits: [
    {
      title: 'other extra specs',
      fields: { extra_specs: { c: 'd' } },
      action: 'update',
      impact: 'none',
      verify: async (lab, id) => expect((await sdk(lab, 'compute.get_flavor', id)).extra_specs).toEqual({ c: 'd' }),
    },
  ],
  drift: (lab, id) => sdk(asAdmin(lab), 'compute.delete_flavor_extra_specs_property', id, 'a'),
  vanish: flavors.remove,
  namesake: flavors.foreign(() => ({ name: 'mine', vcpus: 1, ram: 64, disk: 1 })),
};

async function addressesOf(lab: RunningLab, id: string) {
  const nics = await sdk<{ fixed_ips: { ip_address: string }[] }[]>(lab, 'compute.server_interfaces', id);
  return nics.flatMap(({ fixed_ips }) => fixed_ips.map(({ ip_address }) => ip_address)).sort();
}

const becomes = (lab: RunningLab, id: string, status: string) =>
  eventually(`it is ${status}`, async () => (await sdk(lab, 'compute.get_server', id)).status === status);

async function deleteServer(lab: RunningLab, id: string) {
  await servers.remove(lab, id);
  await eventually('it is gone', async () => !(await sdk<Seen[]>(lab, 'compute.servers')).some((one) => one.id === id));
}

export const server: OpenStackSample = {
  kind: 'openstack.server',
  collections: ['server', 'port', 'volume'],
  needs: { ...NETWORK, port: { ...PORT, fixed_ips: [{ address: '10.1.0.6' }] }, data: VOLUME },
  fields: {
    name: 'vm',
    flavor: 'small',
    image: 'blank',
    interfaces: [{ network: 'net', address: '10.1.0.5' }],
    metadata: { role: 'web', old: 1 },
    cloud_init: { user_data: '#!/bin/sh\necho é' },
  },
  async verify(lab, id) {
    const user_data = Buffer.from('#!/bin/sh\necho é').toString('base64');
    await servers.has({ status: 'ACTIVE', flavor: { original_name: 'small' }, metadata: { role: 'web' }, user_data })(
      asAdmin(lab),
      id,
    );
    expect(await addressesOf(lab, id)).toEqual(['10.1.0.5']);
  },
  edits: [
    {
      title: 'other interfaces, a volume and labels',
      fields: {
        interfaces: [{ port: 'port' }, { network: 'net', address: '10.1.0.7' }],
        volumes: ['data'],
        name: 'renamed',
        tags: ['a'],
        metadata: { role: 'db' },
      },
      action: 'update',
      impact: 'live',
      async verify(lab, id) {
        const { name, tags, metadata } = await sdk(lab, 'compute.get_server', id);
        expect({ name, tags, metadata }).toEqual({
          name: 'renamed',
          tags: ['a'],
          metadata: { role: 'db', vmctl: expect.any(String) },
        });
        expect(await addressesOf(lab, id)).toEqual(['10.1.0.6', '10.1.0.7']);
        expect(await only(lab, 'block_storage.volumes', 'data')).toMatchObject({ attachments: [{ server_id: id }] });
      },
    },
    {
      title: 'more CPUs, and stopped',
      fields: { flavor: null, vcpus: 2, running: false },
      action: 'update',
      impact: 'restart',
      verify: servers.has({ status: 'SHUTOFF', flavor: { original_name: 'large' } }),
    },
    {
      title: 'booted from a volume',
      fields: { image: null, boot_volume: { image: 'blank', size: '1GiB' } },
      action: 'replace',
      impact: 'data-loss',
      async verify(lab, id) {
        expect(await only(lab, 'block_storage.volumes', 'vm-root')).toMatchObject({
          is_bootable: true,
          attachments: [{ server_id: id }],
        });
      },
    },
  ],
  drift: (lab, id) => sdk(lab, 'compute.stop_server', id).then(() => becomes(lab, id, 'SHUTOFF')),
  vanish: deleteServer,
  irreplaceable: ['sub'],
  async namesake(lab) {
    const [image, size] = [await only(lab, 'image.images', 'blank'), await only(lab, 'compute.flavors', 'small')];
    const { id } = await sdk(lab, 'compute.create_server', {
      name: 'vm',
      image_id: image.id,
      flavor_id: size.id,
      networks: 'none',
    });
    await becomes(lab, id, 'ACTIVE');
    return async () => {
      expect(await inventory(lab, 'server')).toEqual(['server vm']);
      expect((await sdk(lab, 'compute.get_server', id)).metadata).toEqual({});
      await deleteServer(lab, id);
    };
  },
};

const bootsFromVolume = (fields: object) => async (lab: RunningLab, id: string) => {
  await servers.has({ status: 'ACTIVE', ...fields })(lab, id);
  expect(await only(lab, 'block_storage.volumes', 'vm-root')).toMatchObject({ attachments: [{ server_id: id }] });
};

export const serverOnVolume: OpenStackSample = {
  kind: 'openstack.server',
  title: 'openstack.server on a volume of its own',
  collections: ['server', 'volume'],
  fields: { name: 'vm', flavor: 'small', boot_volume: { image: 'blank', size: '1GiB' } },
  verify: bootsFromVolume({ flavor: { original_name: 'small' } }),
  edits: [
    {
      title: 'resized',
      fields: { flavor: 'large' },
      action: 'update',
      impact: 'restart',
      verify: bootsFromVolume({ flavor: { original_name: 'large' } }),
    },
    {
      title: 'a config drive',
      fields: { config_drive: true },
      action: 'replace',
      impact: 'data-loss',
      verify: bootsFromVolume({ has_config_drive: 'True' }),
    },
  ],
  vanish: deleteServer,
  marker: markerOn('vm-root'),
};
