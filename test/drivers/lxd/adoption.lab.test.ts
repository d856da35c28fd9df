import { readFileSync, statSync } from 'node:fs';
import { expect, test } from 'vitest';
import { inventory, lxc, query } from '../../../fixtures/labs/lxd/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

await describeWithLab('lxd', 'taking over real LXD', (lab) => {
  test('a manifest that is generated from the server imports it all, and changes only the marks', async () => {
    for (const command of [
      'project create team',
      'storage volume create default data',
      'storage volume create default data --project team',
      'profile create small',
      'profile set small limits.memory=1GB',
      'network acl create open',
      'network forward create lxdbr0 192.0.2.5',
      'init busybox box -p default -p small -c limits.memory=64MiB -c limits.cpu=0-1',
      'config device add box data disk pool=default source=data path=/mnt',
      'config set box environment.DB_PASSWORD=zq7 environment.MODE=fast',
      'profile set small cloud-init.user-data=#cloud-config\nhostname:\t${{zq7}}\n',
      'snapshot box clean',
      'profile set small limits.hugepages.2MB=4194304',
      'config device add box root disk pool=default path=/ size=1000000000',
      'init --empty migrated',
      'config device add migrated eth0 nic network=lxdbr0 ipv4.address=10.77.0.9',
      'copy migrated copy',
      'project create shared -c features.storage.volumes=false -c features.profiles=false',
      'init --empty inner --project shared',
      'storage volume create default shared',
      'config device add inner data disk pool=default source=shared path=/mnt --project shared',
    ])
      await lxc(lab, ...command.split(' '));
    await lxc(lab, 'profile', 'create', 'with a space');
    await lxc(lab, 'storage', 'volume', 'create', 'default', 'with a space');
    const [before, box] = [await inventory(lab), await query(lab, 'instances/box')];
    const project = newProject(lab.env);
    const { stderr } = await project.run('import', '--generate', 'lxd');
    expect(stderr).toContain('vmctl.secrets.yaml: box_environment_db_password, small_cloud_init_user_data');
    const [manifest, secrets] = [readFileSync(project.path('vmctl.yaml'), 'utf8'), project.path('vmctl.secrets.yaml')];
    expect([manifest.includes('fast'), (manifest + stderr).includes('zq7')]).toEqual([true, false]);
    expect(statSync(secrets).mode & 0o777).toBe(0o600);
    const values = ['--var-file', secrets];
    const changes = await project.plan(...values);
    expect(changes.map(({ action, fields }) => [action, fields])).toEqual(Array(17).fill(['import', []]));

    await project.apply(...values);
    expect(await project.actions(...values)).toEqual([]);
    expect(await inventory(lab)).toEqual(before);
    const { config, devices } = await query(lab, 'instances/box');
    const marks = Object.entries(config).filter(([key]) => key.startsWith('user.vmctl'));
    expect(marks.map(([, value]) => value)).toEqual(
      [/^vmctl:\S+:box$/, /^vmctl:.* clean$/].map((text) => expect.stringMatching(text)),
    );
    expect([config, devices]).toEqual([{ ...box.config, ...Object.fromEntries(marks) }, box.devices]);
    expect(await project.plan('--drift', '--strict', ...values)).toEqual([]);
  });
});
