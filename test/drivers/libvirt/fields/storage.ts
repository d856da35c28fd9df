import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { expect } from 'vitest';
import { sha256 } from '../../../../fixtures/image-server.ts';
import { outside } from '../../../../fixtures/labs/libvirt/witness.ts';
import type { Witness } from '../../../support/conformance.ts';
import type { FieldSample } from '../../../support/field-conformance.ts';
import { all, defines, POWER, prints } from './checks.ts';

const pool = defines('pool-dumpxml ID');

export const pools: FieldSample = {
  kind: 'libvirt.pool',
  fields: { name: 'store' },
  power: POWER,
  stop: prints('pool-destroy ID'),
  start: prints('pool-start ID'),
  cases: [
    {
      title: 'A folder',
      fields: { type: 'dir', path: '/var/lib/libvirt/images/store', autostart: false },
      verify: all(pool(/images\/store</), prints('pool-info ID', /Autostart: +no/)),
      verifyRunning: prints('pool-info ID', /State: +running/),
      verifyDropped: all(pool(/images\/store</), prints('pool-info ID', /Autostart: +yes/)),
    },
    {
      title: 'Logical pools',
      lacks: 'device mapper',
      fields: { type: 'logical', volume_group: 'vg0' },
      verify: pool(/<name>vg0</, /<path>\/dev\/vg0</),
    },
    {
      title: 'netfs pools over NFS or CIFS',
      lacks: 'NFS or CIFS client',
      fields: { type: 'netfs', server: 'nas.test', export: '/vm', protocol: 'cifs' },
      verify: pool(/<host name='nas.test'/, /<dir path='\/vm'/, /<format type='cifs'/),
    },
  ],
};

const volume = defines('vol-dumpxml ID');
const IMAGE = Buffer.alloc(8192, 'image');
const PACKED = gzipSync(IMAGE);
const holdsImage: Witness = async (lab, id) =>
  expect(readFileSync(outside(lab, id)).subarray(0, IMAGE.length).equals(IMAGE)).toBe(true);
const original = {
  setUp: (project: Parameters<Witness>[2]) => project.write(IMAGE, 'image'),
  needs: {
    other: { kind: 'libvirt.pool', name: 'other' },
    original: { kind: 'libvirt.volume', name: 'original', pool: 'other', source: 'image' },
  },
};

export const volumes: FieldSample = {
  kind: 'libvirt.volume',
  needs: { store: { kind: 'libvirt.pool', name: 'store' } },
  fields: { name: 'data', pool: 'store' },
  // A pool probes its files again when it starts.
  stop: prints('pool-destroy store'),
  start: prints('pool-start store'),
  cases: [
    {
      title: 'A compressed image, grown',
      setUp: (project) => project.write(PACKED, 'image.gz'),
      fields: { source: 'image.gz', checksum: `sha256:${sha256(PACKED)}`, size: '1MiB' },
      verify: all(holdsImage, volume(/>1048576<\/capacity/)),
    },
    {
      ...original,
      title: 'An overlay on a volume of another pool',
      fields: { base: 'original', base_pool: 'other' },
      verify: volume(/<backingStore>\s*<path>\S+other\/original<\/path>\s*<format type='raw'/),
    },
    {
      ...original,
      title: 'A raw clone',
      fields: { clone: 'original', base_pool: 'other', format: 'raw' },
      verify: all(holdsImage, volume(/store\/data<\/path>\s*<format type='raw'/)),
    },
    {
      ...original,
      title: "A capture of a domain's second disk",
      needs: {
        ...original.needs,
        vm: {
          ...{ kind: 'libvirt.domain', name: 'vm', memory: '32MiB', running: false },
          disks: [
            { size: '1MiB', pool: 'other' },
            { name: 'second', base: 'original' },
          ],
        },
      },
      fields: { from_machine: 'vm', from_disk: 'second', format: 'raw' },
      verify: holdsImage,
    },
  ],
};
