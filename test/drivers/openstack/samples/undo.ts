import { expect } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { readDisk, writeDisk } from '../../../../fixtures/labs/openstack/disks.ts';
import { inventory, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import type { Marker } from '../../../support/conformance-sample.ts';
import { NETWORK, PORT, VOLUME } from '../support.ts';
import { server, serverOnVolume } from './nova.ts';
import { volume } from './storage.ts';

export const platform = {
  inventory: (lab: RunningLab) => inventory(lab, 'server', 'port', 'volume', 'snapshot', 'image'),
  crashSample: 1,
};

/** A simulated crash leaves no call in flight, so there is little to wait for. */
const providers = () => ({ openstack: { settle_time: '3s' } });

function markerIn(diskOf: (lab: RunningLab, id: string) => Promise<string>): Marker {
  return {
    write: async (lab, id, text) => writeDisk(lab, await diskOf(lab, id), text),
    holds: async (lab, id, text) => readDisk(lab, await diskOf(lab, id)) === text,
  };
}

const rootDisk = markerIn(async (lab, id) => {
  const { image, attached_volumes } = await sdk(lab, 'compute.get_server', id);
  return image.id ? id : attached_volumes[0].id;
});

export const keptVolume = {
  ...volume,
  providers,
  marker: markerIn(async (lab, id) => (await sdk(lab, 'block_storage.get_volume', id)).id),
};

export const keptServerOnVolume = { ...serverOnVolume, providers, marker: rootDisk };

export const keptServer = {
  ...server,
  needs: { ...NETWORK, port: { ...PORT, fixed_ips: [{ address: '10.1.0.6' }] }, data: VOLUME },
  fields: {
    ...server.fields,
    interfaces: [{ network: 'net', address: '10.1.0.5' }, { port: 'port' }],
    volumes: ['data'],
  },
  providers,
  marker: rootDisk,
  async verify(lab: RunningLab, id: string) {
    const shown = await sdk(lab, 'compute.get_server', id);
    expect(shown).toMatchObject({ name: 'vm', status: 'ACTIVE', attached_volumes: [{}] });
    expect(
      Object.keys(shown.metadata)
        .filter((key) => key !== 'vmctl_first_image')
        .sort(),
    ).toEqual(['old', 'role', 'vmctl']);
    const ports = await sdk(lab, 'network.ports', { device_id: id });
    expect(ports.map((port) => port.fixed_ips[0].ip_address).sort()).toEqual(['10.1.0.5', '10.1.0.6']);
  },
};
