/** Every field, as virsh shows it, with an empty plan after each step. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import type { RunningLab } from '../../fixtures/labs/labs.ts';
import { inventory, virsh } from '../../fixtures/labs/libvirt/witness.ts';
import { run } from '../../fixtures/process.ts';
import { describeWithLab, newProject } from '../support/lab.ts';

type Fields = Record<string, unknown>;
interface Case {
  readonly fields: Fields;
  readonly shows: RegExp[];
  /** The lab has no such hardware, bridge or server. */
  readonly cannotRun?: true;
}

const DOMAINS: Record<string, Case> = {
  sizing: {
    fields: {
      description: 'a <b> & c',
      max_memory: '256MiB',
      vcpus: 2,
      max_vcpus: 4,
      cpu: { model: 'qemu64', cores: 2, features: { svm: 'disable' } },
      boot: ['cdrom', 'disk'],
      clock: 'localtime',
      consoles: ['virtio', 'serial'],
      serial_log: '/var/log/sizing.log',
      graphics: { port: 5977 },
      video: 'virtio',
      agent: false,
      rng: false,
      xml_patch: [
        { path: 'devices', add: "<watchdog model='i6300esb' action='poweroff'/>" },
        { path: 'pm/suspend-to-mem', attributes: { enabled: 'no' } },
        { path: 'on_crash', text: 'restart' },
      ],
    },
    shows: [
      /a &lt;b&gt; &amp; c/,
      />262144<\/memory/,
      /current='2'>4</,
      /sockets='2' dies='1' cores='2'/,
      /policy='disable' name='svm'/,
      /<boot dev='cdrom'\/>\s*<boot dev='hd'/,
      /offset='localtime'/,
      /<target type='virtio' port=/,
      /<log file='\/var\/log\/sizing.log'/,
      /port='5977' autoport='no' listen='127.0.0.1'/,
      /<model type='virtio' heads/,
      /^(?![\s\S]*(guest_agent|<rng))[\s\S]*<watchdog model='i6300esb'/,
      /suspend-to-mem enabled='no'/,
      /<on_crash>restart/,
    ],
  },
  devices: {
    fields: {
      disks: [
        { name: 'a', size: '8MiB', bus: 'scsi', wwn: '0x5000C50015EA71AD', discard: true, cache: 'writethrough' },
        { name: 'b', volume: 'raw', serial: 'S1', shareable: true },
        { name: 'c', clone: 'raw', readonly: true },
      ],
      cdroms: [{ volume: 'iso' }, { bus: 'scsi' }],
      interfaces: [
        { network: 'full', ip: '10.8.0.9', hostname: 'nine', model: 'e1000e' },
        { user: true, mac: '52:54:00:AA:00:01' },
      ],
      shares: [{ tag: 'docs', path: '/usr/share/doc/', driver: '9p', readonly: true }],
    },
    shows: [
      /cache='writethrough' discard='unmap'/,
      /<wwn>5000c50015ea71ad/,
      /<shareable\/>\s*<serial>S1/,
      /model='virtio-scsi'/,
      /default\/iso'\/>[\s\S]*?bus='sata'/,
      /<model type='e1000e'/,
      /type='user'>\s*<mac address='52:54:00:aa:00:01'/,
      /<target dir='docs'\/>\s*<readonly/,
    ],
  },
  desktop: {
    fields: { graphics: { type: 'spice' }, video: 'qxl', sound: true, tablet: true, usb_redirection: 2, machine: 'pc' },
    shows: [
      /<graphics type='spice'/,
      /com.redhat.spice.0/,
      /<sound model='ich6'/,
      /type='tablet'/,
      /(<redirdev[\s\S]*){2}/,
      /i440fx/,
    ],
  },
  hardware: {
    cannotRun: true,
    fields: {
      hyperv: true,
      kernel: 'raw',
      initrd: '/boot/initrd.img',
      cmdline: 'console=ttyS0 x="1"',
      disks: [{ path: '/dev/vg/lv' }, { path: '/srv/old.qcow2' }],
      interfaces: [
        { bridge: 'br0', mtu: 9000 },
        { macvtap: 'eth0', macvtap_mode: 'vepa' },
      ],
      shares: [{ tag: 'srv', path: '/srv' }],
      pci_devices: ['01:00.1'],
      usb_devices: ['046D:c52b'],
    },
    shows: [
      /<relaxed state='on'/,
      /<kernel>\S+default\/raw</,
      /<initrd>\/boot\/initrd.img/,
      /<cmdline>console=ttyS0 x=/,
      /type='raw'\/>\s*<source dev='\/dev\/vg\/lv'/,
      /type='qcow2'\/>\s*<source file='\/srv\/old.qcow2'/,
      /<source bridge='br0'[\s\S]*<mtu size='9000'/,
      /<source dev='eth0' mode='vepa'/,
      /<access mode='shared'[\s\S]*<driver type='virtiofs'/,
      /bus='0x01' slot='0x00' function='0x1'\/>\s*<\/source/,
      /<vendor id='0x046d'/,
    ],
  },
};

const NETWORKS: Record<string, Case> = {
  full: {
    fields: {
      addresses: ['10.8.0.0/24'],
      bridge: 'full0',
      mtu: 1400,
      dhcp_ranges: [{ start: '10.8.0.100', end: '10.8.0.150' }],
      reservations: [{ ip: '10.8.0.5', mac: '52:54:00:00:00:05', hostname: 'five' }],
      domain: 'lab.test',
      local_only: true,
      dns_hosts: [{ ip: '10.8.0.6', names: ['six', 'vi'] }],
      dns_forwarders: [{ address: '127.0.0.9', domain: 'other.test' }],
      dnsmasq_options: ['cname=www,six'],
      xml_patch: [{ path: 'dns', add: "<txt name='k' value='v'/>" }],
    },
    shows: [
      /<bridge name='full0'/,
      /<mtu size='1400'/,
      /start='10.8.0.100' end='10.8.0.150'/,
      /name='five' ip='10.8.0.5'/,
      /<domain name='lab.test' localOnly='yes'/,
      /<hostname>vi</,
      /<forwarder domain='other.test' addr='127.0.0.9'/,
      /option value='cname=www,six'/,
      /<txt name='k'/,
    ],
  },
  routed: {
    fields: { mode: 'route', forward_device: 'lo', addresses: ['10.8.1.0/24'], dhcp: false },
    shows: [/<forward dev='lo' mode='route'/, /^(?![\s\S]*<dhcp)/],
  },
  open: {
    fields: { mode: 'open', addresses: ['10.8.2.0/24'], dns: false },
    shows: [/mode='open'/, /<dns enable='no'/],
  },
  dual: {
    fields: { mode: 'isolated', addresses: ['10.8.3.0/24', 'FD00:8::/64'] },
    shows: [/address='fd00:8::1' prefix='64'>\s*<dhcp/],
  },
  nat6: { cannotRun: true, fields: { addresses: ['fd00:9::/64'] }, shows: [/<nat ipv6='yes'/] },
  joined: {
    cannotRun: true,
    fields: { mode: 'bridge', bridge: 'br0' },
    shows: [/mode='bridge'\/>\s*<bridge name='br0'/],
  },
};

const POOLS: Record<string, Case> = {
  vg: { cannotRun: true, fields: { type: 'logical', volume_group: 'vg0' }, shows: [/<name>vg0</, /<path>\/dev\/vg0</] },
  share: {
    cannotRun: true,
    fields: { type: 'netfs', server: 'nas.test', export: '/vm' },
    shows: [/<host name='nas.test'/, /<dir path='\/vm'/, /<format type='nfs'/],
  },
};

function declare(kind: string, cases: Record<string, Case>, change: (one: Case) => Fields) {
  return Object.fromEntries(Object.entries(cases).map(([name, one]) => [name, { kind, name, ...change(one) }]));
}

const runs = ({ fields, cannotRun }: Case) => ({ ...fields, running: !cannotRun });

function manifest(domain: (one: Case) => Fields) {
  return {
    resources: {
      store: { kind: 'libvirt.pool', name: 'default' },
      raw: { kind: 'libvirt.volume', name: 'raw', size: '1MiB', format: 'raw' },
      iso: { kind: 'libvirt.volume', name: 'iso', size: '1MiB', format: 'raw' },
      ...declare('libvirt.pool', POOLS, runs),
      ...declare('libvirt.network', NETWORKS, runs),
      ...declare('libvirt.domain', DOMAINS, (one) => ({ memory: '64MiB', ...domain(one) })),
    },
  };
}

async function witness(lab: RunningLab, command: string, cases: Record<string, Case>) {
  for (const [name, { shows }] of Object.entries(cases)) {
    const xml = await virsh(lab, command, '--inactive', name);
    for (const pattern of shows) expect(xml).toMatch(pattern);
    writeFileSync(join(lab.directory, 'dump.xml'), xml);
    await run('virt-xml-validate', [join(lab.directory, 'dump.xml')]);
  }
}

await describeWithLab('libvirt', 'libvirt fields', (lab) => {
  test('each is set by an edit, holds through a start and a power cycle, and is taken back when dropped', async () => {
    const project = newProject(lab.env);
    const converge = async (domain: (one: Case) => Fields) => {
      await project.write(manifest(domain)).apply();
      expect(await project.plan()).toEqual([]);
    };
    const dumpAll = () =>
      virsh(
        lab,
        Object.keys(DOMAINS)
          .map((name) => `dumpxml ${name}`)
          .join(';'),
      );
    const uuids = async () => (await dumpAll()).match(/<uuid>.*/g);
    await converge(() => ({ running: false }));
    const before = await uuids();
    await converge(({ fields }) => ({ ...fields, running: false }));
    await witness(lab, 'dumpxml', DOMAINS);
    await witness(lab, 'net-dumpxml', NETWORKS);
    await witness(lab, 'pool-dumpxml', POOLS);

    await converge(runs);
    await virsh(lab, ['sizing', 'devices', 'desktop'].map((name) => `destroy ${name}; start ${name}`).join(';'));
    expect(await project.plan()).toEqual([]);
    await virsh(lab, 'destroy sizing; destroy devices; destroy desktop');

    await converge(() => ({ running: false }));
    expect(await dumpAll()).not.toMatch(
      /i6300|suspend-to|on_crash>restart|<disk|<interface|<hostdev|<filesystem|spice|<kernel|<topology|<log|hyperv/,
    );
    expect(await virsh(lab, 'net-dumpxml', 'full')).not.toContain('nine');
    expect(await uuids()).toEqual(before);
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });

  test('each is set at create', async () => {
    const project = newProject(lab.env).write(manifest(({ fields }) => ({ ...fields, running: false })));
    await project.apply();
    expect(await project.plan()).toEqual([]);
    await witness(lab, 'dumpxml', DOMAINS);
    await project.destroy();
  });
});
