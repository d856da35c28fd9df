/** Guests on host-only networks of real libvirt. They have nothing to boot, so only a stranger could answer for them. */

import { join } from 'node:path';
import { expect, test } from 'vitest';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { REPOSITORY } from '../../../fixtures/project.ts';
import { besideStranger, describeWithLab, newProject } from '../../support/lab.ts';

const PROBES = {
  port: { wait_for: { port: 22 }, lifecycle: { on_unready: 'replace' } },
  ssh: { wait_for: 'ssh' },
  http: { wait_for: { http: 'http://${{ self.ip }}:8080/' } },
  command: { wait_for: { command: 'true' } },
  cloud_init: { wait_for: 'cloud_init' },
  provision: { provision: [{ run: 'true' }] },
  direct: { wait_for: { port: 22 }, ssh: { direct: true } },
  named: { wait_for: { port: 22 }, ssh: { host: '10.61.0.200' } },
};

function manifest(mode: string, probes: object, ready = '1m') {
  const machines = Object.entries(probes).map(([name, fields], at) => [
    name,
    {
      kind: 'libvirt.domain',
      name,
      memory: '32MiB',
      interfaces: [{ network: 'net', ip: `10.61.0.${at + 10}` }],
      // Without a boot device, the firmware would boot from the network, and so send packets.
      cdroms: [{ name: 'empty' }],
      timeouts: { ready },
      ...fields,
    },
  ]);
  const net = { kind: 'libvirt.network', name: 'net', mode, addresses: ['10.61.0.0/24'] };
  return { resources: { net, ...Object.fromEntries(machines) } };
}

await describeWithLab('libvirt', 'an address that exists only on the host', (lab) => {
  test('is refused from another network namespace, even with a local socket, and the stranger gets nothing', async () => {
    const project = newProject(lab.env).write(manifest('nat', PROBES));
    const stranger = await besideStranger(project);
    const refusals = async (why: string) => {
      const { status, stderr } = await project.run('apply', '--auto-approve');
      expect(status).toBe(1);
      expect(stderr).toContain('qemu+ssh://');
      const refusal = new RegExp(`error: (\\w+): .*exists only on the NAT network "net" of its host, and ${why}`, 'g');
      return [...new Set([...stderr.matchAll(refusal)].map(([, name]) => name))].sort();
    };
    const all = Object.keys(PROBES).sort();
    expect(await refusals('this machine (is not on|has no route to) that network')).toEqual(all);
    expect(stranger.packets()).toBe(0);

    expect(await project.actions()).toContain('resume port');

    // Now this machine has a bridge like the host's, and the stranger is on it.
    await stranger.shell('ip address add 10.61.0.1/24 dev out');
    expect(await refusals("this machine's out has the same subnet")).toEqual(all);
    expect(stranger.packets()).toBe(0);

    // The user's word and a route are followed. The stranger does answer, but the guest has sent nothing.
    await stranger.shell('ip address del 10.61.0.1/24 dev out; ip route add 10.61.0.0/24 via 198.51.100.1');
    project.write(manifest('nat', { port: PROBES.direct }, '1s'));
    expect((await project.run('apply', '--auto-approve')).stderr).toContain('another machine answered at 10.61.0.10');
    expect(stranger.packets()).toBeGreaterThan(0);
    await project.destroy();
  });

  test('is probed through the host, where a closed port is not taken for open, or directly on the host', async () => {
    // The host's own address stands in for a guest's: its dnsmasq listens on port 53.
    const probes = (port: number) => ({ vm: { wait_for: { port }, ssh: { host: '10.61.0.1' } } });
    const providers = { libvirt: { uri: 'qemu+ssh://hypervisor/system', ssh: 'system' } };
    const remote = newProject().write({ providers, ...manifest('isolated', probes(54), '2s') });
    // The lab's sshd is the jump host to a second one. The jump opens a connection of its own, which is not the guest's.
    await inLab(
      lab,
      '/usr/sbin/sshd',
      '-f',
      join(lab.directory, 'ssh/sshd_config'),
      '-oListenAddress=127.0.0.1:2201',
      '-oPidFile=none',
    );
    const { LAB_SSH_PORT, LAB_SSH_KEY, LAB_KNOWN_HOSTS } = lab.env;
    const config = [
      ...['Host hypervisor', 'Port 2201', 'ProxyJump jump', 'Host *', 'HostName 127.0.0.1', `Port ${LAB_SSH_PORT}`],
      ...[
        `IdentityFile ${LAB_SSH_KEY}`,
        `UserKnownHostsFile ${LAB_KNOWN_HOSTS}`,
        `HostKeyAlias [127.0.0.1]:${LAB_SSH_PORT}`,
      ],
    ];
    remote.write(config.join('\n'), 'home/.ssh/config').env = { ...remote.env, HOME: remote.path('home') };
    const stranger = await besideStranger(remote);
    await stranger.relay([Number(LAB_SSH_PORT)], remote.directory);
    expect((await remote.run('apply', '--auto-approve')).stderr).toMatch(/waiting for port 54: .*Connection refused/);
    await remote.write({ providers, ...manifest('isolated', probes(53)) }).apply();
    expect(stranger.packets()).toBe(0);
    await remote.destroy();

    const local = newProject(lab.env).write(manifest('isolated', probes(53)));
    local.command = ['bash', join(REPOSITORY, 'fixtures/labs/libvirt/lab.sh'), 'exec', lab.directory, ...local.command];
    await local.apply();
    await local.destroy();
  });
});
