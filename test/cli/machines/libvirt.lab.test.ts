import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { decode } from 'fast-png';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { script } from '../../../fixtures/labs/libvirt/lab.ts';
import { inventory, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { run, start } from '../../../fixtures/process.ts';
import { Project } from '../../../fixtures/project.ts';
import { inTerminal } from '../../../fixtures/terminal.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { overSsh } from '../../toolkit/machine/support.ts';
import { loginTests, powersOf, statusOf } from './logins.ts';

const blank = { kind: 'libvirt.domain', memory: '32MiB', shutdown_timeout: '1s' };

await describeWithLab('libvirt', 'the commands for machines, on real libvirt', (lab) => {
  describe("through a remote host, with an sshd in the lab in place of the guests' own", () => {
    const [GUEST, IMPOSTOR] = [2211, 2212];
    let project: Project;
    const write = (port, more = {}) => {
      const ssh = { host: '127.0.0.1', port, user: 'root', private_key_file: lab.env.LAB_SSH_KEY, ...more };
      const node = { ...blank, count: 2, name: 'node-${{ index }}', ssh, description: '${{ vars.note }}' };
      return project.write({ variables: { note: { type: 'string' } }, resources: { node } });
    };
    beforeAll(async () => {
      project = new Project(overSsh(lab));
      for (const port of [GUEST, IMPOSTOR]) {
        const key = project.path(`host-${port}`);
        await run('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', key]);
        const options = [
          `ListenAddress=127.0.0.1:${port}`,
          `AuthorizedKeysFile=${lab.env.LAB_SSH_KEY}.pub`,
          'StrictModes=no',
        ];
        // The login shell gets a home of its own, so that no profile of this machine runs.
        const more = ['PidFile=none', `SetEnv=HOME=${project.directory}`, 'Subsystem=sftp internal-sftp'];
        await script(
          'exec',
          lab.directory,
          '/usr/sbin/sshd',
          '-f',
          '/dev/null',
          '-h',
          key,
          ...[...options, ...more].map((one) => `-o${one}`),
        );
      }
      await write(GUEST).apply('--var', 'note=needed only to apply');
    });
    afterAll(() => project.destroy().finally(() => project.remove()));
    loginTests(() => project);

    test('ssh-config serves ssh and scp, and both keep to the host key of the first login', async () => {
      await project.ok('exec', 'node-0', '--', 'true');
      writeFileSync(project.path('ssh.conf'), await project.ok('ssh-config'));
      const openSsh = (program, ...args) =>
        start(program, ['-F', 'ssh.conf', '-oBatchMode=yes', ...args], project.env, project.directory).finished;
      expect(await openSsh('scp', 'vmctl.yaml', `node-0:${project.path('copy')}`)).toMatchObject({
        status: 0,
        stderr: '',
      });
      expect(readFileSync(project.path('copy'))).toEqual(readFileSync(project.path('vmctl.yaml')));

      write(IMPOSTOR);
      onTestFinished(() => void write(GUEST));
      expect(await openSsh('ssh', 'node-0', 'true')).toMatchObject({
        status: 255,
        stderr: expect.stringContaining('HAS CHANGED'),
      });
      expect(await project.run('exec', 'node-0', '--', 'true')).toMatchObject({
        status: 255,
        stderr: expect.stringMatching(/node\[0]: the SSH host key .* is not the one at the first login/),
      });

      // A key that became known after the config was printed counts too.
      write(GUEST, { host_key: readFileSync(project.path(`host-${IMPOSTOR}.pub`), 'utf8').trim() });
      expect((await openSsh('ssh', 'node-1', 'true')).stderr).toContain('HAS CHANGED');
    });
  });

  test('what init writes boots a guest, whose boot, console and screen can be seen', async () => {
    const before = await inventory(lab);
    const project = newProject(overSsh(lab));
    project.env = { ...project.env, HOME: project.path('..') };
    await project.ok('init', '--image', await tinyGuest());
    const applied = await project.apply();
    const [machine] = await statusOf(project);
    const named = { address: 'vm', name: 'project', kind: 'libvirt.domain', provider: 'libvirt' };
    expect(machine).toEqual({ ...named, status: 'ready', power: 'running', ips: [expect.any(String)] });
    expect(await virsh(lab, 'domifaddr', 'project')).toContain(`${machine.ips[0]}/24`);
    expect(applied).toContain(`New machines:\n  vm  project  ${machine.ips[0]}`);

    const pools = await virsh(lab, 'pool-list', '--all');
    const following = project.start('logs', '--follow');
    await following.printed(/guest: user-data: .*ssh-ed25519 .*guest: ready/s);
    const session = inTerminal(project, 'console');
    await session.printed(/Ctrl-] to leave/);
    session.type('echo $((6 * 7))\n');
    await Promise.all([session.printed(/\b42\r/), following.printed(/^42$/m)]);
    expect((await inTerminal(project, 'console').ended).stdout).toContain('somebody else is connected to its console');
    session.type('\x1d');
    expect(await session.ended).toMatchObject({ status: 0, restored: true });
    following.child.kill('SIGINT');
    await following.finished;
    expect(await virsh(lab, 'pool-list', '--all')).toBe(pools);

    await project.ok('screenshot', '--out', 'screen.png');
    expect(decode(readFileSync(project.path('screen.png')))).toMatchObject({ width: 720, height: 400 });
    expect((await project.run('screenshot', '--out', 'vmctl.yaml')).stderr).toContain('exists, and is not a PNG');
    expect(await project.run('exec', '--wait', '0', '--', 'true')).toMatchObject({
      status: 255,
      stderr: expect.stringContaining('cannot reach'),
    });

    const watching = inTerminal(project, 'console');
    await watching.printed(/Ctrl-] to leave/);
    await project.ok('stop', 'project');
    expect(await watching.ended).toMatchObject({
      status: 0,
      restored: true,
      stdout: expect.stringContaining('The host closed the console'),
    });
    expect(await project.ok('logs')).toContain('guest: poweroff');
    expect(await statusOf(project)).toMatchObject([{ power: 'stopped', ips: [] }]);
    expect(await project.ok('plan', '--drift', '--strict')).toContain('No drift');
    await project.destroy();
    expect(await project.actions()).toEqual(expect.arrayContaining(['create vm', expect.stringMatching(/^restore /)]));
    await project.ok('trash', 'empty', '--auto-approve');
    expect(await inventory(lab)).toEqual(before);
  });

  test('a wait that times out says why the guest is silent', async () => {
    const project = newProject(overSsh(lab));
    const net = { kind: 'libvirt.network', name: 'quiet', addresses: ['10.78.0.0/24'] };
    const vm = {
      ...blank,
      name: 'silent',
      boot: ['cdrom'],
      interfaces: [{ network: 'quiet' }],
      wait_for: 'ip',
      timeouts: { ready: '1s' },
    };
    const { stderr } = await project.write({ resources: { net, vm } }).run('apply', '--auto-approve');
    expect(stderr).toContain(
      'It is running. It has sent no packet since it was started, so it has never asked for an address. Its console has printed nothing.',
    );
    expect(stderr).toContain('To look further, run "vmctl console vm" or "vmctl screenshot --out screen.png vm".');
    await project.destroy();
  });

  test('power commands leave changes by hand alone, and a machine without a log plans no change', async () => {
    const project = newProject(lab.env);
    const vm = { ...blank, name: 'mine', vcpus: 1, autostart: false };
    await project.write({ resources: { vm } }).apply();
    writeFileSync(project.path('old.xml'), (await virsh(lab, 'dumpxml', 'mine', '--inactive')).replace(/<log .*/g, ''));
    await virsh(lab, 'define', project.path('old.xml'));
    expect(await project.actions()).toEqual([]);
    expect((await project.run('logs')).stderr).toContain('its console is not logged');

    for (const command of ['autostart mine', 'setvcpus mine 2 --maximum --config', 'setvcpus mine 2 --config'])
      await virsh(lab, command);
    const [definition, id] = [await virsh(lab, 'dumpxml', 'mine', '--inactive'), await virsh(lab, 'domid', 'mine')];
    await project.ok('restart', 'vm');
    expect(await virsh(lab, 'domid', 'mine')).not.toBe(id);
    await project.ok('stop', 'vm');
    await project.ok('start', 'vm');
    expect(await virsh(lab, 'dumpxml', 'mine', '--inactive')).toBe(definition);
    expect(await virsh(lab, 'list', '--autostart', '--name')).toBe('mine');
    expect((await project.plan()).flatMap(({ fields }) => fields.map(({ path }) => path))).toEqual([
      'vcpus',
      'autostart',
    ]);

    await project.write({ resources: { vm: { ...vm, force_off: false } } }).apply('--replace', 'vm');
    expect((await project.run('stop', 'vm')).stderr).toContain('did not shut down within 1s');
    expect(await project.run('plan', '--detailed-exitcode')).toMatchObject({ status: 0, stderr: '' });
    await project.destroy();
  });

  test('start restarts a guest that may still obey an interrupted stop', async () => {
    const project = newProject(lab.env);
    await project.write({ resources: { vm: { ...blank, name: 'slow', shutdown_timeout: '3s' } } }).apply();
    const id = await virsh(lab, 'domid', 'slow');
    const stopping = project.start('stop', 'vm', '--verbose');
    await stopping.printed(/shut down/);
    stopping.child.kill('SIGINT');
    await stopping.finished;
    await project.ok('start', 'vm');
    expect(await virsh(lab, 'domid', 'slow')).not.toBe(id);
    expect([await powersOf(project), await project.actions()]).toEqual([{ vm: 'running' }, []]);
    await project.destroy();
  });

  test('a machine whose default log cannot be opened starts without it', async () => {
    const project = newProject(lab.env);
    await script('exec', lab.directory, 'mkdir', '/var/cache/libvirt/qemu/blocked.vmctl-console.log');
    const { status, stderr } = await project
      .write({ resources: { vm: { ...blank, name: 'blocked' } } })
      .run('apply', '--auto-approve');
    expect([status, stderr]).toEqual([0, expect.stringContaining('The console of blocked is no longer logged')]);
    expect([await virsh(lab, 'domstate', 'blocked'), await project.actions()]).toEqual(['running', []]);
    await project.destroy();
  });

  test('status shows each power state, and a silent host as unknown', async () => {
    const project = newProject(lab.env);
    const socket = join(lab.directory, 'silent.sock');
    const uri = (path) => `qemu+unix:///system?socket=${path}`;
    const relay = start('socat', [`UNIX-LISTEN:${socket},fork`, `UNIX-CONNECT:${lab.env.LAB_SOCKET}`]);
    const machine = (name, provider = 'near') => [name, { ...blank, name, provider }];
    const providers = {
      near: { driver: 'libvirt', uri: uri(lab.env.LAB_SOCKET) },
      far: { driver: 'libvirt', uri: uri(socket) },
    };
    const resources = Object.fromEntries([
      machine('gone'),
      machine('paused'),
      machine('saved'),
      machine('distant', 'far'),
    ]);
    await project.write({ providers, resources }).apply();
    for (const command of ['destroy gone', 'undefine gone', 'suspend paused', 'managedsave saved'])
      await virsh(lab, command);
    const others = { gone: 'missing', paused: 'paused', saved: 'saved' };
    expect(await powersOf(project)).toEqual({ ...others, distant: 'running' });

    relay.child.kill();
    await relay.finished;
    const silent = createServer(() => {}).listen(socket);
    onTestFinished(() => void silent.close());
    const { status, stdout, stderr } = await project.run('status', '--timeout', '5s');
    expect([status, stderr]).toEqual([0, expect.stringMatching(/^warning: distant: asking .* timed out after 5s/)]);
    expect(stdout).toMatch(
      /distant +distant +ready +unknown\ngone +gone +ready +missing\npaused +paused +ready +paused\n/,
    );
    await project.ok('start', 'paused', 'saved');
    expect(await virsh(lab, 'list', '--state-running', '--name')).toMatch(/^(?=.*paused)(?=.*saved)/s);
    for (const name of ['paused', 'saved', 'distant']) await virsh(lab, `destroy ${name}; undefine ${name}`);
  });
});
