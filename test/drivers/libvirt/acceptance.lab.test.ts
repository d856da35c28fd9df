import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { inventory, outside, virsh, virshLines } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

await describeWithLab('libvirt', 'vmctl on real libvirt', (lab) => {
  test('two-networks boots, settles, replaces only a tainted machine, and leaves nothing', async () => {
    const project = newProject(lab.env).copyExample('two-networks');
    const image = ['--var', `image=${await tinyGuest()}`];
    expect((await project.run('plan', '--detailed-exitcode', ...image)).status).toBe(2);
    expect(existsSync(project.path('.vmctl'))).toBe(false);
    await project.apply(...image);

    const { ips } = (await project.outputs()) as { ips: string[][] };
    expect(ips).toHaveLength(2);
    for (const [front, back] of ips) {
      expect(await virsh(lab, 'net-dhcp-leases', 'front')).toContain(`${front}/24`);
      expect(await virsh(lab, 'net-dhcp-leases', 'back')).toContain(`${back}/24`);
    }
    expect((await project.run('plan', '--detailed-exitcode', ...image)).status).toBe(0);
    expect(readFileSync(project.path('.vmctl', 'default.db'), 'latin1')).not.toContain(await tinyGuest());

    const before = await project.list();
    await project.ok('taint', 'vm[0]');
    expect(await project.actions(...image)).toEqual(['replace vm[0]', 'replace vm[0].disks["root"]']);
    await project.apply(...image);
    const changed = (await project.list()).filter(({ id }, at) => id !== before[at]?.id);
    expect(changed.map(({ address }) => address)).toEqual(['vm[0]', 'vm[0].disks["root"]']);
    expect(await virsh(lab, 'domuuid', 'vm-0')).toBe(changed[0]?.id);

    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a domain that fails to start is tainted, the rest finishes, and the corrected manifest applies', async () => {
    const manifest = (running: boolean) => ({
      resources: {
        net: { kind: 'libvirt.network', name: 'net', addresses: ['10.7.0.0/24'], running },
        vm: { kind: 'libvirt.domain', name: 'vm', memory: '64MiB', interfaces: [{ network: 'net' }] },
        unrelated: { kind: 'libvirt.pool', name: 'unrelated' },
      },
    });
    const project = newProject(lab.env).write(manifest(false));
    const { status, stderr } = await project.run('apply', '--auto-approve');
    expect(status).toBe(1);
    expect(stderr).toMatch(/vm: create failed at "start": libvirt: .*network 'net' is not active/);
    expect(await project.statuses()).toEqual({ net: 'ready', unrelated: 'ready', vm: 'tainted' });
    expect(await virsh(lab, 'domstate', 'vm')).toBe('shut off');

    await project.write(manifest(true)).apply();
    expect(await virshLines(lab, 'list', '--all', '--name')).toEqual(['vm']);
    expect(await virsh(lab, 'domstate', 'vm')).toBe('running');
    await project.destroy();
  });

  test('a machine that vanished is defined again on its surviving disk, with its MAC', async () => {
    const project = newProject(lab.env).write({
      resources: {
        store: { kind: 'libvirt.pool', name: 'default' },
        net: { kind: 'libvirt.network', name: 'net', mode: 'isolated' },
        vm: {
          kind: 'libvirt.domain',
          name: 'vm',
          running: false,
          disks: [{ size: '8MiB' }],
          interfaces: [{ network: 'net' }],
        },
      },
    });
    await project.apply();
    const devices = () => virsh(lab, 'domblklist vm; domiflist vm');
    const before = await devices();
    await virsh(lab, 'undefine', 'vm');
    expect(await project.actions()).toEqual(['create vm']);
    await project.apply();
    expect(await devices()).toBe(before);
    await project.destroy();
  });

  test('a stopped pool does not make its volumes gone, and a pool with volumes is not replaced', async () => {
    const manifest = (path: string) => ({
      resources: {
        store: { kind: 'libvirt.pool', name: 'store', path },
        data: { kind: 'libvirt.volume', name: 'data', pool: 'store', size: '1MiB', format: 'raw' },
      },
    });
    const path = '/var/lib/libvirt/images/store';
    const project = newProject(lab.env).write(manifest(path));
    await project.apply();
    writeFileSync(outside(lab, `${path}/data`), 'marker', { flag: 'r+' });
    for (const behindOurBack of ['pool-destroy store', 'pool-destroy store; pool-undefine store']) {
      await virsh(lab, behindOurBack);
      expect((await project.plan()).map(({ impact }) => impact)).not.toContain('data-loss');
      await project.apply();
      expect(await project.actions()).toEqual([]);
    }
    expect(readFileSync(outside(lab, `${path}/data`), 'latin1')).toMatch(/^marker/);
    expect((await project.write(manifest(`${path}2`)).run('plan')).stderr).toContain('it holds volumes: data');
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });
});
