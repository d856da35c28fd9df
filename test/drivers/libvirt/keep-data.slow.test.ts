/** Renames and new first-boot data under `keep_data`. */
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { debianGuest } from '../../../fixtures/guests/debian.ts';
import { applyIn } from '../../../fixtures/in-process.ts';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory, outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { Case, chooseCrashPoints } from '../../support/conformance-case.ts';
import { moveConformance } from '../../support/conformance-move.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { overSsh } from '../../toolkit/machine/support.ts';
import { machine, store } from './disks.ts';
import { renameSample, reseedSample } from './keep-data.ts';

const lifecycle = { keep_data: true };

await describeWithLab('libvirt', 'keep_data in place', (lab) => {
  moveConformance(renameSample(lab));
  moveConformance(reseedSample(lab));

  test.each([
    ['of the host', { firmware: 'uefi' }],
    ['by path', { loader: '/usr/share/OVMF/OVMF_CODE_4M.fd', nvram_template: '/usr/share/OVMF/OVMF_VARS_4M.fd' }],
  ])('two machines with firmware %s swap names, and each keeps its NVRAM across a crash', async (_, firmware) => {
    const nvram = (name = '') => outside(lab, `/var/lib/libvirt/qemu/nvram/${name}`);
    const scene = { kind: 'libvirt.pool', fields: store, verify: async () => {} };
    const run = await new Case(lab, { inventory, crashSample: 3 }, scene).open();
    const declare = (a, b) => {
      const named = (name) => machine({ name, memory: '64MiB', lifecycle, ...firmware });
      run.project.write({ resources: { a: named(a), b: named(b) } });
    };
    declare('one', 'two');
    await run.apply();
    // Paused, since the firmware would overwrite the markers.
    await virsh(lab, 'start one --paused; destroy one; start two --paused; destroy two');
    const ids = [await virsh(lab, 'domuuid one'), await virsh(lab, 'domuuid two')];
    for (const [at, name] of ['one', 'two'].entries())
      writeFileSync(
        nvram(`${name}_VARS.fd`),
        readFileSync(nvram(`${name}_VARS.fd`)).fill(`own${at}`, 100_000, 100_004),
      );
    const converge = async (...names) => {
      declare(names[0], names[1]);
      await run.apply({}, applyIn);
      expect(readdirSync(nvram())).toEqual(['one_VARS.fd', 'two_VARS.fd']);
      for (const [at, name] of names.entries()) {
        expect(await virsh(lab, 'domuuid', name)).toBe(ids[at]);
        expect(await virsh(lab, `start ${name} --paused; dumpxml ${name}; destroy ${name}`)).toContain(
          `/${name}_VARS.fd<`,
        );
        expect(readFileSync(nvram(`${name}_VARS.fd`)).includes(`own${at}`)).toBe(true);
      }
      expect((await run.plan()).changes).toEqual([]);
    };
    declare('two', 'one');
    const points = await run.findCrashPoints();
    await converge('one', 'two');
    for (const point of chooseCrashPoints(points, 3)) {
      declare('two', 'one');
      await run.crash(point);
      if (point.at % 4 < 2) await converge('two', 'one');
      await converge('one', 'two');
    }
    await run.destroy();
    expect(readdirSync(nvram())).toEqual([]);
  });

  test('a snapshot from before a rename has the NVRAM and the log of the new name', async () => {
    const firmware = { loader: '/usr/share/OVMF/OVMF_CODE_4M.fd', nvram_template: '/usr/share/OVMF/OVMF_VARS_4M.fd' };
    const project = newProject(lab.env);
    const declare = (name) =>
      project.write({ resources: { store, vm: machine({ name, disks: [{ size: '8MiB' }], lifecycle, ...firmware }) } });
    await declare('old').apply();
    await virsh(lab, 'start old --paused; destroy old');
    // The lab's libvirt takes no internal snapshot of a UEFI machine, as later ones do, but it reverts to one.
    await inLab(lab, 'qemu-img', 'snapshot', '-c', 'first', /vda\s+(\S+)/.exec(await virsh(lab, 'domblklist old'))[1]);
    const moment = `<name>first</name><state>shutoff</state><creationTime>1</creationTime>${await virsh(lab, 'dumpxml old')}`;
    project.write(`<domainsnapshot>${moment}</domainsnapshot>`, 'snapshot.xml');
    await virsh(lab, 'snapshot-create', 'old', project.path('snapshot.xml'), '--redefine', '--current');
    await declare('new').apply();
    expect(await virsh(lab, 'snapshot-current new --name')).toBe('first');
    await virsh(lab, 'snapshot-revert new first');
    const xml = await virsh(lab, 'dumpxml new');
    expect(xml).toMatch(/<name>new<.*\/new_VARS\.fd<.*\/new\.vmctl-console\.log/s);
    expect(xml).not.toMatch(/old_VARS|old\.vmctl/);
    expect(await project.plan()).toEqual([]);
    await project.destroy();
  });

  test('real cloud-init runs again on the kept disk, and the pinned host key still works', async () => {
    const project = newProject(overSsh(lab));
    const source = await debianGuest();
    const declare = (name, word) =>
      project.write({
        resources: {
          store,
          key: { kind: 'local.ssh_key' },
          net: { kind: 'libvirt.network', name: 'net', addresses: ['10.7.0.0/24'] },
          base: { kind: 'libvirt.volume', name: 'base.qcow2', source },
          db: {
            ...{ kind: 'libvirt.domain', name, memory: '512MiB', lifecycle, timeouts: { ready: '15m' } },
            disks: [{ base: '${{ base }}' }],
            interfaces: [{ network: '${{ net }}' }],
            cloud_init: {
              user: 'me',
              ssh_keys: ['${{ key.public_key }}'],
              user_data: { runcmd: [`echo ${word} >>/var/ran`] },
            },
            ssh: { private_key: '${{ key.private_key }}' },
            wait_for: 'cloud_init',
          },
        },
      });
    const look = () => project.ok('exec', 'db', '--', 'sh', '-c', 'cat /var/ran /etc/ssh/ssh_host_*.pub');
    await declare('db', 'first').apply();
    const before = await look();
    expect(before).toMatch(/^first\n(.*\n)*ssh-ed25519 /);

    expect(await declare('db2', 'second').ok('plan')).toMatch(/cloud-init runs again.*its SSH host keys stay/s);
    await project.apply();
    expect(await look()).toBe(before.replace('first\n', 'first\nsecond\n'));
    await project.destroy();
  });
});
