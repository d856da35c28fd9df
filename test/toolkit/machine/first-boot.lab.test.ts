import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

await describeWithLab('libvirt', 'first-boot data and waits on real libvirt', (lab) => {
  const store = { kind: 'libvirt.pool', name: 'default' };

  test.each([
    ['cloud_init', (word: string) => ({ user_data: { runcmd: [word] } })],
    ['ignition', (word: string) => ({ ignition: { version: '3.4.0' }, passwd: { users: [{ name: word }] } })],
  ])('new %s replaces the machine and its own disk, keeps a separate one, and can be ignored', async (field, data) => {
    const manifest = (word: string, ignore_changes: string[] = []) => ({
      resources: {
        store,
        data: { kind: 'libvirt.volume', name: 'data', size: '1MiB', format: 'raw' },
        vm: {
          ...{ kind: 'libvirt.domain', name: 'vm', running: false, lifecycle: { ignore_changes } },
          disks: [{ size: '1MiB' }, { volume: 'data' }],
          [field]: data(word),
        },
      },
    });
    const project = newProject(lab.env).write(manifest('one'));
    await project.apply();
    const marker = outside(lab, await virsh(lab, 'vol-path', 'data', 'default'));
    writeFileSync(marker, 'kept', { flag: 'r+' });
    const [uuid, disks] = [await virsh(lab, 'domuuid', 'vm'), await virsh(lab, 'domblklist', 'vm')];
    const root = /\S+-root-\S+/.exec(disks)?.[0] ?? '';

    expect(await project.write(manifest('two', [field])).actions()).toEqual([]);
    const changes = await project.write(manifest('two')).plan();
    expect(changes.find(({ address }) => address === 'vm')?.action).toBe('replace');
    expect(changes.find(({ address }) => address === 'vm.disks["root"]')?.impact).toBe('data-loss');
    expect(changes.map(({ address }) => address)).not.toContain('data');
    await project.apply();
    expect(await virsh(lab, 'domuuid', 'vm')).not.toBe(uuid);
    expect(await virsh(lab, 'vol-list', 'default')).not.toContain(root);
    expect(await virsh(lab, 'domblklist', 'vm')).toContain('/data');
    expect(readFileSync(marker, 'latin1')).toMatch(/^kept/);
    await project.destroy();
  });

  test('a machine that never gets an address is unready, not lost, and the error names the sources', async () => {
    const vm = { kind: 'libvirt.domain', name: 'mute', memory: '64MiB', interfaces: [{ network: 'net' }] };
    const project = newProject(lab.env).write({
      resources: {
        net: { kind: 'libvirt.network', name: 'net', addresses: ['10.45.0.0/24'] },
        vm: { ...vm, wait_for: { ip: { family: 'ipv6' } }, timeouts: { ready: '5s' } },
      },
    });
    const { status, stderr } = await project.run('apply', '--auto-approve');
    expect(status).toBe(1);
    expect(stderr).toMatch(
      /no IPv6 address for net \(52:54:.*DHCP leases showed.*guest agent failed.*ARP table (showed|failed)/s,
    );
    expect(await project.statuses()).toEqual({ net: 'ready', vm: 'unready' });
    expect(await virsh(lab, 'domstate', 'mute')).toBe('running');
    expect(await project.actions()).toEqual(['resume vm']);
    await project.destroy();
  });
});
