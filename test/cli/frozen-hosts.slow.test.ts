/** Each platform's lab behind a relay that stops passing on its replies. */
import { readFileSync } from 'node:fs';
import { test } from 'vitest';
import { virshLines } from '../../fixtures/labs/libvirt/witness.ts';
import { inventory as lxdInventory } from '../../fixtures/labs/lxd/witness.ts';
import { sdk } from '../../fixtures/labs/openstack/sdk.ts';
import { list } from '../../fixtures/labs/ovirt/witness.ts';
import { pools } from '../../src/drivers/libvirt/api/rpc/procedures.ts';
import { survivesFrozenCreate } from '../support/frozen-host.ts';
import { describeWithLab, newProject } from '../support/lab.ts';
import { certificates, freezer } from '../support/peers.ts';

const posts = (path: string) => (sent: Buffer) => new RegExp(`^POST \\S*/${path}\\b`).test(String(sent));

const HOSTS = {
  async lxd(lab, project) {
    project.env = { ...project.env, LXD_SOCKET: project.path('s') };
    return {
      relay: await freezer({ path: lab.env.LXD_SOCKET }, { path: project.path('s') }),
      resource: { kind: 'lxd.instance', name: 'frozen', image: 'busybox', running: false },
      isCreate: posts('instances'),
      count: async () => (await lxdInventory(lab)).filter((line) => line.includes('instance frozen')).length,
    };
  },
  async libvirt(lab, project) {
    project.env = { ...project.env, LIBVIRT_DEFAULT_URI: `qemu+unix:///system?socket=${project.path('s')}` };
    return {
      relay: await freezer({ path: lab.env.LAB_SOCKET }, { path: project.path('s') }),
      resource: { kind: 'libvirt.pool', name: 'frozen' },
      isCreate: (sent) => sent.length > 16 && sent.readUInt32BE(12) === pools.define.number,
      count: async () => (await virshLines(lab, 'pool-list', '--name')).filter((name) => name === 'frozen').length,
    };
  },
  async ovirt(lab, project) {
    const target = { host: '127.0.0.1', port: new URL(lab.env.OVIRT_URL).port, ca: readFileSync(lab.env.OVIRT_CAFILE) };
    const relay = await freezer(target, { tls: true });
    project.write(certificates().ca, 'ca.pem');
    project.env = { ...project.env, OVIRT_URL: relay.origin, OVIRT_CAFILE: project.path('ca.pem') };
    return {
      relay,
      resource: { kind: 'ovirt.disk', name: 'frozen', storage_domain: 'data', size: '1GiB' },
      isCreate: posts('disks'),
      count: async () => (await list(lab, '/disks')).length,
    };
  },
  async openstack(lab, project) {
    const neutron = await sdk(lab, 'session.get_endpoint', { service_type: 'network', interface: 'public' });
    const relay = await freezer({ host: '127.0.0.1', port: new URL(neutron).port });
    project.env = { ...project.env, OS_NETWORK_ENDPOINT_OVERRIDE: relay.origin };
    return {
      relay,
      resource: { kind: 'openstack.network', name: 'frozen' },
      isCreate: posts('networks'),
      count: async () => (await sdk(lab, 'network.networks')).filter(({ name }) => name === 'frozen').length,
    };
  },
};

for (const [name, setUp] of Object.entries(HOSTS)) {
  await describeWithLab(name, `a frozen ${name} host`, (lab) => {
    test.each(['its deadline', 'SIGINT', 'SIGTERM'] as const)(
      'a create ends at %s, and the next apply converges',
      async (ending) => {
        const project = newProject(lab.env);
        await survivesFrozenCreate({ project, ...(await setUp(lab, project)) }, ending);
      },
    );
  });
}
