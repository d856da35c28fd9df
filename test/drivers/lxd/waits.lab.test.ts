import { join } from 'node:path';
import { expect, test } from 'vitest';
import { inside } from '../../../fixtures/labs/lxd/witness.ts';
import { REPOSITORY } from '../../../fixtures/project.ts';
import { besideStranger, describeWithLab } from '../../support/lab.ts';
import { box, labProject, pidOf } from './support.ts';

const HEALTHY = 'http://${{ self.ip }}:8080/healthy';

await describeWithLab('lxd', 'waiting for containers', (lab) => {
  test('http and command see the guest, restart nothing, and reach a managed bridge only from its own network', async () => {
    const project = labProject(lab);
    const outside = project.command;
    project.command = ['bash', join(REPOSITORY, 'fixtures/labs/lxd/lab.sh'), 'exec', lab.directory, ...outside];
    project.env = { ...project.env, http_proxy: 'http://127.0.0.1:9' };
    const declare = (wait_for: unknown, ready = '1m') =>
      project.write({ resources: { box: { ...box, wait_for, timeouts: { ready } } } });
    const failure = async () => (await project.run('apply', '--auto-approve')).stderr;

    await declare({ command: { run: 'ip address | grep -F "$IP/"', env: { IP: '${{ self.ip }}' } } }).apply();
    const pid = await pidOf(lab);
    await inside(lab, 'box', 'mkdir /www; httpd -p 8080 -h /www');
    declare({ http: HEALTHY }, '2s');
    expect(await project.plan()).toMatchObject([{ action: 'update', impact: 'none' }]);
    expect(await failure()).toMatch(/waiting for the URL: http:..10\.77\.0\.\d+:8080 answered with status 404/);
    await inside(lab, 'box', 'echo fine >/www/healthy');
    declare({ http: { url: HEALTHY, contains: 'fine' }, command: 'cat /www/other' }, '2s');
    expect(await failure()).toMatch(/waiting for the command: it exited with status 1.*No such file/s);
    await declare({ port: 8080, http: { url: HEALTHY, contains: 'fine' }, command: 'cat /www/healthy' }).apply();
    expect([await project.actions(), await pidOf(lab)]).toEqual([[], pid]);

    project.command = outside;
    const stranger = await besideStranger(project);
    for (const wait_for of [{ port: 8080 }, { http: HEALTHY }, 'ssh']) {
      declare(wait_for);
      expect(await failure()).toMatch(/exists only on the managed network "lxdbr0".*nothing was sent.*ssh\.bastion/s);
    }
    await declare({ ip: true, command: 'cat /www/healthy' }).apply();
    expect(stranger.packets()).toBe(0);
    expect(await stranger.shell('busybox wget -Y off -qO- http://10.77.0.9:8080/')).toBe('ok');
  });

  test("cloud-init's result of an earlier boot does not count where /run is on disk", async () => {
    // The test image has no cloud-init, so a script gives its answer.
    const files = [{ path: '/bin/cloud-init', mode: '0755', content: '#!/bin/sh\necho status: done\n' }];
    const project = labProject(lab);
    const declare = (more: object) => project.write({ resources: { box: { ...box, files, ...more } } });
    await declare({}).apply();
    await inside(lab, 'box', 'mkdir /run/cloud-init; touch -t 202001010000 /run/cloud-init/result.json');
    declare({ wait_for: 'cloud_init', timeouts: { ready: '2s' } });
    expect((await project.run('apply', '--auto-approve')).stderr).toContain('its status is "not run in this boot"');
    await inside(lab, 'box', 'touch /run/cloud-init/result.json');
    await declare({ wait_for: 'cloud_init' }).apply();
  });
});
