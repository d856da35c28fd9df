import { readFileSync, statSync } from 'node:fs';
import { setTimeout as pause } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { FAULTS, sha256, sound } from '../../../fixtures/image-server.ts';
import { inventory, outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { newServer, noise, scratch } from './support.ts';

const DISK = noise(2 ** 20);
const VOLUME = '/var/lib/libvirt/images/broken-download/base.qcow2';

await describeWithLab('libvirt', 'images on real libvirt', (lab) => {
  async function setUp(content: Buffer = DISK) {
    const server = await newServer();
    const project = newProject({ ...lab.env, VMCTL_DOWNLOAD_STALL: '2s' }).copyExample('broken-download');
    const url = ['--var', `url=${server.publish('base.img', content)}`];
    const expectVolume = async (expected: Buffer) => {
      await virsh(lab, 'vol-download', VOLUME, project.path('copy'));
      expect(sha256(readFileSync(project.path('copy')))).toBe(sha256(expected));
    };
    return { server, project, url, expectVolume };
  }

  test('a server that resets, truncates, stalls and changes the file still yields a whole volume', async () => {
    const { server, project, url, expectVolume } = await setUp();
    const newer = noise(DISK.length, 2);
    server.next = [
      ...[FAULTS.resets, FAULTS.truncates, FAULTS.stalls],
      (reply, response) => {
        server.publish('base.img', newer);
        FAULTS.resets(reply, response);
      },
    ];
    await project.apply(...url);
    await expectVolume(newer);
    const requests = server.requests.length;
    expect(await project.actions(...url)).toEqual([]);
    expect(server.requests).toHaveLength(requests);
    await project.destroy(...url);
  });

  test.each(['resets', 'truncates', 'stalls', 'corrupts'] as const)(
    'while a server always %s nothing is made, and one apply fixes it afterwards',
    async (fault) => {
      const { server, project, url, expectVolume } = await setUp();
      const args = [...url, '--var', `checksum=${server.publish('SHA256SUMS', `${sha256(DISK)}  base.img\n`)}`];
      Object.assign(server, { ranges: false, next: [sound], always: FAULTS[fault] });
      const { status, stderr } = await project.run('apply', '--auto-approve', ...args);
      expect([status, stderr]).toEqual([1, expect.stringMatching(/cannot download|base.img has sha256:\w+, not/)]);
      expect(await project.statuses()).toEqual({ images: 'ready' });
      expect(await inventory(lab)).toEqual(['folder broken-download', 'pool broken-download']);

      server.always = sound;
      await project.apply(...args);
      await expectVolume(DISK);
      await project.destroy(...args);
    },
  );

  test('without a checksum, a qcow2 that is published cut short is still refused', async () => {
    const whole = readFileSync(await tinyGuest());
    const { server, project, url, expectVolume } = await setUp(whole.subarray(0, 6 << 20));
    expect((await project.run('apply', '--auto-approve', ...url)).stderr).toContain('is an incomplete qcow2');
    expect(await project.statuses()).toEqual({ images: 'ready' });
    server.publish('base.img', gzipSync(whole, { level: 1 }));
    await project.apply(...url);
    await expectVolume(whole);
    await project.destroy(...url);
  });

  test('after SIGKILL mid-upload the volume is not trusted, and one apply mends it from the cache', async () => {
    const large = noise(128 << 20);
    const { server, project, url, expectVolume } = await setUp(large);
    const args = [...url, '--var', `checksum=sha256:${sha256(large)}`];
    const stored = () => statSync(outside(lab, VOLUME), { throwIfNoEntry: false })?.size ?? 0;
    const { child, finished } = project.start('apply', '--auto-approve', ...args);
    while (stored() === 0 && child.exitCode === null) await pause(1);
    child.kill('SIGKILL');
    await finished;
    expect(stored()).toBeLessThan(large.length);
    expect(await project.statuses()).toEqual({ images: 'ready', base: 'pending' });

    const requests = server.requests.length;
    await project.apply(...args);
    await expectVolume(large);
    expect(server.requests).toHaveLength(requests);
    await project.destroy(...args);
  });

  test('a base whose new URL answers 404, or is too large, stays, with its overlays and their running machines', async () => {
    const server = await newServer();
    const manifest = (source: string, size?: string) => ({
      resources: {
        store: { kind: 'libvirt.pool', name: 'default' },
        base: { kind: 'libvirt.volume', name: 'base', source, size },
        vm: { kind: 'libvirt.domain', count: 2, name: 'vm-${{ index }}', memory: '64MiB', disks: [{ base: 'base' }] },
      },
    });
    const project = newProject(lab.env).write(manifest(server.publish('base.img', DISK)));
    await project.apply();
    const witness = () => Promise.all([inventory(lab), project.list(), virsh(lab, 'list', '--state-running')]);
    const before = await witness();
    expect(before[2]).toMatch(/vm-\d +running.*vm-\d +running/s);

    project.write(manifest(`${server.origin}/gone.img`));
    expect(await project.actions()).toEqual(expect.arrayContaining(['replace base', 'replace vm[0]']));
    const { status, stderr } = await project.run('apply', '--auto-approve');
    expect([status, stderr]).toEqual([1, expect.stringContaining('gone.img answered 404 Not Found')]);
    project.write(manifest(server.publish('large.img', noise(3 << 20)), '2MiB'));
    expect((await project.run('apply', '--auto-approve')).stderr).toContain('size is less than the 3MiB of its image');
    expect(await witness()).toEqual(before);
    await project.destroy();
  });

  test('ten volumes in two runs at once download one URL once, and the cache can be listed and pruned', async () => {
    const server = await newServer();
    const source = server.publish('base.img', DISK);
    const VMCTL_CACHE_DIR = scratch().path('shared');
    const projects = ['a', 'b'].map((name) => {
      const checksum = `sha256:${sha256(DISK)}`;
      const base = { kind: 'libvirt.volume', count: 5, name: 'base-${{ index }}', pool: name, source, checksum };
      return newProject({ ...lab.env, VMCTL_CACHE_DIR }).write({
        resources: { store: { kind: 'libvirt.pool', name }, base },
      });
    });
    server.next = [(reply, response) => setTimeout(() => sound(reply, response), 1000)];
    await Promise.all(projects.map((project) => project.apply()));
    expect(server.requests).toHaveLength(1);
    await Promise.all(projects.map((project) => project.destroy()));

    const cache = async (...args: string[]) => JSON.parse((await projects[0]?.ok('cache', ...args, '--json')) ?? '');
    expect((await cache('prune')).removed).toEqual([]);
    expect(await cache('list')).toMatchObject([{ source, sha256: sha256(DISK), format: 'raw', bytes: DISK.length }]);
    expect((await cache('prune', '--all')).freed_bytes).toBeGreaterThanOrEqual(DISK.length);
    expect(await cache('list')).toEqual([]);
  });
});
