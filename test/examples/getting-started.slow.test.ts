import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { tinyGuest } from '../../fixtures/guests/tiny.ts';
import { ImageServer } from '../../fixtures/image-server.ts';
import { inventory, virsh, virshLines } from '../../fixtures/labs/libvirt/witness.ts';
import { REPOSITORY } from '../../fixtures/project.ts';
import { describeWithLab, newProject } from '../support/lab.ts';

const page = readFileSync(join(REPOSITORY, 'docs', 'getting-started.md'), 'utf8');

await describeWithLab('libvirt', 'docs/getting-started.md', (lab) => {
  test("works on a libvirt that has nothing yet, with the test guest in place of Debian's", async () => {
    const server = await ImageServer.start();
    onTestFinished(() => server.stop());
    const [name, image] = ['debian-12-generic-amd64.qcow2', readFileSync(await tinyGuest())];
    server.publish(name, image);
    server.publish('SHA512SUMS', `${createHash('sha512').update(image).digest('hex')}  ${name}\n`);
    const manifest = /```yaml\n(.*?)```/s.exec(page)?.[1].replace(/https:\S+(?=\/)/g, server.origin);
    const key = readFileSync(`${lab.env.LAB_SSH_KEY}.pub`, 'utf8').trim();
    const project = newProject({ ...lab.env, VMCTL_VAR_ssh_key: key }).write(manifest);

    await project.ok('doctor');
    await project.apply();
    const address = (await project.ok('output', 'addresses')).slice(2).trim();
    expect(await virsh(lab, 'domifaddr', 'web-0')).toContain(` ${address}/24`);
    const first = await virsh(lab, 'domid', 'web-0');
    await project.apply('--var', 'nodes=3');
    expect((await virshLines(lab, 'list', '--name')).sort()).toEqual(['web-0', 'web-1', 'web-2']);
    expect(await virsh(lab, 'domid', 'web-0')).toBe(first);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });
});
