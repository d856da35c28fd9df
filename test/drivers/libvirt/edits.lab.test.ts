import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { script } from '../../../fixtures/labs/libvirt/lab.ts';
import { inventory, outside, virsh, virshLines } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

const store = { kind: 'libvirt.pool', name: 'default' };
const domain = (fields: object) => ({ kind: 'libvirt.domain', name: 'vm', memory: '64MiB', ...fields });
const SLOW_GUEST = { timeout: 120_000, interval: 250 };

await describeWithLab('libvirt', 'edits that keep the machine', (lab) => {
  const log = () => readFileSync(join(lab.directory, 'log', 'vm.log'), 'latin1');
  let asked = 0;
  /** Runs a line in the shell on the guest's serial console, and returns what it printed. */
  const inGuest = async (line: string) => {
    const tag = `answer${asked++}`;
    const typed = `echo ${tag}:$(${line}):end`;
    const terminal = await virsh(lab, 'ttyconsole', 'vm');
    // QEMU looks once a second whether anybody has the terminal open.
    const type = '(printf "%s\\n" "$1"; sleep 1.2) | socat - "$2,rawer"';
    const answer = () => new RegExp(`^${tag}:([^$\\n]*):end`, 'm').exec(log())?.[1];
    const ask = () => script('exec', lab.directory, 'sh', '-c', type, 'sh', typed, terminal).then(answer);
    await expect.poll(ask, SLOW_GUEST).toBeDefined();
    return answer();
  };

  test('a running guest gains and loses devices, grows a disk and stays connected, without a reboot', async () => {
    const project = newProject(lab.env);
    const source = await tinyGuest();
    const declare = (disks: object[], vm: object = {}, net: object = {}) =>
      project.write({
        resources: {
          store,
          base: { kind: 'libvirt.volume', name: 'base', source },
          iso: { kind: 'libvirt.volume', name: 'iso', size: '1MiB', format: 'raw' },
          net: { kind: 'libvirt.network', name: 'net', addresses: ['10.6.0.0/24'], ...net },
          vm: domain({
            memory: '160MiB',
            max_vcpus: 2,
            serial_log: '/var/log/vm.log',
            disks: [{ base: 'base' }, ...disks],
            cdroms: [{}],
            interfaces: [{ network: 'net', ip: '10.6.0.9' }],
            cloud_init: { hostname: 'seeded' },
            wait_for: { ip: { interface: 'net' } },
            ...vm,
          }),
        },
      });
    const applyLive = async () => {
      expect((await project.plan()).map(({ impact }) => impact)).not.toContain('restart');
      await project.apply();
      expect(await project.plan()).toEqual([]);
    };
    await declare([{ name: 'a', size: '1GiB' }]).apply();
    expect(await inGuest('hostname')).toBe('seeded');
    expect(await virsh(lab, 'dumpxml', 'vm')).toMatch(
      /<backingStore type='file'.*\s*<format type='qcow2'\/>\s*<source file='\S+\/base'/,
    );
    await inGuest('echo marker > /dev/vdb; sync');
    const boot = await inGuest('cat /proc/sys/kernel/random/boot_id');

    const [a, b, c] = [
      { name: 'a', size: '2GiB' },
      { name: 'b', size: '8MiB' },
      { name: 'c', size: '8MiB' },
    ];
    const more = {
      vcpus: 2,
      cdroms: [{ volume: 'iso' }],
      interfaces: [
        { network: 'net', ip: '10.6.0.9' },
        { name: 'two', network: 'net' },
      ],
    };
    declare([a, b, c], more);
    await applyLive();
    await expect
      .poll(() => inGuest('ls /sys/class/net; ls /sys/block | grep vd'), SLOW_GUEST)
      .toBe('eth0 eth1 lo vda vdb vdc vdd');
    expect(await inGuest('cat /sys/block/vdb/size; head -c 6 /dev/vdb')).toBe(`${2 ** 22} marker`);
    expect(await virsh(lab, 'domblklist', 'vm')).toContain('default/iso');
    expect(await virsh(lab, 'vcpucount', 'vm', '--live', '--active')).toBe('2');

    const macs = await virsh(lab, 'domiflist', 'vm');
    declare([a, c], more, { dns_hosts: [{ ip: '10.6.0.7', names: ['db.test'] }] });
    const bridge = () => script('exec', lab.directory, 'ip', '-o', 'link', 'show', 'type', 'bridge');
    const bridgeBefore = await bridge();
    await applyLive();
    expect(await bridge()).toBe(bridgeBefore);
    expect(await inGuest('nslookup -type=a db.test 10.6.0.1 | grep -c 10.6.0.7')).toBe('1');
    expect((await virshLines(lab, 'domblklist', 'vm')).join('\n')).toMatch(/^vdb .*-a-.*\nvdd .*-c-/m);
    expect(await virsh(lab, 'domiflist', 'vm')).toBe(macs);

    declare([a, c], more);
    await applyLive();
    expect(await virsh(lab, 'net-dumpxml net; net-dumpxml net --inactive')).not.toContain('db.test');
    expect(await bridge()).toBe(bridgeBefore);

    declare([a, c], more, { domain: 'lab.test' });
    await applyLive();
    expect(await bridge()).not.toBe(bridgeBefore);
    expect(await inGuest('ping -c 1 -w 30 10.6.0.1 >/dev/null && echo reached')).toBe('reached');

    await virsh(lab, 'suspend', 'vm');
    expect(await project.actions()).toEqual(['update vm']);
    await applyLive();
    expect(await inGuest('cat /proc/sys/kernel/random/boot_id')).toBe(boot);

    declare([a, c], { ...more, running: false }, { domain: 'lab.test' });
    await project.apply();
    expect(log()).toContain('guest: poweroff');
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('a guest that ignores requests: a live change falls back on a restart, and shutdown follows the policy', async () => {
    const declare = (fields: object) => ({ resources: { store, vm: domain({ shutdown_timeout: '1s', ...fields }) } });
    const root = { size: '8MiB' };
    const project = newProject(lab.env).write(declare({ disks: [root, { name: 'data', size: '8MiB' }] }));
    await project.apply();
    project.write(declare({ disks: [root], force_off: false }));
    expect((await project.run('apply', '--auto-approve')).stderr).toContain('did not let go of vdb');
    expect((await project.plan()).find(({ address }) => address === 'vm')?.impact).toBe('restart');
    expect((await project.run('apply', '--auto-approve')).stderr).toContain('did not shut down within 1s');
    expect(await virsh(lab, 'domblklist', 'vm')).toContain('vdb');

    expect((await project.write(declare({ disks: [root] })).run('apply', '--auto-approve')).stderr).toContain(
      'its power was cut',
    );
    expect(await virsh(lab, 'domblklist', 'vm')).not.toContain('vdb');
    expect(await project.plan()).toEqual([]);
    await project.destroy();
  });

  test("an edit keeps NVRAM, TPM state and other people's XML, and destroy removes them", async () => {
    const declare = (fields: object) => ({
      resources: {
        store,
        vm: domain({ preset: 'windows', hyperv: false, shutdown_timeout: '1s', cloud_init: {}, ...fields }),
      },
    });
    const project = newProject(lab.env).write(declare({}));
    await project.apply();
    const uuid = await virsh(lab, 'domuuid', 'vm');
    const nvram = outside(lab, '/var/lib/libvirt/qemu/nvram/vm_VARS.fd');
    const tpm = outside(lab, `/var/lib/libvirt/swtpm/${uuid}/tpm2`);
    writeFileSync(join(tpm, 'marker'), '');
    await virsh(lab, 'destroy vm; desc vm --title --config theirs');
    const variables = readFileSync(nvram);
    await project.write(declare({ memory: '128MiB', running: false })).apply();
    expect(readFileSync(nvram).equals(variables)).toBe(true);
    expect(readdirSync(tpm)).toEqual(expect.arrayContaining(['marker', 'tpm2-00.permall']));
    expect(await virsh(lab, 'dumpxml', 'vm')).toMatch(
      /<title>theirs[\s\S]*>131072<[\s\S]*enabled='yes' name='secure-boot'/,
    );
    expect((await project.write(declare({ secure_boot: false })).run('plan')).stderr).toContain(
      'NVRAM belongs to its firmware',
    );
    await project.destroy();
    expect([nvram, tpm, '/usr/share/OVMF/OVMF_VARS_4M.ms.fd'].map(existsSync)).toEqual([false, false, true]);
  });

  test('a network that moves to another address gets a new mark, and nothing else changes', async () => {
    const net = {
      kind: 'libvirt.network',
      name: 'net',
      mode: 'isolated',
      xml_patch: [{ path: 'mtu', attributes: { size: '1400' } }],
    };
    const project = newProject(lab.env).write({ resources: { old: net } });
    await project.apply();
    const read = () =>
      Promise.all([virsh(lab, 'net-dumpxml --inactive net'), script('exec', lab.directory, 'ip', '-o', 'link')]);
    // The kernel takes up to a second to notice that a new bridge has no ports.
    await expect.poll(async () => (await read())[1], { timeout: 30_000 }).toContain('NO-CARRIER');
    const [xml, links] = await read();
    expect(xml).toContain('address="old"');
    await project.write({ resources: { lan: { ...net, moved_from: 'old' } } }).apply();
    expect(await read()).toEqual([xml.replace('address="old"', 'address="lan"'), links]);
    expect(await project.plan()).toEqual([]);
    await project.destroy();
  });

  test('new first-boot data rebuilds the root disk and keeps a data volume; a replaced volume keeps its target', async () => {
    const declare = (version: string) => ({
      resources: {
        store,
        data: { kind: 'libvirt.volume', name: 'data', size: '1MiB', format: 'raw' },
        vm: domain({
          running: false,
          disks: [{ size: '8MiB' }, { volume: 'data' }],
          ignition: { ignition: { version } },
        }),
      },
    });
    const project = newProject(lab.env).write(declare('3.3.0'));
    await project.apply();
    // A guest can make its raw disk look like a qcow2 to the host's probe.
    const data = outside(lab, '/var/lib/libvirt/images/default/data');
    const disguise = readFileSync(outside(lab, /\/\S+root\S+/.exec(await virsh(lab, 'domblklist', 'vm'))?.[0] ?? ''));
    writeFileSync(data, disguise, { flag: 'r+' });
    await virsh(lab, 'pool-refresh', 'default');
    project.write(declare('3.4.0'));
    expect(await project.actions()).toEqual(['replace vm', 'replace vm.disks["root"]', 'replace vm.ignition']);
    await project.apply();
    const xml = await virsh(lab, 'dumpxml', 'vm');
    expect(xml).toMatch(/type='raw'\/>\s*<source file='\S+\/data'/);
    expect(readFileSync(data).subarray(0, disguise.length).equals(disguise)).toBe(true);
    expect(readFileSync(outside(lab, /com.coreos\/config' file='(\S+)'/.exec(xml)?.[1] ?? ''), 'utf8')).toContain(
      '3.4.0',
    );

    await project.apply('--replace', 'data');
    expect(await virsh(lab, 'domblklist', 'vm')).toMatch(/vdb +\S+\/data/);
    expect(await project.plan()).toEqual([]);
    await project.destroy();
  });
});
