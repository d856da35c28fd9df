import { setTimeout as pause } from 'node:timers/promises';
import { expect, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { inventory, type Seen, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../../fixtures/labs/openstack/tenants.ts';
import { newProject } from '../../../support/lab.ts';
import { converge, destroyAll, only, PUBLIC_KEY, proxied } from '../support.ts';

export function portBeforeSubnet(base: RunningLab, delayMs: number) {
  test(`port-before-subnet gives four servers an address, with its subnet ${delayMs} ms late`, async () => {
    const lab = await newTenant(base);
    const proxy = await proxied(lab, 'network');
    proxy.intercept = async ({ line }) => (line === 'POST /v2.0/subnets' ? pause(delayMs, undefined) : undefined);
    const project = newProject((delayMs ? proxy.lab : lab).env).copyExample('port-before-subnet');
    await converge(project);

    const servers = (await sdk<Seen[]>(lab, 'compute.servers')).sort((a, b) => a.name.localeCompare(b.name));
    const { ips } = (await project.outputs()) as { ips: string[] };
    expect(ips).toEqual(Array(4).fill(expect.stringMatching(/^192\.168\.1\.\d+$/)));
    expect(servers).toMatchObject(ips.map((addr) => ({ status: 'ACTIVE', addresses: { cluster: [{ addr }] } })));
    // The ports got their addresses by being created after the subnet, not by a later repair.
    expect(proxy.lines.filter((line) => line.startsWith('PUT /v2.0/ports'))).toEqual([]);
    expect(proxy.lines.includes('POST /v2.0/subnets')).toBe(delayMs > 0);
    await destroyAll(project, lab);
  });
}

export function cluster(base: RunningLab) {
  test('openstack-cluster orders itself, survives a lost reply and a retired image, and keeps a supplied floating IP', async () => {
    const lab = await newTenant(base);
    const outside = await only(lab, 'network.networks', 'public');
    const supplied = await sdk(lab, 'network.create_ip', { floating_network_id: outside.id });
    const upload = async () => {
      const made = await sdk(lab, 'image.post', '/images', {
        json: { name: 'os', disk_format: 'raw', container_format: 'bare' },
      });
      await sdk(lab, 'image.put', `/images/${made.id}/file`, {
        data: 'bytes',
        headers: { 'Content-Type': 'application/octet-stream' },
      });
      return made;
    };
    const image = await upload();
    const nova = await proxied(lab, 'compute');
    nova.intercept = ({ line, forward }) => (line === 'POST /v2.1/servers' ? forward().then(() => 'drop') : undefined);
    const project = newProject({
      ...nova.lab.env,
      VMCTL_VAR_public_key: PUBLIC_KEY,
      VMCTL_VAR_image: 'os',
      VMCTL_VAR_workers: '1',
      VMCTL_VAR_api_address: String(supplied.floating_ip_address),
    }).copyExample('openstack-cluster');

    await converge(project);
    expect(nova.lines.filter((line) => line === 'POST /v2.1/servers')).toHaveLength(2);
    expect(await inventory(lab, 'server', 'volume', 'floating_ip')).toEqual([
      ...['floating_ip bound', 'floating_ip bound', 'server control', 'server worker-0'],
      ...['volume control-root', 'volume data-0'],
    ]);
    const worker = await only(lab, 'compute.servers', 'worker-0');
    expect(worker).toMatchObject({ key_name: 'k8s', security_groups: [{ name: 'k8s' }] });
    expect((await only(lab, 'compute.server_groups', 'k8s')).member_ids).toEqual([worker.id]);

    await sdk(lab, 'image.delete_image', image.id);
    expect(await project.actions()).toEqual([]);
    await upload();
    expect(await project.actions()).toEqual([]);

    await project.destroy();
    const kinds = ['network', 'router', 'port', 'security_group', 'server', 'server_group', 'volume', 'floating_ip'];
    expect(await inventory(lab, ...kinds)).toEqual(['floating_ip free']);
    expect(await sdk(lab, 'network.get_ip', supplied.id)).toMatchObject({ description: '' });
  });
}
