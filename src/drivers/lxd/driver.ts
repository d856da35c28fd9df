import { defineDriver } from '../../sdk/index.ts';
import { LxdClient } from './api/client.ts';
import { diagnose } from './api/diagnose.ts';
import { locate, resolveTarget, type Settings, settings } from './api/settings.ts';
import { image } from './kinds/image/kind.ts';
import { instance } from './kinds/instance/kind.ts';
import { network } from './kinds/network.ts';
import { networkAcl } from './kinds/network-acl.ts';
import { networkForward } from './kinds/network-forward.ts';
import { pool } from './kinds/pool.ts';
import { profile } from './kinds/profile/kind.ts';
import { project } from './kinds/project.ts';
import { snapshot } from './kinds/snapshot/kind.ts';
import { volume } from './kinds/volume/kind.ts';

export const driver = defineDriver<LxdClient, Settings>({
  name: 'lxd',
  description: 'LXD and Incus servers and clusters, through their REST API.',
  settings,
  kinds: [instance, image, profile, network, networkAcl, networkForward, pool, volume, project, snapshot],
  locate,
  connect: (given, signal) => LxdClient.connect(resolveTarget(given), signal),
  diagnose,
  starter: async (host, wishes) => (await import('./kinds/starter.ts')).starter(host, wishes),
});
