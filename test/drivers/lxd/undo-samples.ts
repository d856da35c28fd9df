/** The subjects of the conformance suite for undo and snapshots. */
import { copyFileSync } from 'node:fs';
import { expect } from 'vitest';
import { imageFile, query } from '../../../fixtures/labs/lxd/witness.ts';
import type { Scene } from '../../support/conformance-sample.ts';
import type { DataSample } from '../../support/conformance-undo.ts';
import { boxMarker, holds, runs, samples, shows } from './samples.ts';

const sampleOf = (kind: string) => samples.find((sample) => sample.kind === kind) as DataSample;

export const plainInstance = sampleOf('lxd.instance');
export const volume = sampleOf('lxd.volume');

/** Its root disk and one NIC come from a profile, and all that it uses is deleted or kept with it. */
export const attachedInstance: DataSample = {
  kind: 'lxd.instance',
  title: 'an instance with a profile, a network and a volume',
  needs: {
    pool: { kind: 'lxd.pool', name: 'store' },
    network: { kind: 'lxd.network', name: 'net0', config: { 'ipv4.address': '10.41.0.1/24', 'ipv6.address': 'none' } },
    volume: { kind: 'lxd.volume', name: 'data' },
    profile: {
      kind: 'lxd.profile',
      name: 'small',
      devices: { root: { type: 'disk', path: '/', pool: '${{ pool }}' }, eth1: { type: 'nic', network: 'lxdbr0' } },
    },
  },
  fields: {
    name: 'box',
    image: 'busybox',
    profiles: ['${{ profile }}'],
    devices: {
      eth0: { type: 'nic', network: '${{ network }}', 'ipv4.address': '10.41.0.9' },
      data: { type: 'disk', path: '/mnt', source: '${{ volume }}' },
    },
    wait_for: { command: 'ip -4 address show eth0 | grep -q inet' },
  },
  async verify(lab, id) {
    await shows('instances/box', { status: 'Running', profiles: ['small'], config: { 'volatile.uuid': id } })(lab);
    expect((await query(lab, 'instances/box')).devices).toEqual({
      eth0: { type: 'nic', network: 'net0', 'ipv4.address': '10.41.0.9' },
      data: { type: 'disk', path: '/mnt', pool: 'default', source: 'data' },
    });
    await holds('grep -c " /mnt " /proc/mounts; ip -4 address show eth0 | grep -c 10.41.0.9/', '1\n1')(lab);
  },
  edits: [],
  marker: boxMarker,
  vanish: runs('delete --force box'),
};

export const stackWithSnapshots: Scene = {
  kind: 'lxd.instance',
  needs: {
    pool: { kind: 'lxd.pool', name: 'store' },
    image: { kind: 'lxd.image', name: 'base', source: 'root.squashfs' },
    data: { kind: 'lxd.volume', name: 'data', pool: '${{ pool }}' },
    clean: { kind: 'lxd.snapshot', name: 'clean', instance: '${{ subject }}' },
    saved: { kind: 'lxd.snapshot', name: 'saved', volume: '${{ data }}' },
  },
  fields: {
    name: 'box',
    image: '${{ image }}',
    devices: { data: { type: 'disk', path: '/mnt', source: '${{ data }}' } },
  },
  setUp: (project, lab) => copyFileSync(imageFile(lab, 'root.squashfs'), project.path('root.squashfs')),
  verify: shows('instances/box', { status: 'Running' }),
};
