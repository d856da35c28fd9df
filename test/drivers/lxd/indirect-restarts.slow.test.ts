import { expect, onTestFinished, test } from 'vitest';
import { lxc } from '../../../fixtures/labs/lxd/witness.ts';
import { describeWithLab } from '../../support/lab.ts';
import { fileLimits, impacts, NOFILE, pids, profile, subnets, web } from './shared-edits.ts';
import { box, labProject } from './support.ts';

const network = (name, third, fields = {}) => ({
  kind: 'lxd.network',
  name,
  config: { 'ipv4.address': `10.${third}.0.1/24`, 'ipv6.address': 'none' },
  ...fields,
});
const onNet = profile('small', { devices: { eth0: { type: 'nic', network: '${{ net }}' } } });

await describeWithLab('lxd', 'more indirect restarts on real LXD', (lab) => {
  test('what an instance or a later profile overrides restarts nothing, and neither does a new NIC', async () => {
    const project = labProject(lab);
    const own = { config: { [NOFILE]: 500 }, devices: { eth0: { type: 'nic', network: 'lxdbr0' } } };
    const instance = (name, profiles, fields) => ({ ...box, name, profiles: ['default', ...profiles], ...fields });
    const declare = (limit, devices) =>
      project.write({
        resources: {
          small: profile('small', { config: { [NOFILE]: limit }, devices }),
          other: profile('other', own),
          own: instance('own', ['small'], own),
          later: instance('later', ['small', 'other']),
          earlier: instance('earlier', ['other', 'small']),
          off: instance('off', ['small'], { running: false }),
        },
      });
    const names = ['own', 'later', 'earlier'];
    await declare(500).apply();
    const before = await pids(lab, names);
    const p2p = { type: 'nic', nictype: 'p2p' };
    expect(await impacts(declare(500, { eth5: p2p }))).toEqual(['small live']);
    expect(await impacts(declare(500, { eth0: p2p }))).toEqual(['earlier restart', 'small live']);
    expect(await impacts(declare(777))).toEqual(['earlier restart', 'small live']);
    await project.apply();
    expect(await fileLimits(lab, names)).toEqual(['500', '500', '777']);
    expect(await pids(lab, ['own', 'later'])).toEqual(before.slice(0, 2));
  });

  test('an imported default profile restarts instances that do not list it, within their own shutdown_timeout', async () => {
    const project = labProject(lab);
    onTestFinished(() => lxc(lab, 'profile', 'unset', 'default', NOFILE));
    const content = "#!/bin/sh\ntrap '' PWR INT\nwhile :; do sleep 1000 & wait $!; done\n";
    const deaf = { ...box, shutdown_timeout: '1s', files: [{ path: '/sbin/init', mode: '0755', content }] };
    await project.write({ resources: { deaf } }).apply();
    for (const limit of ['700', '777']) {
      const base = profile('default', { import: 'default', config: { [NOFILE]: limit } });
      const { stderr } = await project.write({ resources: { deaf, base } }).run('apply', '--auto-approve');
      expect(stderr).toContain('box did not shut down within 1s');
      expect(await fileLimits(lab, ['box'])).toEqual([limit]);
    }
    expect(await project.actions()).toEqual([]);
  });

  test('a roll that stopped at a key is reverted without touching the instance that it never reached', async () => {
    const project = labProject(lab);
    const provision = [{ run: 'true' }];
    const declare = (limit, fields) =>
      project.write({ resources: { small: profile('small', { config: { [NOFILE]: limit } }), web: web(fields) } });
    await declare(700, { provision }).apply();
    const [, unreached] = await pids(lab);
    const failing = { provision: '${{ [{"run": index == 0 ? "false" : "true"}] }}' };
    expect((await declare(777, failing).run('apply', '--auto-approve')).status).toBe(1);
    expect(await fileLimits(lab)).toEqual(['777', '700']);

    expect(await impacts(declare(700, { provision }))).toEqual(['small live', 'web[0] restart']);
    await project.apply();
    expect([await fileLimits(lab), (await pids(lab))[1]]).toEqual([['700', '700'], unreached]);
  });

  test('a network under a profile restarts its instances when it is renumbered or replaced', async () => {
    const project = labProject(lab);
    const declare = (net, fields) => project.write({ resources: { net, small: onNet, web: web(fields) } });
    await declare(network('net0', 41)).apply();

    expect(await impacts(declare(network('net0', 42)))).toEqual(['net live', 'web[0] restart', 'web[1] restart']);
    await project.apply();
    expect(await subnets(lab)).toEqual(['10.42.0', '10.42.0']);

    expect((await project.run('plan', '--replace', 'net')).stderr).toContain('rolling cannot be kept');
    await declare(network('net0', 42), { lifecycle: {} }).apply('--replace', 'net');
    expect(await subnets(lab)).toEqual(['10.42.0', '10.42.0']);

    await declare(network('net1', 43, { lifecycle: { create_before_destroy: true } })).apply();
    expect(await subnets(lab)).toEqual(['10.43.0', '10.43.0']);
    expect(await lxc(lab, 'network', 'list', '-fcsv')).not.toContain('net0');
    expect(await project.actions()).toEqual([]);
  });

  test("writing down a network's chosen subnet restarts nothing", async () => {
    const project = labProject(lab);
    const declare = (config) =>
      project.write({ resources: { net: network('net0', 0, { config }), small: onNet, web: web({ count: 1 }) } });
    await declare({ 'ipv4.address': 'auto', 'ipv6.address': 'none' }).apply();
    const chosen = await lxc(lab, 'network', 'get', 'net0', 'ipv4.address');
    expect(await impacts(declare({ 'ipv4.address': chosen, 'dns.domain': 'test' }))).toEqual(['net live']);
  });
});
