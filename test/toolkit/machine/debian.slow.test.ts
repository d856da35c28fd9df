import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { debianGuest } from '../../../fixtures/guests/debian.ts';
import { script } from '../../../fixtures/labs/libvirt/lab.ts';
import { inventory } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { overSsh } from './support.ts';

await describeWithLab('libvirt', 'a guest with real cloud-init and sshd', (lab) => {
  const key = () => lab.env.LAB_SSH_KEY ?? '';
  const mac = '52:54:00:12:34:56';

  async function projectWith(user_data: unknown, more: object) {
    const network_config = {
      version: 2,
      ethernets: { eth0: { match: { macaddress: mac }, addresses: ['10.44.0.9/24'] } },
    };
    const ssh_keys = [readFileSync(`${key()}.pub`, 'utf8')];
    const vm = {
      kind: 'libvirt.domain',
      name: 'debian',
      memory: '512MiB',
      disks: [{ base: 'debian.qcow2', size: '2GiB' }],
      interfaces: [{ network: 'net', mac }],
      cloud_init: { hostname: 'web1', user: 'ann', ssh_keys, network_config, user_data },
      ssh: { private_key_file: key() },
      timeouts: { ready: '20m' },
      ...more,
    };
    return newProject(overSsh(lab)).write({
      resources: {
        store: { kind: 'libvirt.pool', name: 'default' },
        base: { kind: 'libvirt.volume', name: 'debian.qcow2', source: await debianGuest() },
        net: { kind: 'libvirt.network', name: 'net', addresses: ['10.44.0.0/24'] },
        vm,
      },
      outputs: { ip: '${{ vm.ip }}' },
    });
  }

  test('gets its user, key and static address, and is provisioned', async () => {
    const project = await projectWith('#cloud-config\nruncmd:\n  - echo größe >/etc/first-boot\n', {
      wait_for: { ip: true, agent: true, port: 22, ssh: true, cloud_init: true },
      provision: [
        { upload: 'app.conf', to: '/etc/app/app.conf', sudo: true },
        { run: 'echo "$(id -un) ${{ self.ip }} $(cat /etc/first-boot)" >provisioned' },
      ],
    });
    await project.write('answer=42\n', 'app.conf').apply();
    expect(await project.outputs()).toEqual({ ip: '10.44.0.9' });

    const options = ['-oStrictHostKeyChecking=accept-new', `-oUserKnownHostsFile=${project.path('known')}`];
    const look = 'hostname; cat provisioned /etc/app/app.conf; stat -c %U /etc/app/app.conf';
    const seen = await script('exec', lab.directory, 'ssh', '-i', key(), ...options, 'ann@10.44.0.9', look);
    expect(seen.split('\n')).toEqual(['web1', 'ann 10.44.0.9 größe', 'answer=42', 'root', '']);
    expect(await project.actions()).toEqual([]);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('stays unready, with the words of cloud-init, when its user data fails', async () => {
    const project = await projectWith({ runcmd: ['exit 3'] }, { wait_for: 'cloud_init' });
    const { status, stderr } = await project.run('apply', '--auto-approve');
    expect([status, stderr]).toEqual([1, expect.stringMatching(/cloud-init ended with an error:.*scripts.user/s)]);
    expect(await project.statuses()).toMatchObject({ vm: 'unready' });
    await project.destroy();
  });
});
