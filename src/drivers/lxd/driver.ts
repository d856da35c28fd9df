import { defineDriver } from '../../engine/contract.ts';
import { LxdClient } from './api/client.ts';
import { locate, resolveTarget, type Settings, settings } from './api/settings.ts';
import { entitySchema } from './entity.ts';
import { image } from './image/kind.ts';
import { instance } from './instance/kind.ts';
import { network } from './network.ts';
import { networkAcl } from './network-acl.ts';
import { networkForward } from './network-forward.ts';
import { pool } from './pool.ts';
import { profile } from './profile.ts';
import { project } from './project.ts';
import { snapshot } from './snapshot.ts';
import { volume } from './volume.ts';

export const lxd = defineDriver<LxdClient, Settings>({
  name: 'lxd',
  description: 'LXD and Incus servers and clusters, through their REST API.',
  settings,
  kinds: [instance, image, profile, network, networkAcl, networkForward, pool, volume, project, snapshot],
  locate,
  connect: (given, signal) => LxdClient.connect(resolveTarget(given), signal),

  async diagnose(client) {
    const [home, pools] = await Promise.all([
      client.find({ path: ['projects', client.project] }, entitySchema),
      client.list({ path: ['storage-pools'] }, entitySchema),
    ]);
    return [
      !home && {
        message: `it has no project "${client.project}"`,
        remedy: 'Create it, or change project.',
        fatal: true,
      },
      pools.length === 0 && { message: 'it has no storage pool', remedy: 'Run "lxd init", or declare an lxd.pool.' },
      !client.server.driver.includes('qemu') && {
        message: 'it can run containers, but no virtual machines',
        remedy: 'VMs need QEMU, KVM and the vhost_vsock module.',
      },
    ].filter((note) => note !== false);
  },
});
