import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { debianGuest } from '../../fixtures/guests/debian.ts';
import { tinyGuest } from '../../fixtures/guests/tiny.ts';
import { startLab } from '../../fixtures/labs/labs.ts';
import { script } from '../../fixtures/labs/libvirt/lab.ts';
import { inventory, outside, virsh, virshLines } from '../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../support/lab.ts';
import { overSsh } from '../toolkit/machine/support.ts';

await describeWithLab('libvirt', 'the libvirt examples', (lab) => {
  test('test-farm: two farms apply at once on one pool, a killed job heals, one minion is rebuilt, the image stays', async () => {
    const image = 'default shared.qcow2';
    await virsh(
      lab,
      `pool-define-as default dir --target /var/lib/libvirt/images; pool-start default; vol-create-as ${image} 0`,
    );
    await virsh(lab, `vol-upload shared.qcow2 ${await tinyGuest()} --pool default; pool-refresh default`);
    const before = await inventory(lab);
    const farm = (prefix: string, subnet: string) => {
      const small = { memory: '128MiB', vcpus: 1 };
      const project = newProject({
        ...lab.env,
        VMCTL_VAR_prefix: prefix,
        VMCTL_VAR_subnet: subnet,
        VMCTL_VAR_minions: '1',
      });
      project.env = { ...project.env, VMCTL_VAR_overrides: JSON.stringify({ server: small, minion: small }) };
      return project.copyExample('test-farm');
    };
    const [a, b] = [farm('a', '10.41.0.0/24'), farm('b', '10.42.0.0/24')];
    const cancelled = a.start('apply', '--auto-approve');
    await cancelled.printed(/\.vm: creating/);
    cancelled.child.kill('SIGKILL');
    await cancelled.finished;
    await Promise.all([a.apply(), b.apply()]);
    expect((await virshLines(lab, 'list', '--name')).sort()).toEqual([
      'a-minion-0',
      'a-server',
      'b-minion-0',
      'b-server',
    ]);
    expect(await a.actions()).toEqual([]);

    const uuids = () => Promise.all(['a-server', 'a-minion-0'].map((name) => virsh(lab, 'domuuid', name)));
    const [server, minion] = await uuids();
    await a.apply('--replace', 'host["minion-0"]');
    expect(await uuids()).toEqual([server, expect.not.stringContaining(minion ?? '')]);
    await Promise.all([a.destroy(), b.destroy()]);
    expect(await inventory(lab)).toEqual(before);
    await virsh(lab, 'vol-delete shared.qcow2 default; pool-destroy default; pool-undefine default');
  });

  test('kubernetes-hosts: the middle worker goes alone, and a host goes with its nodes in one edit', async () => {
    const second = await startLab('libvirt');
    onTestFinished(second.stop);
    const project = newProject({ VMCTL_VAR_image: await tinyGuest(), VMCTL_VAR_wait_for: 'ip' }).copyExample(
      'kubernetes-hosts',
    );
    const cluster = parse(readFileSync(project.path('cluster.yaml'), 'utf8'));
    cluster.hosts.one.uri = lab.env.LIBVIRT_DEFAULT_URI;
    cluster.hosts.two.uri = second.env.LIBVIRT_DEFAULT_URI;
    for (const name in cluster.nodes) cluster.nodes[name].memory = '128MiB';
    await project.write(cluster, 'cluster.yaml').apply();
    expect(parse(readFileSync(project.path('nodes.yaml'), 'utf8')).two).toEqual({
      'worker-2': '10.62.0.22',
      'worker-3': '10.62.0.23',
    });
    expect(await virsh(second, 'net-dhcp-leases', 'kubernetes')).toContain('10.62.0.23');

    delete cluster.nodes['worker-2'];
    const touched = await project.write(cluster, 'cluster.yaml').actions();
    expect(touched.filter((action) => !action.startsWith('delete site["two"].node["worker-2"]'))).toEqual([
      'update node_list',
    ]);
    delete cluster.nodes['worker-3'];
    delete cluster.hosts.two;
    await project.write(cluster, 'cluster.yaml').apply();
    expect(await inventory(second)).toEqual([]);
    expect((await virshLines(lab, 'list', '--name')).sort()).toEqual(['control-1', 'worker-1']);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('kubernetes-hosts: apply returns only after cloud-init', async () => {
    const project = newProject({ VMCTL_VAR_image: await debianGuest() }).copyExample('kubernetes-hosts');
    const hosts = { one: { uri: overSsh(lab).LIBVIRT_DEFAULT_URI, subnet: '10.61.0.0/24' } };
    const nodes = { 'control-1': { host: 'one', number: 10, memory: '512MiB' } };
    await project.write({ hosts, nodes }, 'cluster.yaml').apply();

    writeFileSync(project.path('key'), await project.ok('output', 'private_key'), { mode: 0o600 });
    const options = ['-oStrictHostKeyChecking=accept-new', `-oUserKnownHostsFile=${project.path('known')}`];
    const look = 'cat /run/cloud-init/result.json';
    const seen = await script(
      'exec',
      lab.directory,
      'ssh',
      '-i',
      project.path('key'),
      ...options,
      'k8s@10.61.0.10',
      look,
    );
    // cloud-init writes this file last of all.
    expect(JSON.parse(seen).v1).toMatchObject({ datasource: expect.stringContaining('NoCloud'), errors: [] });
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  // The test guest cannot boot under UEFI, which makes it a fair stand-in for a first boot that takes too long.
  test('windows-lab: a slow first boot causes no rebuild, the plan settles, and a memory edit keeps NVRAM and TPM', async () => {
    const project = newProject({ ...lab.env, VMCTL_VAR_image: await tinyGuest() }).copyExample('windows-lab');
    const settings = (memory: string, wait_for: unknown) => {
      project.write({ machines: { dc: { memory, shutdown_timeout: '1s' } }, patience: '2s', wait_for }, 'small.yaml');
      return ['--var-file', 'small.yaml'];
    };
    expect((await project.run('apply', '--auto-approve', ...settings('256MiB', 'ip'))).stderr).toContain(
      'It is unready',
    );
    expect(await project.actions(...settings('256MiB', 'ip'))).toEqual(['resume vm["dc"]']);
    await project.apply(...settings('256MiB', []));
    expect(await project.actions(...settings('256MiB', []))).toEqual([]);

    const xml = await virsh(lab, 'dumpxml', 'dc');
    expect(xml).toMatch(/secure='yes'[\s\S]*<clock offset='localtime'[\s\S]*<tpm /);
    const files = [
      />([^<]+)<\/nvram>/.exec(xml)?.[1] ?? '',
      `/var/lib/libvirt/swtpm/${await virsh(lab, 'domuuid', 'dc')}`,
    ].map((path) => outside(lab, path));
    const births = () => files.map((file) => statSync(file).birthtimeMs);
    const before = births();
    await project.apply(...settings('384MiB', []));
    expect(await virsh(lab, 'dominfo', 'dc')).toMatch(/running[\s\S]*Max memory: +393216 KiB/);
    expect(births()).toEqual(before);
    await project.destroy();
    expect([await inventory(lab), files.filter(existsSync)]).toEqual([[], []]);
  });
});
