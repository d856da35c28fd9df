/** Gates against real guests on libvirt, with the leases of their earlier boots and their predecessors still there. */
import { setTimeout as pause } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { installKernel, plugIntoLan, readLog } from '../../../fixtures/labs/libvirt/guests.ts';
import { virsh, virshLines } from '../../../fixtures/labs/libvirt/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { overSsh } from './support.ts';

const NODES = ['node-0', 'node-1', 'node-2'];
const store = { kind: 'libvirt.pool', name: 'default' };
const network = (subnet: number) => ({ kind: 'libvirt.network', name: 'net', addresses: [`10.62.${subnet}.0/24`] });

await describeWithLab('libvirt', 'evidence of this boot', (lab) => {
  const cluster = (subnet: number, source: string, fields: object) => ({
    resources: {
      store,
      net: network(subnet),
      base: { kind: 'libvirt.volume', name: source.endsWith('blank.qcow2') ? 'blank.qcow2' : 'tiny.qcow2', source },
      node: {
        ...{ kind: 'libvirt.domain', count: 3, name: 'node-${{ index }}', memory: '128MiB', agent: false },
        ...{ disks: [{ base: '${{ base }}' }], serial_log: '/var/log/node-${{ index }}.log' },
        ...{ interfaces: [{ network: 'net' }], wait_for: 'ip', lifecycle: { rolling: 1 }, ...fields },
      },
    },
  });
  const domainIds = () => Promise.all(NODES.map((name) => virsh(lab, 'domid', name)));

  test('a roll to a blank image stops at the first node, also after a kill', async () => {
    const interfaces = [{ network: 'net', ip: '10.62.1.${{ index + 10 }}' }];
    const project = newProject(lab.env).write(cluster(1, await tinyGuest(), { interfaces }));
    await project.apply();
    const [, ...others] = await domainIds();

    await run('qemu-img', ['create', '-f', 'qcow2', project.path('blank.qcow2'), '32M']);
    project.write(cluster(1, 'blank.qcow2', { interfaces, timeouts: { ready: '10s' } }));
    const killed = project.start('apply', '--auto-approve');
    await killed.printed(/waiting for an address/);
    killed.child.kill('SIGKILL');
    await killed.finished;
    const { status, stderr } = await project.run('apply', '--auto-approve');
    expect([status, stderr]).toEqual([
      1,
      expect.stringMatching(/node\[0\]: .*10\.62\.1\.10 .*leased before this boot/s),
    ]);
    expect((await domainIds()).slice(1)).toEqual(others);
    expect(await virsh(lab, 'vol-list', 'default')).toContain('tiny.qcow2');
    await project.destroy();
  });

  test('a memory edit has one node down at a time, and an edit that restarts nothing does not wait', async () => {
    const image = await tinyGuest();
    const project = newProject(lab.env).write(cluster(2, image, {}));
    await project.apply();
    const isUp = (name: string) => /guest: lease(?![\s\S]*guest: poweroff)/.test(readLog(lab, `${name}.log`));
    while (!NODES.every(isUp)) await pause(50);
    const before = await domainIds();

    const { child, finished } = project.write(cluster(2, image, { memory: '160MiB' })).start('apply', '--auto-approve');
    // A guest prints its lease a moment after the host has recorded it, so one sample is not yet an outage.
    let [mostDown, last] = [0, 0];
    for (; child.exitCode === null; await pause(1000)) {
      const down = NODES.filter((name) => !isUp(name)).length;
      [mostDown, last] = [Math.max(mostDown, Math.min(down, last)), down];
    }
    expect([(await finished).status, mostDown]).toEqual([0, 1]);
    const after = await domainIds();
    expect(after.filter((id) => before.includes(id))).toEqual([]);

    await project.write(cluster(2, image, { memory: '160MiB', autostart: true, timeouts: { ready: '10s' } })).apply();
    expect(await domainIds()).toEqual(after);
    await project.destroy();
  });

  test("a successor with the same MAC reports its own address, not its predecessor's, and is probed there", async () => {
    const kernel = await installKernel(lab);
    const mac = '52:54:00:62:00:01';
    // The guest sends packets for a while before it asks for a lease under a client id of its own.
    const script = (id: string) => `#!/bin/sh
killall udhcpc; ip address flush dev eth0
arping -c 3 -D -I eth0 10.62.3.1
udhcpc -i eth0 -q -T 1 -t 0 -C -x 0x3d:${id} -s /etc/lease
mkdir /www; echo ${id} >/www/id; httpd -p 8080 -h /www
`;
    const project = newProject(overSsh(lab));
    const declare = (id: string, wait_for: unknown, ssh = 'builtin') => {
      const vm = {
        kind: 'libvirt.domain',
        name: 'vm',
        ...kernel,
        interfaces: [{ network: 'net', mac }],
        cloud_init: { user_data: script(id) },
        wait_for,
      };
      const providers = { libvirt: { uri: overSsh(lab).LIBVIRT_DEFAULT_URI, ssh } };
      return project.write({ providers, resources: { store, net: network(3), vm }, outputs: { ip: '${{ vm.ip }}' } });
    };
    const serves = (id: string) => ({ http: { url: 'http://${{ self.ip }}:8080/id', contains: id } });
    await declare('ff01', serves('ff01')).apply();
    const first = await project.outputs();
    await declare('ff02', 'ip').apply();
    const second = await project.outputs();
    expect(second).not.toEqual(first);
    const leases = await virshLines(lab, 'net-dhcp-leases', 'net');
    expect(leases.find((line) => line.includes(`${first.ip}/`))).toContain('ff:01');
    expect(leases.find((line) => line.includes(`${second.ip}/`))).toContain('ff:02');
    await declare('ff02', serves('ff02'), 'system').apply();

    // A guest that comes back from saved memory asks for no new lease.
    await virsh(lab, 'managedsave', 'vm');
    await declare('ff02', 'ip').apply();
    expect(await project.outputs()).toEqual(second);
    await project.destroy();
  });

  test('an address that only the manifest gives waits for a packet from the guest, or passes with a notice where none are counted', async () => {
    await plugIntoLan(lab);
    const dead = (name: string, link: object) => ({
      ...{
        kind: 'libvirt.domain',
        name,
        memory: '32MiB',
        disks: [{ size: '16MiB' }],
        interfaces: [link],
        wait_for: 'ip',
        timeouts: { ready: '6s' },
      },
    });
    const project = newProject(lab.env).write({
      resources: {
        store,
        bridged: dead('bridged', { bridge: 'br0', ip: '10.99.0.10' }),
        macvtap: dead('macvtap', { macvtap: 'eth0', ip: '10.99.0.11' }),
        user: dead('user', { user: true, ip: '10.0.2.15' }),
      },
    });
    const { stderr } = await project.run('apply', '--auto-approve');
    expect(await project.statuses()).toMatchObject({ bridged: 'unready', macvtap: 'ready', user: 'ready' });
    for (const name of ['macvtap', 'user'])
      expect(stderr).toMatch(new RegExp(`${name}: .*Nothing shows whether the guest has booted`));
    await project.destroy();
  });
});
