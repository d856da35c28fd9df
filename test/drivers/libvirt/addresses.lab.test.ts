/** The agent in these guests is a mock. libvirtd, the channel and the LAN's DHCP server are real. */
import { beforeAll, expect, test } from 'vitest';
import { standInAgent } from '../../../fixtures/guests/agent.ts';
import { installKernel, leaseOnLan, plugIntoLan, readLog } from '../../../fixtures/labs/libvirt/guests.ts';
import { virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

await describeWithLab('libvirt', 'the address of a bridged guest', (lab) => {
  beforeAll(() => plugIntoLan(lab));
  const mac = '52:54:00:bb:00:01';
  const projectWith = (fields: object) =>
    newProject(lab.env).write({
      resources: {
        store: { kind: 'libvirt.pool', name: 'default' },
        vm: { kind: 'libvirt.domain', name: 'vm', memory: '64MiB', interfaces: [{ bridge: 'br0', mac }], ...fields },
      },
      outputs: { ips: '${{ vm.ips }}' },
    });

  test('only the agent has it, and one that shows errors, loopback and link-local first, as on Windows, is waited out', async () => {
    const linkLocal = ['fe80::5054:ff:febb:1%12/64', '169.254.7.9/16'];
    const user_data = standInAgent('error', 'error', [], linkLocal, [...linkLocal, 'fd00:99::9/64'], 'real');
    const project = projectWith({
      ...(await installKernel(lab)),
      serial_log: '/var/log/vm.log',
      cloud_init: { user_data },
      wait_for: { ip: { family: 'ipv4' }, agent: true },
    });
    await project.apply();
    expect(readLog(lab, 'vm.log')).toMatch(
      /agent: error[\s\S]*agent: none[\s\S]*agent: fe80[\s\S]*fd00[\s\S]*agent: real/,
    );
    expect(await virsh(lab, 'domifaddr', 'vm', '--source', 'lease')).toBe('');
    expect(leaseOnLan(lab, mac)).toMatch(/^10\.99\.0\./);
    expect(await project.outputs()).toEqual({ ips: [leaseOnLan(lab, mac)] });
    expect(await project.plan()).toEqual([]);
    await project.destroy();
  });

  test('with no agent either, the wait ends in time, names what it tried, and keeps the machine', async () => {
    const project = projectWith({ wait_for: 'ip', timeouts: { ready: '1s' } });
    const { status, stderr } = await project.run('apply', '--auto-approve');
    expect(status).toBe(1);
    expect(stderr).toContain(`no address for ${mac}`);
    expect(stderr).toContain('the guest agent failed: none runs in the guest. Install qemu-guest-agent');
    expect(stderr).toMatch(/ARP table (showed nothing|failed: this version of libvirt cannot read it)/);
    expect(stderr).not.toContain('DHCP leases');
    expect(await project.statuses()).toMatchObject({ vm: 'unready' });
    await project.destroy();
  });
});
