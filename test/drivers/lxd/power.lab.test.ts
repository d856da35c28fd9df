import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { inside, lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { driver } from '../../../src/drivers/lxd/driver.ts';
import { powerOf } from '../../../src/drivers/lxd/kinds/instance/power.ts';
import { routeTo } from '../../../src/drivers/lxd/kinds/instance/read.ts';
import { describeWithLab } from '../../support/lab.ts';
import { box, labProject, pidOf } from './support.ts';

/** A container whose init runs `script` when LXD asks it to shut down. */
function onShutdown(script: string) {
  const content = `#!/bin/sh\ntrap '${script}' PWR\nwhile :; do sleep 1000 & wait $!; done\n`;
  return { ...box, files: [{ path: '/sbin/init', mode: '0755', content }] };
}

const logsShutdown = onShutdown('echo clean >>/mnt/log; exit 0');
const config = { 'limits.kernel.nofile': 777 };

await describeWithLab('lxd', 'power on real LXD', (lab) => {
  const status = () => lxc(lab, 'list', '-cs', '-fcsv');

  test('a frozen container is resumed for a start, left frozen by an edit, and shut down cleanly for a delete', async () => {
    const project = labProject(lab);
    const data = { kind: 'lxd.volume', name: 'data' };
    const devices = { data: { type: 'disk', path: '/mnt', source: '${{ data }}' } };
    const apply = (fields) =>
      project.write({ resources: { data, box: { ...logsShutdown, devices, ...fields } } }).apply();
    const log = () => readFileSync(join(lab.directory, 'lxd/storage-pools/default/custom/default_data/log'), 'utf8');
    await apply({});
    const pid = await pidOf(lab);

    await lxc(lab, 'pause', 'box');
    await apply({});
    expect([await status(), await pidOf(lab)]).toEqual(['RUNNING', pid]);

    await lxc(lab, 'pause', 'box');
    await apply({ running: false, description: 'off' });
    expect([await status(), await pidOf(lab)]).toEqual(['FROZEN', pid]);

    await project.write({ resources: { data } }).apply();
    expect([await status(), log()]).toEqual(['', 'clean\n']);
  });

  test('an ephemeral container survives a restart', async () => {
    const project = labProject(lab);
    await project.write({ resources: { box: { ...logsShutdown, ephemeral: true } } }).apply();
    await project.write({ resources: { box: { ...logsShutdown, ephemeral: true, config } } }).apply();
    expect(await inside(lab, 'box', 'cat /mnt/log /proc/1/limits')).toMatch(/^clean\n[\s\S]*open files +777/);
    expect(await query(lab, 'instances/box')).toMatchObject({ ephemeral: true });
  });

  test('a guest that ignores the request loses its power after shutdown_timeout, for a restart or a stop', async () => {
    const project = labProject(lab);
    const deaf = { ...onShutdown(''), shutdown_timeout: '1s', ephemeral: true };
    const apply = (fields) =>
      project.write({ resources: { box: { ...deaf, ...fields } } }).run('apply', '--auto-approve');
    const forced = {
      status: 0,
      stderr: expect.stringContaining('box did not shut down within 1s, so its power was cut'),
    };
    await apply({});

    expect(await apply({ config })).toMatchObject(forced);
    expect(await inside(lab, 'box', 'cat /proc/1/limits')).toMatch(/open files +777/);
    expect(await query(lab, 'instances/box')).toMatchObject({ ephemeral: true });

    expect(await apply({ config, ephemeral: false, running: false })).toMatchObject(forced);
    expect(await status()).toBe('STOPPED');
  });

  test('an instance that was stopped with its memory is saved', async () => {
    await labProject(lab)
      .write({ resources: { box: { ...box, running: false } } })
      .apply();
    const { signal } = new AbortController();
    const client = await driver.connect({ socket: lab.env.LXD_SOCKET }, signal);
    onTestFinished(() => client.close());
    const power = powerOf({ client, signal }, { route: routeTo('default', 'box'), instance: {} });
    expect(await power.state()).toBe('stopped');

    // A stateful stop needs CRIU or a VM, so the test sets the flag that it leaves in LXD's database.
    await run('lxd', ['sql', 'global', 'UPDATE instances SET stateful = 1'], lab.env);
    expect(await query(lab, 'instances/box')).toMatchObject({ status: 'Stopped', stateful: true });
    expect(await power.state()).toBe('saved');
  });
});
