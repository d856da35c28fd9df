import { readFileSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { asAdmin, inventory, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { newTenant } from '../../../../fixtures/labs/openstack/tenants.ts';
import { converge, destroyAll, NETWORK, only, projectWith, SERVER, VOLUME } from '../support.ts';

export function adoption(base: RunningLab) {
  test('a lost state is recovered from the marks, with the boot volume that a server owns', async () => {
    const lab = await newTenant(base);
    const vm = {
      ...SERVER,
      image: null,
      boot_volume: { image: 'os', size: '1GiB' },
      interfaces: [{ network: 'net' }],
      volumes: ['data'],
    };
    const os = { kind: 'openstack.image', name: 'os', source: 'os.img' };
    const project = projectWith(lab, { ...NETWORK, os, data: VOLUME, vm }).write(Buffer.alloc(4096, 1), 'os.img');
    await project.apply();
    const before = await project.list();
    rmSync(project.path('.vmctl'), { recursive: true });
    await project.ok('state', 'recover', '--auto-approve');
    await converge(project);
    expect(await project.list()).toEqual(before);
    await destroyAll(project, lab);
  });

  test("an administrator's generated manifest has a server's user data as a variable", async () => {
    const lab = asAdmin(base);
    const network = await sdk(lab, 'network.create_network', { name: 'generated' });
    await sdk(lab, 'network.create_subnet', { network_id: network.id, cidr: '10.1.0.0/24', ip_version: 4 });
    const userdata = '#cloud-config\npassword: zq7\n';
    const options = { image: 'blank', flavor: 'small', network: network.id, wait: true, auto_ip: false, timeout: 600 };
    await sdk(lab, 'create_server', 'seeded', { ...options, userdata });
    const project = projectWith(lab, {});
    await project.ok('import', '--generate', 'openstack');
    expect(readFileSync(project.path('imported.vmctl.yaml'), 'utf8')).toContain(
      'user_data: ${{ vars.seeded_user_data }}',
    );
    expect(parse(readFileSync(project.path('imported.secrets.yaml'), 'utf8')).seeded_user_data).toBe(userdata);
    const changes = await project.plan('--var-file', 'imported.secrets.yaml', '--target', 'seeded');
    expect(changes).toContainEqual(expect.objectContaining({ address: 'seeded', action: 'import', fields: [] }));
    await sdk(lab, 'delete_server', 'seeded', { wait: true });
    await sdk(lab, 'network.delete_network', network.id);
  });

  test('a manifest generated from hand-made objects imports them unchanged, and marks them', async () => {
    const lab = await newTenant(base);
    const network = await sdk(lab, 'network.create_network', { name: 'net', description: 'by hand' });
    const subnet = await sdk(lab, 'network.create_subnet', {
      network_id: network.id,
      cidr: '10.1.0.0/24',
      ip_version: 4,
    });
    const external_gateway_info = { network_id: (await only(lab, 'network.networks', 'public')).id };
    const router = await sdk(lab, 'network.create_router', { name: 'edge', external_gateway_info });
    await sdk(lab, 'network.add_interface_to_router', router.id, { subnet_id: subnet.id });
    await sdk(lab, 'create_server', 'vm', {
      image: 'blank',
      flavor: 'small',
      network: 'net',
      wait: true,
      auto_ip: false,
      userdata: '#cloud-config\npassword: zq7\n',
      timeout: 600,
    });
    const [port] = await sdk<{ id: string }[]>(lab, 'network.ports', {
      device_id: (await only(lab, 'compute.servers', 'vm')).id,
    });
    await sdk(lab, 'network.create_ip', { floating_network_id: external_gateway_info.network_id, port_id: port?.id });
    const before = await inventory(lab);

    const project = projectWith(lab, {});
    const { stderr } = await project.run('import', '--generate', 'openstack');
    expect(stderr).toContain('Any user data of servers is left out: Nova shows it only to administrators');
    // Key pairs belong to the user, whom other tests share.
    const changes = (await project.plan()).filter(({ kind }) => kind !== 'openstack.keypair');
    expect(changes.map(({ action, kind, fields }) => [action, kind, fields]).sort()).toEqual(
      ['floating_ip', 'network', 'router', 'server', 'subnet'].map((type) => ['import', `openstack.${type}`, []]),
    );
    await converge(project);
    expect(await inventory(lab)).toEqual(before);
    expect((await only(lab, 'network.networks', 'net')).description).toMatch(/^by hand vmctl:1:/);
    await destroyAll(project, lab);
  });
}
