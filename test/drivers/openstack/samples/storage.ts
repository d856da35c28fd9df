import { createHash } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import { expect } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { eventually, type Seen, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import type { Marker } from '../../../support/conformance-sample.ts';
import { type OpenStackSample, sdkChecks } from './sample.ts';

const images = sdkChecks('image', 'image');
const volumes = sdkChecks('block_storage', 'volume');

const diskOf = (fill: string) => Buffer.alloc(1 << 20, fill);
export const holding = (bytes: Buffer) => ({
  status: 'active',
  size: bytes.length,
  checksum: createHash('md5').update(bytes).digest('hex'),
});

export const image: OpenStackSample = {
  kind: 'openstack.image',
  collections: ['image'],
  setUp: (project) => project.write(gzipSync(diskOf('\x01a')), 'one.img.gz').write(diskOf('\x02b'), 'two.img'),
  fields: {
    name: 'debian:12',
    source: 'one.img.gz',
    properties: { 'a/b': 'c', hw_disk_bus: 'scsi' },
    tags: ['x', 'x'],
  },
  verify: images.has({
    ...holding(diskOf('\x01a')),
    name: 'debian:12',
    disk_format: 'raw',
    hw_disk_bus: 'scsi',
    tags: ['x'],
  }),
  edits: [
    {
      title: 'other labels',
      fields: {
        name: 'next',
        properties: { hw_disk_bus: 'virtio' },
        tags: null,
        min_disk: '2GiB',
        visibility: 'private',
      },
      action: 'update',
      impact: 'none',
      async verify(lab, id) {
        const shown = await sdk(lab, 'image.get_image', id);
        expect(shown).toMatchObject({
          name: 'next',
          hw_disk_bus: 'virtio',
          tags: [],
          min_disk: 2,
          visibility: 'private',
        });
        expect(shown.properties).not.toHaveProperty(['a/b']);
      },
    },
    {
      title: 'other bytes',
      fields: { source: 'two.img' },
      action: 'replace',
      impact: 'none',
      verify: images.has(holding(diskOf('\x02b'))),
    },
  ],
  drift: images.set({ name: 'other' }),
  vanish: images.remove,
  async namesake(lab) {
    // The SDK's own create looks for the name first, and fails on the colon in it.
    const { id } = await sdk(lab, 'image.post', '/images', { json: { name: 'debian:12' } });
    return async () => {
      await images.has({ status: 'queued', tags: [] })(lab, id);
      await images.remove(lab, id);
    };
  },
};

async function deleteVolume(lab: RunningLab, id: string) {
  await volumes.remove(lab, id);
  await eventually(
    'it is gone',
    async () => !(await sdk<Seen[]>(lab, 'block_storage.volumes')).some((one) => one.id === id),
  );
}

/** The lab's volumes hold no data, so the marker is a metadata key of the volume that has one of these names. */
export function markerOn(...names: string[]): Marker {
  const named = async (lab: RunningLab) =>
    (await sdk<Seen[]>(lab, 'block_storage.volumes')).filter(({ name }) => names.includes(name));
  return {
    write: async (lab, _, marker) =>
      sdk(lab, 'block_storage.set_volume_metadata', (await named(lab))[0]?.id, { marker }),
    holds: async (lab, _, text) => (await named(lab)).some(({ metadata }) => metadata.marker === text),
  };
}

export const volume: OpenStackSample = {
  kind: 'openstack.volume',
  collections: ['volume'],
  fields: { name: 'data', size: '1GiB', metadata: { role: 'db' } },
  verify: volumes.has({ status: 'available', size: 1, metadata: { role: 'db' } }),
  edits: [
    {
      title: 'grown and renamed',
      fields: { name: 'more', size: '2GiB', metadata: null },
      action: 'update',
      impact: 'live',
      irreversible: /cannot shrink/,
      verify: volumes.has({
        status: 'available',
        name: 'more',
        size: 2,
        metadata: expect.not.objectContaining({ role: 'db' }),
      }),
    },
    {
      title: 'filled from an image',
      fields: { image: 'blank' },
      action: 'replace',
      impact: 'data-loss',
      verify: volumes.has({ is_bootable: true }),
    },
  ],
  drift: (lab, id) => sdk(lab, 'block_storage.set_volume_metadata', id, { role: 'web' }),
  vanish: deleteVolume,
  marker: markerOn('data', 'more'),
  sampledChanges: ['delete'],
  async namesake(lab) {
    const { id } = await sdk(lab, 'block_storage.create_volume', { name: 'data', size: 3 });
    return async () => {
      await volumes.has({ size: 3, status: 'available' })(lab, id);
      await deleteVolume(lab, id);
    };
  },
};
