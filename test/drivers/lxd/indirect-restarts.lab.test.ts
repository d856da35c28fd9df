import { expect, onTestFinished, test } from 'vitest';
import { lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { describeWithLab } from '../../support/lab.ts';
import { fileLimits, impacts, NOFILE, pids, profile, subnets, web } from './shared-edits.ts';
import { labProject, tappedProject } from './support.ts';

await describeWithLab('lxd', 'indirect restarts on real LXD', (lab) => {
  test("a profile's edit restarts our instances in turn, also after a kill, and nobody else's", async () => {
    const { tap, project } = tappedProject(lab);
    const declare = (limit) =>
      project.write({ resources: { small: profile('small', { config: { [NOFILE]: limit } }), web: web() } });
    await declare(700).apply();
    // A copy inherits the mark.
    await lxc(lab, 'copy', 'web0', 'theirs');
    onTestFinished(() => lxc(lab, 'delete', '--force', 'theirs'));
    await lxc(lab, 'start', 'theirs');

    const denied = await declare(777).run('apply', '--auto-approve', '--deny', 'restart');
    expect(denied.status).toBe(1);
    expect(denied.stderr).toContain('machines that this state does not track: theirs');
    expect(denied.stdout).toMatch(/web\[1\][\s\S]*takes small.config\["limits.kernel.nofile"\] only at a restart/);

    const killed = project.start('apply', '--auto-approve');
    tap.loses = (call) => call.startsWith('PUT /1.0/profiles/small') && killed.child.kill('SIGKILL');
    expect((await killed.finished).status).toBe(null);
    tap.loses = () => false;
    expect([await lxc(lab, 'profile', 'get', 'small', NOFILE), await fileLimits(lab)]).toEqual(['777', ['700', '700']]);

    const events = (await project.apply('--json')).trim().split('\n').map(JSON.parse);
    const turns = events.filter(({ type, address }) => /started|done/.test(type) && address.startsWith('web'));
    expect(turns.map(({ address }) => address)).toEqual(['web[0]', 'web[0]', 'web[1]', 'web[1]']);
    expect(await fileLimits(lab, ['web0', 'web1', 'theirs'])).toEqual(['777', '777', '700']);
    expect(await project.actions()).toEqual([]);
  });

  test("a profile's NIC moves one instance at a time, and a revert leaves those running that it never reached", async () => {
    const project = labProject(lab);
    const dead = { kind: 'lxd.network', name: 'dead', config: { 'ipv4.address': 'none', 'ipv6.address': 'none' } };
    const declare = (network, fields) =>
      project.write({
        resources: { dead, small: profile('small', { devices: { eth0: { type: 'nic', network } } }), web: web(fields) },
      });
    await declare('lxdbr0').apply();
    const [, unreached] = await pids(lab);

    const { status } = await declare('dead', { timeouts: { ready: '1s' } }).run('apply', '--auto-approve');
    expect([status, await subnets(lab)]).toEqual([1, [undefined, '10.77.0']]);

    expect(await impacts(declare('lxdbr0'))).toEqual(['small live', 'web[0] restart', 'web[1] none']);
    await project.apply();
    expect([await subnets(lab), (await pids(lab))[1]]).toEqual([['10.77.0', '10.77.0'], unreached]);
    expect((await query(lab, 'instances/web1')).devices).toEqual({});
    expect(await project.actions()).toEqual([]);
  });
});
