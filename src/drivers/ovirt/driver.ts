import { defineDriver } from '../../sdk/index.ts';
import { OvirtClient } from './api/client.ts';
import { locate, resolveTarget, type Settings, settings } from './api/settings.ts';
import { affinityGroup } from './kinds/affinity-group.ts';
import { disk } from './kinds/disk/kind.ts';
import { network } from './kinds/network.ts';
import { tag } from './kinds/tag.ts';
import { template } from './kinds/template/kind.ts';
import { vm } from './kinds/vm/kind.ts';
import { vnicProfile } from './kinds/vnic-profile.ts';

export const driver = defineDriver<OvirtClient, Settings>({
  name: 'ovirt',
  description: 'oVirt 4.3 and later, through the API of its engine.',
  settings,
  kinds: [disk, template, vm, network, vnicProfile, tag, affinityGroup],
  locate,
  connect: async (given, signal) => OvirtClient.connect(resolveTarget(given), signal),
  starter: async (host, wishes) => (await import('./kinds/starter.ts')).starter(host, wishes),
});
