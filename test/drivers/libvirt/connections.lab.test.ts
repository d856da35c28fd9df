import { randomBytes } from 'node:crypto';
import { cpSync, existsSync, readFileSync, symlinkSync } from 'node:fs';
import { Duplex } from 'node:stream';
import { expect, onTestFinished, test } from 'vitest';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { inventory, outside } from '../../../fixtures/labs/libvirt/witness.ts';
import { run, start } from '../../../fixtures/process.ts';
import type { Project } from '../../../fixtures/project.ts';
import { Random } from '../../../fixtures/random.ts';
import { startRelay } from '../../../fixtures/relay.ts';
import { LibvirtClient } from '../../../src/drivers/libvirt/api/client.ts';
import { Channel } from '../../../src/drivers/libvirt/api/rpc/channel.ts';
import { connection, networks, type Procedure, pools } from '../../../src/drivers/libvirt/api/rpc/procedures.ts';
import { tcpTransport } from '../../../src/drivers/libvirt/api/transports/network.ts';
import { parseUri } from '../../../src/drivers/libvirt/api/uri.ts';
import { HostError } from '../../../src/util/errors.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

await describeWithLab('libvirt', 'libvirt connections', (lab) => {
  const variable = (name: string) => lab.env[`LAB_${name}`] ?? '';
  const sshHost = () => `root@127.0.0.1:${variable('SSH_PORT')}`;
  const sshUri = (more = '') =>
    `qemu+ssh://${sshHost()}/system?keyfile=${variable('SSH_KEY')}&known_hosts=${variable('KNOWN_HOSTS')}${more}`;
  const hostKey = () => readFileSync(variable('KNOWN_HOSTS'), 'utf8').trim().split(' ').slice(1, 3).join(' ');

  /** The project gets its own home folder, so that the real user's SSH and TLS files are not read. */
  const projectAt = (uri: string, settings = {}) => {
    const project = newProject({ ...lab.env, SSH_AUTH_SOCK: undefined });
    project.env = { ...project.env, HOME: project.directory };
    return project
      .write(`Host *\n  UserKnownHostsFile ${project.path('.ssh/known_hosts')}`, '.ssh/config')
      .write({ providers: { libvirt: { uri, ...settings } } }, 'provider.vmctl.yaml');
  };

  async function uploads(project: Project) {
    const bytes = randomBytes(3 << 20);
    project.write(bytes, 'disk.img').write({
      resources: {
        store: { kind: 'libvirt.pool', name: 'store' },
        disk: { kind: 'libvirt.volume', count: 8, name: 'disk-${{ index }}', pool: 'store', source: 'disk.img' },
      },
    });
    await project.apply();
    expect(readFileSync(outside(lab, '/var/lib/libvirt/images/store/disk-7')).equals(bytes)).toBe(true);
    expect(await project.actions()).toEqual([]);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  }

  test.each([
    ['SSH', () => sshUri()],
    ['TLS', () => variable('TLS_URI')],
  ])('two-networks passes over %s', async (_, uri) => {
    const project = projectAt(uri()).copyExample('two-networks');
    const image = ['--var', `image=${await tinyGuest()}`];
    await project.apply(...image);
    expect(((await project.outputs()).ips as string[][]).flat()).toHaveLength(4);
    expect(await project.actions(...image)).toEqual([]);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('the system ssh carries uploads', () => uploads(projectAt(sshUri(), { ssh: 'system' })));

  test('+tcp carries uploads', async () => {
    const relay = await startRelay({ path: variable('SOCKET') });
    onTestFinished(relay.close);
    await uploads(projectAt(`qemu+tcp://127.0.0.1:${relay.port}/system`));
  });

  test.each(['native', 'netcat'])('proxy=%s reaches the daemon', async (proxy) => {
    expect(await projectAt(sshUri(`&proxy=${proxy}`)).ok('doctor')).toMatch(
      /^libvirt \(qemu\+ssh:[^?]*\): ok\n.*no KVM/,
    );
  });

  test('a config alias, an agent-only key, a jump host and hashed known_hosts work, with or without OpenSSH', async () => {
    const project = projectAt('qemu+ssh://kvm/system');
    const socket = project.path('agent');
    const agent = start('ssh-agent', ['-D', '-a', socket]);
    onTestFinished(() => void agent.child.kill());
    await expect.poll(() => existsSync(socket), { timeout: 30_000 }).toBe(true);
    await run('ssh-add', [variable('SSH_KEY')], { SSH_AUTH_SOCK: socket });
    // The jump host is a second sshd, outside the lab, from where the lab's port can be reached.
    const knownHosts = project.path('.ssh/known_hosts');
    const config = project.path('sshd_config');
    project.write(`${readFileSync(`${lab.directory}/ssh/sshd_config`, 'utf8')}\nPidFile none\n`, 'sshd_config');
    await run('mkdir', ['-p', '/run/sshd']);
    project.write(
      `Host kvm\n  HostName 127.0.0.1\n  Port ${variable('SSH_PORT')}\n  ProxyJump gate\n` +
        `Host gate\n  ProxyCommand /usr/sbin/sshd -i -f ${config}\n` +
        `Host *\n  User root\n  IdentityFile none\n  UserKnownHostsFile ${knownHosts}\n`,
      '.ssh/config',
    );
    project.write(`gate ${hostKey()}\n${readFileSync(variable('KNOWN_HOSTS'))}`, '.ssh/known_hosts');
    await run('ssh-keygen', ['-H', '-f', knownHosts]);
    expect((await project.run('doctor')).stdout).toMatch(/root@gate refused every SSH login[\s\S]*ssh-add/);
    project.env = { ...project.env, SSH_AUTH_SOCK: socket };
    expect(await project.ok('doctor')).toContain(': ok');
    symlinkSync('/bin/sh', project.path('sh'));
    project.env = { ...project.env, PATH: project.directory };
    expect(await project.ok('doctor')).toContain(': ok');
  });

  test('an unknown or changed host key is refused with the remedy', async () => {
    const project = projectAt(`qemu+ssh://${sshHost()}/system?keyfile=${variable('SSH_KEY')}`);
    project.write({ resources: { store: { kind: 'libvirt.pool', name: 'store' } } });
    const unknown = await project.run('apply', '--auto-approve');
    expect(unknown.stderr).toMatch(/host key of \[127.0.0.1\]:\d+ is not known \(SHA256:/);
    expect(unknown.stderr).toContain(hostKey());
    project.write(
      `[127.0.0.1]:${variable('SSH_PORT')} ${readFileSync(`${variable('SSH_KEY')}.pub`)}`,
      '.ssh/known_hosts',
    );
    const changed = await project.run('apply', '--auto-approve');
    expect(changed.stderr).toMatch(/differs from the one at .*known_hosts:1[\s\S]*ssh-keygen -f/);
    expect([unknown.status, changed.status, await inventory(lab)]).toEqual([1, 1, []]);
  });

  test('a TLS server from another authority is refused', async () => {
    const project = projectAt(`qemu+tls://127.0.0.1:${variable('TLS_PORT')}/system?pkipath=~/pki`);
    cpSync(variable('PKI'), project.path('pki'), { recursive: true });
    cpSync(project.path('pki/clientcert.pem'), project.path('pki/cacert.pem'));
    const { status, stdout } = await project.run('doctor');
    expect(status).toBe(1);
    expect(stdout).toMatch(/failed\n {2}error: cannot connect to libvirt .*certificate/);
  });

  test('a host that is down fails only its own resources, and a dropped one is still cleaned up', async () => {
    const project = projectAt(lab.env.LIBVIRT_DEFAULT_URI ?? '');
    const pool = (name: string, provider: string) => ({ kind: 'libvirt.pool', name, provider });
    const far = { driver: 'libvirt', uri: sshUri() };
    const dead = { driver: 'libvirt', uri: `qemu+unix:///system?socket=${project.path('none')}` };
    project.write({ providers: { far, dead }, resources: { a: pool('a', 'far'), b: pool('b', 'dead') } });
    expect((await project.run('apply', '--auto-approve')).status).toBe(1);
    expect(await inventory(lab)).toEqual(['folder a', 'pool a']);
    await project.write({ resources: {} }).apply();
    expect(await inventory(lab)).toEqual([]);
  });

  async function recordingClient() {
    const relay = await startRelay({ path: variable('SOCKET') }, { record: true });
    const { signal } = new AbortController();
    const client = await LibvirtClient.connect(
      tcpTransport(parseUri(`qemu+tcp://127.0.0.1:${relay.port}/system`), signal),
      'qemu:///system',
      signal,
    );
    onTestFinished(() => client.close().then(relay.close));
    return { client, relay };
  }

  test('a lost connection is opened again', async () => {
    const { client, relay } = await recordingClient();
    relay.cut();
    await expect.poll(() => client.call(pools.list, { wanted: 1, flags: 0 }), { timeout: 30_000 }).toEqual([]);
    expect(relay.replies).toHaveLength(2);
  });

  test('the decoder survives seeded mutation of real replies with a clean error', async () => {
    const { client, relay } = await recordingClient();
    const samples: [Procedure<never, unknown>, unknown, Buffer][] = [];
    const record = async <Args, Result>(procedure: Procedure<Args, Result>, args: Args) => {
      const heard = relay.replies[0] ?? [];
      heard.length = 0;
      const result = await client.call(procedure, args).catch(() => undefined);
      samples.push([procedure as unknown as Procedure<never, unknown>, args, Buffer.concat(heard)]);
      return result as Result;
    };
    const network = await record(networks.define, '<network><name>sample</name></network>');
    await record(networks.list, { wanted: 1, flags: 0 });
    await record(networks.xml, { network, flags: 0 });
    await record(networks.byName, 'missing');
    await record(connection.authList, undefined);
    await client.call(networks.undefine, network);

    const random = new Random(6);
    const outcomes = new Set<string>();
    for (let round = 0; round < 3000; round++) {
      const [procedure, args, original] = random.pick(samples) ?? [];
      if (!procedure || !original) throw new Error('no sample');
      const bytes = Buffer.from(original.subarray(0, random.chance(0.2) ? random.below(original.length) : undefined));
      for (let flips = random.below(4); flips > 0; flips--)
        bytes[random.below(Math.min(bytes.length, 80))] = random.below(256);
      const socket = new Duplex({ read() {}, write: (_, __, done) => done() });
      const call = new Channel(socket).call(procedure, args as never, original.readUInt32BE(20));
      const split = random.below(bytes.length);
      for (const piece of [bytes.subarray(0, split), bytes.subarray(split)]) socket.emit('data', piece);
      socket.destroy();
      const outcome = await call.then(
        () => 'decoded',
        (error) => error,
      );
      if (outcome !== 'decoded') expect(outcome).toBeInstanceOf(HostError);
      if (outcome !== 'decoded') expect(outcome.message).not.toMatch(/out of range|outside buffer|undefined/);
      outcomes.add(outcome === 'decoded' ? outcome : outcome.outcome);
    }
    expect([...outcomes]).toEqual(expect.arrayContaining(['decoded', 'refused', 'unknown']));
  });
});
