import { defineDriver } from '../../sdk/index.ts';
import { LxdClient } from './api/client.ts';
import { locate, resolveTarget, type Settings, settings } from './api/settings.ts';
import { image } from './kinds/image/kind.ts';
import { instance } from './kinds/instance/kind.ts';
import { network } from './kinds/network.ts';
import { networkAcl } from './kinds/network-acl.ts';
import { networkForward } from './kinds/network-forward.ts';
import { pool } from './kinds/pool.ts';
import { profile } from './kinds/profile.ts';
import { project } from './kinds/project.ts';
import { entitySchema } from './kinds/shared/entity.ts';
import { snapshot } from './kinds/snapshot.ts';
import { volume } from './kinds/volume.ts';

export const driver = defineDriver<LxdClient, Settings>({
  name: 'lxd',
  description: 'LXD and Incus servers and clusters, through their REST API.',
  settings,
  credentials: ['token'],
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
