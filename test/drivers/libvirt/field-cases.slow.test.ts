/** Failures that users of other tools have reported. These tests boot guests or need several hosts. */
import { readFileSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { sha256 } from '../../../fixtures/image-server.ts';
import { startLab } from '../../../fixtures/labs/labs.ts';
import { installKernel, readLog } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory, outside, virsh, virshLines } from '../../../fixtures/labs/libvirt/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { noise } from '../../toolkit/images/support.ts';
import { changeBaseFailingEachStep } from './base-image.ts';

const store = { kind: 'libvirt.pool', name: 'default' };
const domain = (name: string, fields: object) => ({
  kind: 'libvirt.domain',
  name,
  serial_log: `/var/log/${name}.log`,
  ...fields,
});
const SLOW_GUEST = { timeout: 180_000, interval: 200 };

await describeWithLab('libvirt', 'libvirt field cases', (lab) => {
  const prints = (name: string, words: string) =>
    expect.poll(() => readLog(lab, `${name}.log`), SLOW_GUEST).toContain(words);

  test.each([
    ['new', 'unanswered'],
    ['same', 'refused'],
    ['same', 'unanswered'],
  ] as const)(
    'no overlay ever lacks its backing file, whichever step of a change to a base of the %s name is %s',
    (name, fault) => changeBaseFailingEachStep(lab, name, fault),
  );

  test('raising memory from 512 to 2048 MiB announces a restart, and keeps the UUID, the MAC and the disk', async () => {
    const fields = { shutdown_timeout: '1s', disks: [{ size: '1MiB', format: 'raw' }], interfaces: [{ user: true }] };
    const declare = (memory: string) => ({ resources: { store, vm: domain('vm', { ...fields, memory }) } });
    const project = newProject(lab.env).write(declare('512MiB'));
    await project.apply();
    const identity = () => virsh(lab, 'domuuid vm; domiflist vm; domblklist vm');
    const before = await identity();
    const disk = outside(lab, /\/\S+root\S+/.exec(before)?.[0] ?? '');
    writeFileSync(disk, 'marker', { flag: 'r+' });
    expect(await project.write(declare('2048MiB')).plan()).toMatchObject([{ action: 'update', impact: 'restart' }]);
    await project.apply();
    expect(await virsh(lab, 'dominfo vm')).toMatch(/running[\s\S]*Max memory: +2097152 KiB/);
    expect([await identity(), readFileSync(disk, 'latin1').slice(0, 6)]).toEqual([before, 'marker']);
    await project.destroy();
  });

  test('memory changes live, up to max_memory, and the guest sees it', async () => {
    const user_data =
      '#!/bin/sh\nwhile sleep 0.3; do echo "guest: has $(free -m | awk \'/Mem/ { print $2 }\') MiB"; done\n';
    const fields = { ...(await installKernel(lab)), max_memory: '512MiB', cloud_init: { user_data } };
    const declare = (memory: string) => ({ resources: { store, vm: domain('balloon', { ...fields, memory }) } });
    const seen = () => Number([...readLog(lab, 'balloon.log').matchAll(/guest: has (\d+) MiB/g)].at(-1)?.[1]);
    const project = newProject(lab.env).write(declare('256MiB'));
    await project.apply();
    await expect.poll(seen, SLOW_GUEST).toBeLessThan(256);
    const process = await virsh(lab, 'domid', 'balloon');
    expect(await project.write(declare('512MiB')).plan()).toMatchObject([{ action: 'update', impact: 'live' }]);
    await project.apply();
    await expect.poll(seen, SLOW_GUEST).toBeGreaterThan(400);
    await project.write(declare('320MiB')).apply();
    await expect.poll(seen, SLOW_GUEST).toBeLessThan(320);
    expect([await project.plan(), await virsh(lab, 'domid', 'balloon')]).toEqual([[], process]);
    await project.destroy();
  });

  test('an overlay outside the default pool is given by path and format, as AppArmor needs, and boots; its replacement is a clean shutdown', async () => {
    const project = newProject(lab.env).write({
      resources: {
        store: { kind: 'libvirt.pool', name: 'fast' },
        base: { kind: 'libvirt.volume', name: 'base', pool: 'fast', source: await tinyGuest() },
        data: { kind: 'libvirt.volume', name: 'data', pool: 'fast', size: '1MiB' },
        vm: domain('kept', { memory: '128MiB', disks: [{ base: '${{ base }}' }, { volume: '${{ data }}' }] }),
      },
    });
    await project.apply();
    expect(await virsh(lab, 'dumpxml', '--inactive', 'kept')).toMatch(
      /<source file='\S+\/fast\/kept-root\S+\s*<backingStore type='file'>\s*<format type='qcow2'\/>\s*<source file='\S+\/fast\/base'/,
    );
    await prints('kept', 'guest: ready');
    const { status, stderr } = await project.run('apply', '--auto-approve', '--replace', 'vm');
    expect([status, stderr]).toEqual([0, expect.not.stringContaining('power was cut')]);
    expect(readLog(lab, 'kept.log')).toContain('guest: poweroff');
    await virsh(lab, 'destroy', 'kept');
    await project.destroy();
  });

  test('q35, UEFI and cloud-init boot with no overrides', async () => {
    const fields = {
      ...(await installKernel(lab)),
      memory: '256MiB',
      firmware: 'uefi',
      cloud_init: { hostname: 'efi1' },
    };
    const project = newProject(lab.env).write({ resources: { store, vm: domain('uefi', fields) } });
    await project.apply();
    expect(await virsh(lab, 'dumpxml', 'uefi')).toMatch(/machine='pc-q35[\s\S]*type='pflash'/);
    await prints('uefi', 'hostname: efi1');
    expect(await project.plan()).toEqual([]);
    await project.destroy();
  });

  test('an image arrives whole from gz, bz2, xz and zst, and a cut or wrong one leaves no volume', async () => {
    const image = noise(1 << 20);
    const project = newProject(lab.env).write(image, 'image');
    await run('sh', ['-ec', 'for tool in gzip bzip2 xz zstd; do $tool -c image >$tool; done'], {}, project.directory);
    const volume = (source: string, checksum?: string) => ({ kind: 'libvirt.volume', name: source, source, checksum });
    const tools = ['gzip', 'bzip2', 'xz', 'zstd'];
    const good = { store, ...Object.fromEntries(tools.map((tool) => [tool, volume(tool)])) };
    await project.write({ resources: good }).apply();
    for (const tool of tools)
      expect(readFileSync(outside(lab, `/var/lib/libvirt/images/default/${tool}`)).equals(image)).toBe(true);
    const before = await inventory(lab);
    project.write(readFileSync(project.path('xz')).subarray(0, 9999), 'cut');
    for (const bad of [volume('cut'), volume('image', `sha256:${sha256('other')}`)]) {
      const { status } = await project.write({ resources: { ...good, bad } }).run('apply', '--auto-approve');
      expect([status, await inventory(lab)]).toEqual([1, before]);
    }
    await project.destroy();
  });

  test('six machines go onto three hosts, and a host is dropped with its machines in one edit', async () => {
    const hosts = [lab, await startLab('libvirt'), await startLab('libvirt')];
    for (const { stop } of hosts.slice(1)) onTestFinished(stop);
    const declare = (count: number) => ({
      providers: Object.fromEntries(
        hosts.slice(0, count).map(({ env }, at) => [`h${at}`, { driver: 'libvirt', uri: env.LIBVIRT_DEFAULT_URI }]),
      ),
      resources: {
        vm: {
          kind: 'libvirt.domain',
          count: count * 2,
          name: 'vm${{ index }}',
          provider: 'h${{ index / 2 }}',
          running: false,
        },
      },
    });
    const names = () => Promise.all(hosts.map((host) => virshLines(host, 'list', '--all', '--name')));
    const project = newProject().write(declare(3));
    await project.apply();
    expect(await names()).toEqual([
      ['vm0', 'vm1'],
      ['vm2', 'vm3'],
      ['vm4', 'vm5'],
    ]);
    await project.write(declare(2)).apply();
    expect(await names()).toEqual([['vm0', 'vm1'], ['vm2', 'vm3'], []]);
    await project.destroy();
    expect((await names()).flat()).toEqual([]);
  });
});
