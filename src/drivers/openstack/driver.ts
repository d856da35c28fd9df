import { defineDriver } from '../../engine/contract.ts';
import { OpenStackClient } from './api/client.ts';
import { locate } from './api/options.ts';
import { volume } from './cinder/volume.ts';
import { image } from './glance/image.ts';
import { floatingIp } from './neutron/floating-ip.ts';
import { network } from './neutron/network.ts';
import { port } from './neutron/port/kind.ts';
import { router } from './neutron/router.ts';
import { securityGroup } from './neutron/security-group.ts';
import { subnet } from './neutron/subnet.ts';
import { flavor } from './nova/flavor.ts';
import { keypair } from './nova/keypair.ts';
import { server } from './nova/server/kind.ts';
import { serverGroup } from './nova/server-group.ts';
import { type Settings, settingsSchema } from './settings.ts';

export const openstack = defineDriver<OpenStackClient, Settings>({
  name: 'openstack',
  description: 'OpenStack clouds, through the APIs of Keystone, Neutron, Nova, Glance and Cinder.',
  settings: settingsSchema,
  kinds: [
    network,
    subnet,
    router,
    port,
    securityGroup,
    floatingIp,
    keypair,
    serverGroup,
    flavor,
    image,
    volume,
    server,
  ],
  locate,
  connect: (settings, signal) => OpenStackClient.connect(settings, signal),
});
