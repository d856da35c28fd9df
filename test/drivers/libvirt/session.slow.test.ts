import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { inLab, installKernel, runInLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory, outside } from '../../../fixtures/labs/libvirt/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { REPOSITORY } from '../../../fixtures/project.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

const LAB = join(REPOSITORY, 'fixtures', 'labs', 'libvirt');
const HOME = '/var/lib/libvirt/home';
const AS_USER = ['setpriv', '--reuid=lab', '--regid=lab', '--clear-groups', '--reset-env'];

await describeWithLab('libvirt', 'an ordinary user', (lab) => {
  beforeAll(() => runInLab(lab, 'user.sh', REPOSITORY, process.execPath));
  const asUser = (...command: string[]) => inLab(lab, ...AS_USER, ...command);
  const sessionVirsh = (line: string) => asUser('virsh', '-q', '-c', 'qemu:///session', line);

  async function projectOfUser(manifest: object) {
    const project = newProject().write(manifest);
    project.command = [
      'bash',
      join(LAB, 'lab.sh'),
      'exec',
      lab.directory,
      ...AS_USER,
      '/run/node',
      '/run/vmctl/bin/vmctl.js',
    ];
    await run('chown', ['-R', '61234', dirname(project.directory)]);
    return project;
  }

  test('qemu:///session starts its daemon, keeps its pool in the home folder, and boots a guest', async () => {
    const guest = { ...(await installKernel(lab)), serial_log: `${HOME}/vm.log`, cloud_init: { hostname: 'mine' } };
    const project = await projectOfUser({
      providers: { libvirt: { uri: 'qemu:///session' } },
      resources: {
        store: { kind: 'libvirt.pool', name: 'default' },
        vm: { kind: 'libvirt.domain', name: 'vm', disks: [{ size: '8MiB' }], interfaces: [{ user: true }], ...guest },
      },
    });
    expect(existsSync(outside(lab, `${HOME}/.cache/libvirt`))).toBe(false);
    await project.apply();
    expect(await sessionVirsh('domblklist vm')).toContain(`${HOME}/.local/share/libvirt/images/default/vm-root-`);
    await expect
      .poll(() => asUser('cat', `${HOME}/vm.log`), { timeout: 180_000, interval: 500 })
      .toMatch(/hostname: mine[\s\S]*guest: lease eth0 10.0.2.15/);
    expect([await project.plan(), await inventory(lab)]).toEqual([[], []]);
    await project.destroy();
    expect((await sessionVirsh('list --all --name; pool-list --all --name')).trim()).toBe('');
  });

  test('a session over SSH works, and asks where its pool should go', async () => {
    const { LAB_SSH_PORT, LAB_SSH_KEY, LAB_KNOWN_HOSTS } = lab.env;
    const uri = `qemu+ssh://lab@127.0.0.1:${LAB_SSH_PORT}/session?keyfile=${LAB_SSH_KEY}&known_hosts=${LAB_KNOWN_HOSTS}`;
    const declare = (path?: string) => ({ resources: { store: { kind: 'libvirt.pool', name: 'far', path } } });
    const project = newProject({ LIBVIRT_DEFAULT_URI: uri }).write(declare());
    expect((await project.run('plan')).stderr).toContain('a session on another machine needs a path');
    await project.write(declare(`${HOME}/far`)).apply();
    expect(await sessionVirsh('pool-list --name')).toContain('far');
    await project.destroy();
  });

  test('qemu:///system names the group to join', async () => {
    const project = await projectOfUser({ resources: { store: { kind: 'libvirt.pool', name: 'default' } } });
    expect((await project.run('plan')).stderr).toMatch(/permission denied[\s\S]*usermod -aG libvirt/);
  });
});
