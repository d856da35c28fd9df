import { readFileSync } from 'node:fs';
import { test } from 'vitest';
import { imageFile } from '../../../fixtures/labs/lxd/witness.ts';
import { sampleImage } from '../../../fixtures/labs/ovirt/image.ts';
import { describeWithLabs } from '../../support/lab.ts';
import { ref } from '../../support/model.ts';
import { proveNoCanaryShows } from './suite.ts';

await describeWithLabs(['libvirt', 'lxd', 'ovirt'], 'a canary in every secret field', (libvirt, lxd, ovirt) => {
  test('shows in no output, state, plan file or cache, on libvirt, LXD and the oVirt simulator', async () => {
    const disk = sampleImage();
    const [root, metadata] = ['root.squashfs', 'lxd.tar.xz'].map((name) => readFileSync(imageFile(lxd, name)));
    const place = { cluster: 'Default', storage_domain: 'data' };
    await proveNoCanaryShows({ ...libvirt.env, ...lxd.env, ...ovirt.env }, ['libvirt', 'lxd', 'ovirt'], (planter) => ({
      pool: { kind: 'libvirt.pool', name: 'default' },
      volume: { kind: 'libvirt.volume', name: 'os', pool: ref('pool'), ...planter.image('os.qcow2', disk) },
      domain: { kind: 'libvirt.domain', name: 'vm', memory: '64MiB', running: false },
      image: {
        kind: 'lxd.image',
        name: 'os',
        ...planter.image('root', root),
        ...planter.image('metadata', metadata, ['metadata', 'metadata_checksum']),
      },
      instance: { kind: 'lxd.instance', name: 'box', image: ref('image'), running: false },
      template: { kind: 'ovirt.template', name: 'os', ...place, ...planter.image('os.qcow2', disk) },
      disk: { kind: 'ovirt.disk', name: 'data', storage_domain: 'data', ...planter.image('os.qcow2', disk) },
      vm: { kind: 'ovirt.vm', name: 'vm', ...place, template: ref('template'), running: false },
    }));
  }, 600_000);
});
