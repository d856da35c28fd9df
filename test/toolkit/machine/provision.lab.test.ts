/** A real sshd inside the lab's network stands in for the guest's own, which takes minutes to boot. */
import { chmodSync, existsSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import { beforeAll, expect, test } from 'vitest';
import { sha256 } from '../../../fixtures/image-server.ts';
import { script } from '../../../fixtures/labs/libvirt/lab.ts';
import { virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { noise } from '../images/support.ts';
import { overSsh } from './support.ts';

await describeWithLab('libvirt', 'provisioning over real SSH', (lab) => {
  const hostKey = (port: number) => join(lab.directory, 'ssh', `guest-${port}`);
  const [GUEST, IMPOSTOR] = [2201, 2202];
  beforeAll(async () => {
    for (const port of [GUEST, IMPOSTOR]) {
      await run('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', hostKey(port)]);
      const options = [`ListenAddress=127.0.0.1:${port}`, `AuthorizedKeysFile=${lab.env.LAB_SSH_KEY}.pub`];
      const flags = [...options, 'StrictModes=no', 'PidFile=none'].map((option) => `-o${option}`);
      await script('exec', lab.directory, '/usr/sbin/sshd', '-f', '/dev/null', '-h', hostKey(port), ...flags);
    }
  });

  function manifest(name: string, provision: object[], ssh = {}, more = {}) {
    const login = { host: '127.0.0.1', port: GUEST, user: 'root', private_key_file: lab.env.LAB_SSH_KEY, ...ssh };
    return { resources: { vm: { kind: 'libvirt.domain', name, memory: '64MiB', ssh: login, provision, ...more } } };
  }

  test('through the hypervisor: files and commands land once, and again only when they change', async () => {
    const project = newProject(overSsh(lab));
    const guest = (name: string) => project.path(`it's a $guest`, name);
    const large = noise(3 << 20);
    project.write(large, 'app/deep/data').write('#!/bin/sh\n', 'app/start');
    chmodSync(project.path('app/start'), 0o755);
    const word = `a'b"c $(d) \`e\` größe`;
    const env = { LOG: guest('log'), WORD: word };
    const steps = (last: string) => [
      { upload: 'app', to: guest('app') },
      { content: 'id=${{ self.id }}', to: guest('id'), mode: '0600' },
      { run: 'echo "$WORD" >>"$LOG"', env },
      { run: `echo ${last} >>"$LOG"`, env },
    ];
    await project.write(manifest('files', steps('one'), {}, { wait_for: { ssh: true, port: GUEST } })).apply();
    const uuid = await virsh(lab, 'domuuid', 'files');
    expect(sha256(readFileSync(guest('app/deep/data')))).toBe(sha256(large));
    expect(readFileSync(guest('id'), 'utf8')).toBe(`id=${uuid}`);
    const modes = ['app/start', 'app/deep/data', 'id'].map((name) => statSync(guest(name)).mode & 0o777);
    expect(modes).toEqual([0o755, 0o644, 0o600]);
    expect(await project.actions()).toEqual([]);
    const state = readFileSync(project.path('.vmctl/default.db'), 'latin1');
    expect(state.match(/project\/app|private_key_file/)?.[0]).toBeUndefined();

    project.write('edited', 'app/start');
    expect(await project.actions()).toEqual(['update vm']);
    await project.write(manifest('files', steps('two'))).apply();
    expect(readFileSync(guest('app/start'), 'utf8')).toBe('edited');
    expect(readFileSync(guest('log'), 'utf8')).toBe(`${word}\none\ntwo\n`);
    expect(await virsh(lab, 'domuuid', 'files')).toBe(uuid);

    project.write(manifest('files', steps('three'), { port: IMPOSTOR }));
    expect((await project.run('apply', '--auto-approve')).stderr).toContain('is not the one at the first login');
    expect(readFileSync(guest('log'), 'utf8')).not.toContain('three');
    const host_key = readFileSync(`${hostKey(IMPOSTOR)}.pub`, 'utf8');
    await project.write(manifest('files', steps('three'), { port: IMPOSTOR, host_key })).apply();
    expect(readFileSync(guest('log'), 'utf8')).toContain('three');
    await project.destroy();
  });

  test('through a bastion: a step that fails or is killed leaves it unready, and the next apply carries on', async () => {
    const project = newProject(lab.env);
    project.env = { ...project.env, HOME: project.path('home') };
    project.write(`UserKnownHostsFile ${project.path('known_hosts')}\n`, 'home/.ssh/config');
    const mark = (word: string) => `echo ${word} >>${project.path('log')}`;
    const steps = [
      { run: mark('first') },
      { name: 'check', run: `cat ${project.path('needed')}` },
      {
        run: `${mark('slow')}; touch ${project.path('began')}; until [ -e ${project.path('go')} ]; do sleep 0.1; done`,
      },
    ];
    project.write(manifest('bastion', steps, { bastion: `root@127.0.0.1:${lab.env.LAB_SSH_PORT}` }));
    expect((await project.run('apply', '--auto-approve')).stderr).toMatch(/SSH host key of .* is not known/);

    project.write(readFileSync(lab.env.LAB_KNOWN_HOSTS ?? ''), 'known_hosts');
    const { status, stderr } = await project.run('apply', '--auto-approve');
    expect([status, stderr]).toEqual([1, expect.stringMatching(/step "check" failed.*status 1.*No such file/s)]);
    expect(await project.statuses()).toEqual({ vm: 'unready' });

    const { child, finished } = project.write('', 'needed').start('apply', '--auto-approve');
    while (!existsSync(project.path('began')) && child.exitCode === null) await pause(20);
    child.kill('SIGKILL');
    await finished;
    await project.write('', 'go').apply();
    expect(readFileSync(project.path('log'), 'utf8')).toBe('first\nslow\nslow\n');
    expect(await project.statuses()).toEqual({ vm: 'ready' });
    await project.destroy();
  });
});
