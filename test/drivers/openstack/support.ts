import { expect, onTestFinished } from 'vitest';
import type { RunningLab } from '../../../fixtures/labs/labs.ts';
import { startProxy } from '../../../fixtures/labs/openstack/proxy.ts';
import { eventually, inventory, type Seen, sdk } from '../../../fixtures/labs/openstack/sdk.ts';
import { configure } from '../../../fixtures/labs/openstack/settings.ts';
import type { Project } from '../../../fixtures/project.ts';
import { newProject } from '../../support/lab.ts';

type Resources = Record<string, unknown>;

export const NETWORK = {
  net: { kind: 'openstack.network', name: 'net' },
  sub: { kind: 'openstack.subnet', name: 'sub', network: '${{ net }}', cidr: '10.1.0.0/24' },
};
export const PORT = { kind: 'openstack.port', name: 'port', network: '${{ net }}' };
export const SERVER = { kind: 'openstack.server', name: 'vm', flavor: 'small', image: 'blank' };
export const VOLUME = { kind: 'openstack.volume', name: 'data', size: '1GiB' };
export const PUBLIC_KEY = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHtDOtvPk1mLcQ0mDkRr0bFhXv0O0m3tq1o8S3mKk9Zb test';

export function projectWith(lab: RunningLab, resources: Resources, settings?: Resources): Project {
  return newProject(lab.env).write({ providers: settings && { openstack: settings }, resources });
}

export async function proxied(...args: Parameters<typeof startProxy>) {
  const proxy = await startProxy(...args);
  onTestFinished(() => proxy.close());
  return proxy;
}

export async function only(lab: RunningLab, method: string, name: string): Promise<Seen> {
  const found = (await sdk<Seen[]>(lab, method)).filter((item) => item.name === name);
  expect(found, `${method} named ${name}`).toHaveLength(1);
  return found[0] as Seen;
}

export async function converge(project: Project) {
  await project.apply();
  expect(await project.actions()).toEqual([]);
}

/** The standard error of a command that must fail. */
export async function failure(project: Project, ...args: string[]): Promise<string> {
  const { status, stdout, stderr } = await project.run(...args);
  expect(status, stdout + stderr).toBe(1);
  expect(stderr).not.toMatch(/^\s+at /m);
  return stderr;
}

export async function destroyAll(project: Project, lab: RunningLab) {
  await project.destroy();
  expect(await inventory(lab, 'network', 'router', 'port', 'floating_ip', 'server', 'volume')).toEqual([]);
}

/** Boots a server that vmctl knows nothing of. */
export async function theirServer(lab: RunningLab, { nics = [], volumes = [], root }): Promise<Seen> {
  const device = (uuid, boot_index) => ({ uuid, boot_index, source_type: 'volume', destination_type: 'volume' });
  const image = (await only(lab, 'image.images', 'blank')).id;
  const server = {
    name: 'theirs',
    flavorRef: (await only(lab, 'compute.flavors', 'small')).id,
    imageRef: root ? undefined : image,
    networks: nics.length > 0 ? nics : 'none',
    block_device_mapping_v2: [
      {
        ...device(root ?? image, 0),
        ...(!root && { source_type: 'image', destination_type: 'local' }),
        delete_on_termination: true,
      },
      ...volumes.map((id) => device(id, -1)),
    ],
  };
  await sdk(lab, 'compute.post', '/servers', { json: { server }, microversion: '2.79' });
  await eventually('it runs', async () => (await only(lab, 'compute.servers', 'theirs')).status === 'ACTIVE');
  return only(lab, 'compute.servers', 'theirs');
}

export async function withSettings(lab: RunningLab, service: 'nova' | 'cinder', settings: object) {
  onTestFinished(() => configure(lab, service, Object.fromEntries(Object.keys(settings).map((key) => [key, null]))));
  await configure(lab, service, settings);
}
