import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { inventory, lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { describeWithLab } from '../../support/lab.ts';
import { box, labProject } from './support.ts';

const small = { kind: 'lxd.profile', name: 'small' };

await describeWithLab('lxd', 'connecting to real LXD', (lab) => {
  async function stranger() {
    const project = labProject(lab);
    const pair = ['-keyout', project.path('me.key'), '-out', project.path('me.crt')];
    await run('openssl', [
      'req',
      '-x509',
      '-newkey',
      'ec',
      '-pkeyopt',
      'ec_paramgen_curve:P-384',
      '-nodes',
      '-subj',
      '/CN=me',
      ...pair,
    ]);
    const declare = (settings) =>
      project.write({
        providers: { lxd: { url: lab.env.LAB_LXD_URL, client_certificate: 'me.crt', ...settings } },
        resources: { small },
      });
    return { project, declare };
  }

  test('a server that is not pinned, or not the pinned one, is refused, and so is an unknown client', async () => {
    const { declare } = await stranger();
    const error = async (settings) => (await declare(settings).run('apply', '--auto-approve')).stderr;
    expect(await error({})).toMatch(/self-signed certificate[\s\S]*Pin the server/);
    expect(await error({ server_certificate: 'me.crt' })).toMatch(/shows the certificate [\s\S]*was renewed/);
    expect(await error({ server_fingerprint: 'ab'.repeat(32) })).toMatch(/shows the certificate [\da-f]{64}, not abab/);
    expect(await error({ server_certificate: join(lab.directory, 'lxd', 'server.crt') })).toMatch(
      /does not trust this client/,
    );
    expect(await error({ token: 'nonsense' })).toMatch(/not a trust token/);
    expect(await inventory(lab)).not.toContain('default: profile small');
  });

  test('a trust token pins the server, enrols the client once, and stays out of the state', async () => {
    const { project, declare } = await stranger();
    const token = await lxc(lab, 'config', 'trust', 'add', '--name', 'me', '--quiet');
    await declare({ token }).apply();
    expect(await project.actions()).toEqual([]);
    expect(await inventory(lab)).toContain('default: profile small');
    expect(readFileSync(project.path('.vmctl', 'default.db'), 'latin1')).not.toContain(token);
    expect((await (await stranger()).declare({ token }).run('plan')).stderr).toContain('refused the token');

    await project.write({ resources: {} }).apply();
    expect(await inventory(lab)).not.toContain('default: profile small');
  });

  test("the client's default remote and its project are used, and a container runs over HTTPS", async () => {
    await lxc(lab, 'project', 'create', 'home', '-c', 'features.images=false', '-c', 'features.profiles=false');
    const project = labProject(lab);
    const remotes = { far: { addr: lab.env.LAB_LXD_URL, project: 'home' } };
    project.write({ 'default-remote': 'far', remotes }, 'conf/config.yml');
    for (const name of ['client.crt', 'client.key'])
      project.write(readFileSync(join(lab.directory, 'client', name)), `conf/${name}`);
    project.write(readFileSync(join(lab.directory, 'lxd', 'server.crt')), 'conf/servercerts/far.crt');
    project.env = { ...project.env, LXD_CONF: project.path('conf'), LXD_SOCKET: project.path('none') };
    await project
      .write({
        resources: { box: { ...box, provision: [{ content: 'hi', to: '/hi' }, { run: 'cat /hi /hi >/twice' }] } },
      })
      .apply();
    expect(await lxc(lab, 'file', 'pull', '--project', 'home', 'box/twice', '-')).toBe('hihi');
  });

  test('LXC_REMOTE leads where it leads lxc, to a system-wide remote too, and a dead address is passed over', async () => {
    await lxc(lab, 'project', 'create', 'away');
    const project = labProject(lab).write({ resources: { small } });
    const declare = (addr) => project.write({ remotes: { far: { addr, project: 'away' } } }, 'etc/config.yml');
    project.write({ 'default-remote': 'local', remotes: { local: { addr: 'unix://' } } }, 'conf/config.yml');
    for (const name of ['client.crt', 'client.key'])
      project.write(readFileSync(join(lab.directory, 'client', name)), `conf/${name}`);
    project.write(readFileSync(join(lab.directory, 'lxd', 'server.crt')), 'etc/servercerts/far.crt');
    const chosen = { LXD_CONF: project.path('conf'), LXD_GLOBAL_CONF: project.path('etc'), LXC_REMOTE: 'far' };
    project.env = { ...project.env, ...chosen };
    await declare(lab.env.LAB_LXD_URL).apply();
    expect(await run('lxc', ['profile', 'list', '--format', 'csv'], project.env)).toContain('small');
    expect(await inventory(lab)).toContain('away: profile small');
    expect(await declare(`https://127.0.0.1:1,${lab.env.LAB_LXD_URL}`).actions()).toEqual([]);
  });

  // Last, since the lab stays a cluster.
  test('in a cluster, pools and bridges are defined on each member first, and target places things', async () => {
    await lxc(lab, 'cluster', 'enable', 'node1');
    const before = await inventory(lab);
    const resources = {
      store: { kind: 'lxd.pool', name: 'store', members: { node1: { source: join(lab.directory, 'store') } } },
      net: { kind: 'lxd.network', name: 'net', config: { 'ipv4.address': '10.9.0.1/24', 'ipv6.address': 'none' } },
      data: { kind: 'lxd.volume', name: 'data', pool: 'store', target: 'node1' },
      box: { ...box, target: 'node1', devices: { eth0: { type: 'nic', network: 'net' } }, wait_for: 'ip' },
    };
    const project = labProject(lab).write({ resources, outputs: { at: '${{ box.location }}' } });
    await run('mkdir', [join(lab.directory, 'store')]);
    await project.apply();
    expect(await project.outputs()).toEqual({ at: 'node1' });
    expect(await query(lab, 'storage-pools/store?target=node1')).toMatchObject({
      status: 'Created',
      config: { source: join(lab.directory, 'store') },
    });
    for (const name of ['store', 'net', 'data']) resources[name].description = 'changed';
    await project.write({ resources }).apply();
    expect(await project.actions()).toEqual([]);
    project.write({ resources: { ...resources, box: { ...resources.box, target: 'node2' } } });
    expect((await project.run('plan')).stderr).toContain('the cluster has no member "node2"');
    await project.destroy();
    expect(await inventory(lab)).toEqual(before);
  });
});
