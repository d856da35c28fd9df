import { readFileSync } from 'node:fs';
import { constants } from 'node:os';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { inside, lxc } from '../../../fixtures/labs/lxd/witness.ts';
import { start } from '../../../fixtures/process.ts';
import { Project } from '../../../fixtures/project.ts';
import { inTerminal } from '../../../fixtures/terminal.ts';
import { box, labProject, pidOf, refusal } from '../../drivers/lxd/support.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { loginTests, powersOf, statusOf } from './logins.ts';

/** Its init prints a line, and one more for each SIGUSR1. It gives a shell on the console, and ends when asked. */
const INIT = `#!/bin/sh
trap 'exit 0' PWR
trap 'echo "poked $((n += 1))" >/dev/console' USR1
printf '\\033[32mbooted\\033[0m\\r\\n' >/dev/console
setsid sh -i </dev/console >/dev/console 2>&1 &
while :; do sleep 1000 & wait $!; done
`;
const quick = { ...box, files: [{ path: '/sbin/init', mode: '0755', content: INIT }] };
const node = { ...quick, count: 2, name: 'node-${{ index }}' };

await describeWithLab('lxd', 'the commands for machines, on real LXD', (lab) => {
  const states = async () => (await lxc(lab, 'list', '-cns', '-fcsv')).split('\n');
  /** The steps of the last run, in their order. */
  const lastSteps = async (project) => {
    const [{ steps }] = JSON.parse(await project.ok('history', '--json', '--limit', '1'));
    return steps.map(({ address, step, event }) => `${address} ${step} ${event}`);
  };

  describe('with two containers', () => {
    let project: Project;
    beforeAll(async () => {
      project = new Project(lab.env);
      project.env = { ...project.env, XDG_CACHE_HOME: project.path('../user-cache') };
      await project.write({ resources: { data: { kind: 'lxd.volume', name: 'data' }, node } }).apply();
    });
    afterAll(() => project.destroy().finally(() => project.remove()));
    loginTests(() => project);

    test('a wrong address lists the near matches, and completion knows the right ones', async () => {
      expect(await refusal(project, 'ssh', 'nod')).toContain('Choose from: node, node[0], node-0, node[1], node-1.');
      expect(await refusal(project, 'logs', 'data')).toContain('data is no machine: its kind is lxd.volume');
      expect(await refusal(project, 'ssh')).toContain('there are 2 machines\n  Choose from: node[0], node[1].');
      expect(await refusal(project, 'stop')).toContain('no machine was named');
      expect(await refusal(project, 'exec', 'node', 'ls')).toContain('exec needs "--" and a command');
      expect(await project.ok('__complete', '--', 'stop', 'node-0', '')).toBe(
        'node\nnode-0\nnode-1\nnode[0]\nnode[1]\n',
      );
      for (const out of ['a.png', 'vmctl.yaml/a.png'])
        expect(await refusal(project, 'screenshot', 'node-0', '--out', out)).toContain('a container has no screen');
      expect(await refusal(project, 'init', '-C', 'new', '--image', 'vmctl.yaml/a')).toContain('is no file, no URL');
    });

    test('logs shows the boot each time, without colours, and follows what comes', async () => {
      await expect.poll(() => project.ok('logs', 'node-1'), { timeout: 60_000 }).toMatch(/^booted$/m);
      const following = project.start('logs', 'node-1', '--follow');
      await following.printed(/^booted$/m);
      await inside(lab, 'node-1', 'kill -USR1 1');
      await following.printed(/poked 1\n/);
      following.child.kill('SIGINT');
      expect((await following.finished).stdout.match(/booted|poked/g)).toEqual(['booted', 'poked']);
    });

    test('logs --follow ends when its reader or its terminal has gone', async () => {
      const [piped, closed] = [
        project.start('logs', 'node-1', '--follow'),
        inTerminal(project, 'logs', 'node-1', '-f'),
      ];
      await Promise.all([piped, closed].map(({ printed }) => printed(/booted/)));
      closed.hangUp();
      expect((await closed.ended).status).toBe(-constants.signals.SIGHUP);
      piped.child.stdout?.destroy();
      await inside(lab, 'node-1', 'kill -USR1 1');
      expect(await piped.finished).toMatchObject({ status: 141, stderr: '' });
    });

    test('logs shows what it has read even if it cannot keep it', async () => {
      await inside(lab, 'node-0', 'echo once >/dev/console');
      const env = { ...project.env, XDG_CACHE_HOME: project.path('vmctl.yaml') };
      const [program, ...args] = [...project.command, 'logs', 'node-0'];
      expect(await start(program, args, env, project.directory).finished).toEqual({
        status: 0,
        stdout: expect.stringContaining('once'),
        stderr: expect.stringContaining('cannot be kept'),
      });
    });

    test('console passes keys until Ctrl-], and can be opened again', async () => {
      for (const factor of [2, 3]) {
        const session = inTerminal(project, 'console', 'node-0');
        await session.printed(/Ctrl-] to leave/);
        // The server drops what is typed while it still attaches.
        const typing = setInterval(() => session.type(`echo $((21 * ${factor}))\n`), 200);
        await session.printed(new RegExp(`\\b${21 * factor}\\r`)).finally(() => clearInterval(typing));
        session.type('\x1d');
        expect(await session.ended).toMatchObject({ status: 0, restored: true });
      }
      expect(await refusal(project, 'console', 'node-0')).toContain('a console needs a terminal');
    });
  });

  test('init, apply and ssh give a shell from an empty folder, and init overwrites nothing', async () => {
    const project = labProject(lab);
    await project.ok('init', '--image', 'busybox');
    const written = readFileSync(project.path('vmctl.yaml'), 'utf8');
    expect(readFileSync(project.path('.vmctl/.gitignore'), 'utf8')).toBe('*\n');
    const applied = await project.apply();
    const [{ name, ips }] = await statusOf(project);
    expect(await lxc(lab, 'list', '-cn4', '-fcsv')).toBe(`${name},${ips[0]} (eth0)`);
    expect(applied).toContain(`New machines:\n  vm  project  ${ips[0]}`);
    expect(await project.ok('exec', '--all', '--', 'echo', 'alone')).toBe('vm | alone\n');
    const session = inTerminal(project, 'ssh');
    session.type('echo "in $(hostname)"\n');
    // On a busy host, LXD 5.0.2 drops what a terminal prints just before its command ends.
    await session.printed(/in project/);
    session.type('exit\n');
    expect(await session.ended).toMatchObject({ status: 0, stdout: expect.stringContaining('in project') });
    expect(await refusal(project, 'init')).toContain('vmctl.yaml exists, and is left as it is');
    expect(readFileSync(project.path('vmctl.yaml'), 'utf8')).toBe(written);

    const second = newProject(lab.env);
    await second.ok('init', '--image', 'rocky');
    expect(readFileSync(second.path('vmctl.yaml'), 'utf8')).toContain(
      'name: project-2\n    image: images:rockylinux/9/cloud',
    );
  });

  test('stop and start follow the dependencies, and restart goes one ready batch at a time', async () => {
    const project = labProject(lab);
    const wait_for = { command: 'echo ready >>/waits' };
    const config = { 'user.db': '${{ between.name }}' };
    const resources = {
      db: { ...quick, name: 'db' },
      between: { kind: 'lxd.profile', name: 'between', depends_on: ['db'] },
      node: { ...node, config, wait_for, lifecycle: { rolling: 1 } },
    };
    await project.write({ resources }).apply();
    const finished = async () =>
      (await lastSteps(project)).filter((line) => /(shut down|start) (started|done)$/.test(line));
    const inTurn = (step, ...addresses) =>
      addresses.flatMap((address) => [`${address} ${step} started`, `${address} ${step} done`]);

    await project.ok('stop', '--all');
    expect(await finished()).toEqual(inTurn('shut down', 'node[0]', 'node[1]', 'db'));
    expect(await states()).toEqual(['db,STOPPED', 'node-0,STOPPED', 'node-1,STOPPED']);
    await project.ok('start', 'node', 'db');
    expect((await finished()).slice(0, 2)).toEqual(inTurn('start', 'db'));
    expect(await inside(lab, 'node-0', 'cat /waits')).toBe('ready\nready');

    const pids = () => Promise.all(['node-0', 'node-1'].map((name) => pidOf(lab, name)));
    const before = await pids();
    await inside(lab, 'node-0', 'rm /waits; mkdir /waits');
    project.write({ resources: { ...resources, node: { ...resources.node, timeouts: { ready: '2s' } } } });
    expect(await refusal(project, 'restart', 'node')).toMatch(
      /node\[0]: restart failed.*It is running\..*vmctl logs 'node\[0]'/s,
    );
    expect((await pids()).map((pid, at) => pid === before[at])).toEqual([false, true]);
    expect(await project.statuses()).toMatchObject({ 'node[0]': 'unready', 'node[1]': 'ready' });

    await inside(lab, 'node-0', 'rmdir /waits');
    await project.write({ resources }).ok('restart', 'node');
    expect(await finished()).toEqual(inTurn('restart', 'node[0]', 'node[1]'));
    expect(await project.actions()).toEqual([]);
  });

  test('a stop lasts through edits, a move and a failed replacement, and start runs no unplanned step', async () => {
    const project = labProject(lab);
    const write = (fields, key = 'box') => project.write({ resources: { [key]: { ...quick, ...fields } } });
    await write({}).apply();
    await lxc(lab, 'config', 'set', 'box', 'user.mine', 'kept');
    await project.ok('stop', 'box');
    expect(await project.run('plan', '--detailed-exitcode')).toMatchObject({
      status: 0,
      stderr: expect.stringContaining('"vmctl stop" keeps box off'),
    });
    expect(await project.ok('plan', '--drift')).toContain('No drift');
    expect(await project.run('exec', '--', 'true')).toMatchObject({
      status: 255,
      stderr: expect.stringContaining('box: it is stopped'),
    });
    expect(await lxc(lab, 'config', 'get', 'box', 'user.mine')).toBe('kept');

    await lxc(lab, 'start', 'box');
    const provision = [{ run: 'echo ran >>/log' }];
    await write({ provision, moved_from: 'box' }, 'moved').apply();
    expect([await powersOf(project), await project.actions()]).toEqual([{ moved: 'stopped' }, []]);

    write({ provision, config: { 'limits.cpu.priority': '99' } }, 'moved');
    await refusal(project, 'apply', '--auto-approve', '--replace', 'moved');
    expect(await states()).toEqual(['']);
    await write({ provision }, 'moved').apply();
    expect(await states()).toEqual(['box,STOPPED']);

    expect((await project.run('start', 'box')).stderr).toContain('moved may have provision steps to run');
    expect(await inside(lab, 'box', 'cat /log 2>/dev/null || true')).toBe('');
    expect(await project.actions()).toEqual(['resume moved']);
    await project.apply();
    expect([await inside(lab, 'box', 'cat /log'), (await project.run('plan')).stderr]).toEqual(['ran', '']);
  });

  test('a killed stop is finished by the next apply or stop, and status works meanwhile', async () => {
    const project = labProject(lab);
    const stubborn = {
      path: '/sbin/init',
      mode: '0755',
      content: INIT.replace("'exit 0'", "'until [ -e /go ]; do sleep .1; done; exit 0'"),
    };
    await project.write({ resources: { box: { ...box, files: [stubborn] } } }).apply();
    const killStop = async () => {
      await inside(lab, 'box', 'rm -f /go');
      const stopping = project.start('stop', 'box', '--verbose');
      await stopping.printed(/shut down/);
      await expect.poll(() => statusOf(project), { timeout: 30_000 }).toMatchObject([{ status: 'pending' }]);
      expect(await refusal(project, 'start', 'box')).toContain('stop box');
      stopping.child.kill('SIGKILL');
      await stopping.finished;
    };
    // The container may end before the command has reported back.
    const letItEnd = () => inside(lab, 'box', 'touch /go').catch(() => {});
    await killStop();
    await letItEnd();
    await project.apply();
    expect([await states(), await project.actions()]).toEqual([['box,STOPPED'], []]);

    await project.ok('start', 'box');
    await killStop();
    await letItEnd();
    await expect.poll(states, { timeout: 30_000 }).toEqual(['box,STOPPED']);
    await project.ok('stop', 'box');
    expect(await project.actions()).toEqual([]);
  });

  test('a missing variable is an error where it would hide an ssh block or the batches', async () => {
    const project = labProject(lab);
    const variables = { n: { type: 'number' }, batch: { type: 'number' } };
    const write = (fields) =>
      project.write({ variables, resources: { node: { ...node, count: '${{ vars.n }}', running: false, ...fields } } });
    await write({}).apply('--var', 'n=2', '--var', 'batch=1');
    await project.ok('stop', 'node');

    write({ ssh: { user: 'me' }, lifecycle: { rolling: '${{ vars.batch }}' } });
    expect(await refusal(project, 'stop', 'node')).toContain('--var n=');
    expect(await refusal(project, 'stop', 'node', '--var', 'n=2')).toContain('--var batch=');
    await project.ok('stop', 'node-0');
    expect((await project.run('exec', 'node-1', '--', 'true')).stderr).toContain('--var n=');
    expect((await project.run('exec', 'node-1', '--var', 'n=1', '--', 'true')).stderr).toContain(
      'the manifest has no node[1], so its ssh is not known',
    );
  });

  test('a stop writes no settings, so a device that was removed by hand stays away', async () => {
    const project = labProject(lab);
    await project.write({ resources: { box: { ...quick, devices: { spare: { type: 'none' } } } } }).apply();
    await lxc(lab, 'config', 'device', 'remove', 'box', 'spare');
    await project.ok('stop', 'box');
    expect(await lastSteps(project)).toEqual(['box shut down started', 'box shut down done']);
    expect([await states(), await lxc(lab, 'config', 'device', 'list', 'box')]).toEqual([['box,STOPPED'], '']);
  });

  test('a stop follows a move of a machine that is gone, and ends with "state rm"', async () => {
    const project = labProject(lab);
    await project.write({ resources: { box } }).apply();
    await lxc(lab, 'stop', '--force', 'box');
    await project.ok('stop', 'box');
    await lxc(lab, 'delete', 'box');
    await project.write({ resources: { moved: { ...box, moved_from: 'box' } } }).apply();
    expect(await states()).toEqual(['box,STOPPED']);
    await project.ok('state', 'rm', 'moved');
    await lxc(lab, 'delete', 'box');
    await project.apply();
    expect(await states()).toEqual(['box,RUNNING']);
  });

  test('an ephemeral container is restarted, but not stopped, and a frozen one is shut down', async () => {
    const project = labProject(lab);
    await project
      .write({ resources: { box: { ...quick, ephemeral: true }, cold: { ...quick, name: 'cold' } } })
      .apply();
    expect(await refusal(project, 'stop', '--all')).toContain(
      'box: it cannot stay stopped: an ephemeral instance is deleted',
    );
    await project.ok('restart', 'box');
    await lxc(lab, 'pause', 'cold');
    expect(await powersOf(project)).toEqual({ box: 'running', cold: 'paused' });
    await project.ok('stop', 'cold');
    await project.ok('restart', '--all');
    expect([await states(), await project.actions()]).toEqual([['box,RUNNING', 'cold,STOPPED'], []]);
  });
});
