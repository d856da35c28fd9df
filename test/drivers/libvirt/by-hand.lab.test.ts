/** Domains and networks that people also change with virsh. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { inventory, outside, virsh, virshLines } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

const store = { kind: 'libvirt.pool', name: 'default' };
const domain = (name: string, fields: object = {}) => ({
  kind: 'libvirt.domain',
  name,
  memory: '64MiB',
  running: false,
  shutdown_timeout: '10ms',
  ...fields,
});
const network = (name: string, at: number, fields: object = {}) => ({
  kind: 'libvirt.network',
  name,
  mode: 'isolated',
  addresses: [`10.${at}.0.0/24`],
  ...fields,
});

await describeWithLab('libvirt', 'changes by hand', (lab) => {
  const withXml = (command: string, xml: string, ...more: string[]) => {
    const file = join(lab.directory, 'by-hand.xml');
    writeFileSync(file, xml);
    return virsh(lab, ...command.split(' '), file, ...more);
  };
  const defineDomain = (name: string, devices: string, more = '') =>
    withXml(
      'define',
      `<domain type="qemu" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0"><name>${name}</name><memory>65536</memory><os><type machine="q35">hvm</type></os><devices>${devices}</devices>${more}</domain>`,
    );
  const edit = async (what: '' | 'net-', name: string, ...edits: [RegExp | string, string][]) => {
    const xml = await virsh(lab, `${what}dumpxml`, '--inactive', ...(what ? [] : ['--security-info']), name);
    for (const [from] of edits) expect(xml).toMatch(from);
    await withXml(
      `${what}define`,
      edits.reduce((text, [from, to]) => text.replace(from, to), xml),
    );
  };
  const rawDisk = (name: string, target: string, more = '') => {
    writeFileSync(outside(lab, `/var/lib/libvirt/${name}`), Buffer.alloc(4096));
    return `<disk type="file"><driver type="raw"/><source file="/var/lib/libvirt/${name}"/><target ${target}/>${more}</disk>`;
  };
  const nicOn = (name: string, more = '') => `<interface type="network"><source network="${name}"/>${more}</interface>`;
  const extrasOf = async (project, ...args: string[]) =>
    (await project.plan(...args)).flatMap(({ address, extras = [] }) => extras.map((what) => `${address}: ${what}`));

  test('an import changes only the mark, and edits keep aliases, devices and settings, which a destroy lists', async () => {
    const override = `<qemu:device alias="ua-games"><qemu:frontend><qemu:property name="rotation_rate" type="unsigned" value="1"/></qemu:frontend></qemu:device>`;
    await defineDomain(
      'old',
      `${rawDisk('a', 'dev="sda" bus="sata"')}${rawDisk('b', 'dev="sdb" bus="sata"', '<alias name="ua-games"/>')}${rawDisk('c', 'dev="vda"')}
       <interface type="user"><mac address="52:54:00:00:00:01" type="static"/><link state="down"/></interface>
       <graphics type="vnc" passwd="secret"/><graphics type="sdl"/><watchdog model="i6300esb"/>`,
      `<vcpu cpuset="0">2</vcpu><cpu><topology sockets="1" cores="1" threads="2"/></cpu><qemu:override>${override}</qemu:override>`,
    );
    await edit('', 'old', ['<memory ', '<memory dumpCore="off" ']);
    const read = async () =>
      (await virsh(lab, 'dumpxml old --security-info')).replace(/\s*<metadata>.*<\/metadata>/s, '');
    const before = await read();
    const disks = ['a', 'b'].map((name) => ({ path: `/var/lib/libvirt/${name}`, bus: 'sata' }));
    const declare = (fields: object) => ({
      resources: { vm: domain('old', { import: 'old', vcpus: 2, disks, interfaces: [{ user: true }], ...fields }) },
    });
    const project = newProject(lab.env).write(declare({}));
    await project.apply();
    expect(await read()).toBe(before);

    const edits = {
      memory: '128MiB',
      vcpus: 4,
      description: 'one\r\ntwo\r',
      graphics: { type: 'spice' },
      disks: [disks[0], { ...disks[1], cache: 'unsafe' }],
      interfaces: [{ name: 'front', user: true, model: 'e1000e' }],
    };
    await project.write(declare(edits)).apply();
    expect(await project.plan()).toEqual([]);
    const after = await read();
    expect(after).not.toMatch(/ua-(vol|nic)/);
    for (const kept of [
      /<memory dumpCore='off' unit='KiB'>131072/,
      /cpuset='0'>4</,
      /sockets='1' dies='1' cores='2' threads='2'/,
      /cache='unsafe'\/>\s*<source file='\S+\/b'\/>\s*<target .*\s*<alias name='ua-games'/,
      /<source file='\S+\/c'/,
      /52:54:00:00:00:01' type='static'\/>\s*<model type='e1000e'\/>\s*<link state='down'/,
      /<graphics type='spice'.* passwd='secret'.*<graphics type='sdl'/s,
      /<qemu:device alias='ua-games'/,
    ])
      expect(after).toMatch(kept);
    expect((await extrasOf(project, '--destroy')).sort()).toEqual([
      'vm: <graphics> device',
      'vm: <video> device',
      'vm: <watchdog> device',
      'vm: disk vda',
      'vm: setting @passwd of <graphics> device',
      'vm: setting cpu/topology',
      'vm: setting link of interface 52:54:00:00:00:01',
      'vm: setting memory/@dumpCore',
      'vm: setting qemu:override',
      'vm: setting vcpu/@cpuset',
    ]);
    await project.destroy();
  });

  test('a domain that was renamed is followed with its disks, and so are two that swapped names', async () => {
    const declare = (name: string) => ({
      resources: { store, vm: domain(name, { disks: [{ size: '1MiB' }], cloud_init: {} }), other: domain('other') },
    });
    const project = newProject(lab.env).write(declare('one'));
    await project.apply();
    const identity = (name: string) => virsh(lab, `domuuid ${name}; domblklist ${name}`);
    const before = await identity('one');
    await virsh(lab, 'domrename one two');
    expect(await project.write(declare('two')).plan()).toEqual([]);
    await virsh(lab, 'domrename other one; domrename two other');
    await project.write(declare('one')).apply('--deny', 'data-loss');
    expect(await identity('one')).toBe(before);
    expect(await virshLines(lab, 'list --all --name')).toEqual(['one', 'other']);
    expect(await project.write(declare('three')).actions()).toContain('replace vm.disks["root"]');
    await project.destroy();
  });

  test('addresses shift and swap, MACs and bridge names swap, and no two domains end up with one MAC', async () => {
    const declare = (nics: Record<string, object>, bridges = ['left', 'right']) => ({
      resources: {
        net: network('net', 6, { bridge: bridges[0] }),
        lan: network('lan', 7, { bridge: bridges[1] }),
        ...Object.fromEntries(
          Object.entries(nics).map(([name, nic]) => [
            name,
            domain(name, { interfaces: [{ name: 'eth', network: 'net', ...nic }] }),
          ]),
        ),
      },
    });
    const at = (last: number, mac?: string) => ({ ip: `10.6.0.${last}`, mac });
    const macOf = async (name: string) => /52:54:\S+/.exec(await virsh(lab, 'domiflist', name))?.[0];
    const expectReserved = async (wanted: Record<string, number>) => {
      const lines = await Promise.all(
        Object.entries(wanted).map(async ([name, last]) => `<host mac='${await macOf(name)}' ip='10.6.0.${last}'/>`),
      );
      for (const command of ['net-dumpxml net', 'net-dumpxml net --inactive'])
        expect((await virsh(lab, command)).match(/<host .*/g)?.sort()).toEqual(lines.sort());
    };
    const project = newProject(lab.env).write(declare({ a: at(10), b: at(11), c: at(12) }));
    await project.apply();
    await project.write(declare({ b: at(10), c: at(11), d: at(12) })).apply();
    await expectReserved({ b: 10, c: 11, d: 12 });
    const [b, c, d] = await Promise.all(['b', 'c', 'd'].map(macOf));
    expect(new Set([b, c, d]).size).toBe(3);
    await project.write(declare({ b: at(11, b), c: at(10, c), d: at(12) }, ['right', 'left'])).apply();
    await expectReserved({ b: 11, c: 10, d: 12 });
    expect(await virsh(lab, 'net-info net')).toMatch(/Active: +yes.*Bridge: +right/s);
    await project.write(declare({ b: at(11, c), c: at(10, b), d: at(12) }, ['right', 'left'])).apply();
    await expectReserved({ b: 11, c: 10, d: 12 });
    expect([await macOf('b'), await project.plan()]).toEqual([c, []]);
    await project.destroy();
  });

  test('what would stop a running machine from starting again is refused at plan', async () => {
    const declare = (fields: object) => ({
      resources: {
        store,
        net: network('net', 6),
        lan: network('lan', 7),
        vm: domain('vm', { running: true, interfaces: [{ network: 'net' }], ...fields }),
      },
    });
    const project = newProject(lab.env).write(declare({}));
    await project.apply();
    expect(await extrasOf(project, '--destroy')).toEqual([]);
    await withXml('attach-device vm', rawDisk('hot', 'dev="vda"'), '--live');
    await withXml('attach-device vm', rawDisk('cold', 'dev="vdz"').replace('cold', 'gone'), '--config');
    await project.write(declare({ description: 'now', disks: [{ name: 'data', size: '1MiB' }] })).apply();
    expect(await virsh(lab, 'desc vm; domblklist vm')).toMatch(/^now\s+vda +\S+hot\s+vdb +\S+data/);

    await withXml('net-define', '<network><name>off</name></network>');
    const { status, stderr } = await project
      .write(
        declare({
          usb_devices: ['dead:beef'],
          pci_devices: ['fe:1f.7'],
          cpu: { model: 'Skylak' },
          kernel: '/var/lib/libvirt/no-kernel',
          serial_log: '/no-logs/vm.log',
          cdroms: [{ path: '/no.iso' }, { path: '/var/lib/libvirt/hot' }],
          shares: ['/nowhere', '/var/lib/libvirt/hot', '/var'].map((path, at) => ({ tag: `t${at}`, path })),
          interfaces: [{ bridge: 'nobr' }, { macvtap: 'noeth' }, { network: 'off' }, { user: true, model: 'virtoi' }],
        }),
      )
      .run('plan');
    expect(status).toBe(1);
    expect([...stderr.matchAll(/^error: vm: (.*?)(, so the|, which|$)/gm)].map(([, words]) => words).sort()).toEqual([
      'QEMU has no network card "virtoi"',
      'a shutdown would drop its disk vda',
      'the host has no CPU model "Skylak"',
      'the host has no PCI device 0000:fe:1f.7',
      'the host has no USB device dead:beef',
      'the host has no file /no.iso',
      'the host has no file /var/lib/libvirt/gone',
      'the host has no file /var/lib/libvirt/no-kernel',
      'the host has no folder /no-logs',
      'the host has no folder /nowhere',
      'the host has no folder /var/lib/libvirt/hot',
      'the host has no network device "nobr"',
      'the host has no network device "noeth"',
      'the network "off" is not active',
    ]);

    await virsh(lab, 'net-undefine off; destroy vm; detach-disk vm vdz --config; start vm');
    const impactOf = async (nic: object) =>
      (await project.write(declare({ disks: [{ name: 'data', size: '1MiB' }], interfaces: [nic] })).plan())[0]?.impact;
    expect(await impactOf({ network: 'lan' })).toBe('restart');
    expect(await impactOf({ name: 'renamed', network: 'net' })).toBe('live');
    await project.destroy();
  });

  test('a bridge that does not exist yet is only a warning for a new machine', async () => {
    const vm = domain('vm', { running: true, interfaces: [{ bridge: 'later' }] });
    const project = newProject(lab.env).write({ resources: { net: network('net', 6, { bridge: 'later' }), vm } });
    const { status, stderr } = await project.run('plan');
    expect([status, stderr]).toEqual([0, expect.stringContaining('warning: vm: the host has no network device')]);
  });

  test('a network keeps what was added to it, and is not deleted under a foreign domain or a copy of ours', async () => {
    const declare = (fields: object) => ({
      resources: {
        net: network('net', 6, { mode: 'nat', ...fields }),
        vm: domain('vm', { interfaces: [{ network: 'net', ip: '10.6.0.9' }] }),
      },
    });
    const project = newProject(lab.env).write(declare({ addresses: ['10.6.0.254/24'] }));
    expect((await project.run('apply', '--auto-approve')).stderr).toContain('add "host_addresses: [10.6.0.254]"');
    await edit(
      'net-',
      'net',
      ["<forward mode='nat'/>", "<forward mode='nat'><nat><port start='2000' end='3000'/></nat></forward>"],
      [/(<range .*)\/>/, "$1><lease expiry='2' unit='hours'/></range>"],
      ['</network>', "<ip address='10.9.0.1' prefix='24'/><dns><txt name='k' value='v'/></dns></network>"],
    );
    await virsh(lab, 'net-update', 'net', 'add', 'ip-dhcp-host', "<host mac='52:54:00:00:00:07' ip='10.6.0.7'/>");
    await virsh(lab, 'net-update', 'net', 'add', 'dns-srv', "<srv service='ldap' protocol='tcp'/>");
    const ranges = [{ start: '10.6.0.100', end: '10.6.0.150' }];
    project.write(declare({ host_addresses: ['10.6.0.254'], forward_device: 'lo', dhcp_ranges: ranges }));
    await project.apply('--deny', 'data-loss');
    expect(await virsh(lab, 'net-dumpxml net')).toMatch(
      /dev='lo'.*start='2000'.*<txt.*<srv.*'10.6.0.254'.*10.6.0.150'>\s*<lease expiry='2'.*ip='10.6.0.7'.*'10.9.0.1'/s,
    );
    expect((await extrasOf(project, '--destroy')).sort()).toEqual([
      'net: DHCP reservation for 10.6.0.7',
      'net: setting dns/srv',
      'net: setting dns/txt',
      'net: setting forward/nat/port',
      'net: setting ip/dhcp/range/lease',
      'net: subnet of 10.9.0.1',
    ]);

    for (const [nic, words] of [
      [{ ip: '10.6.0.9' }, 'is used by domain "vm"'],
      [{ ip: '10.6.0.9', model: 'e1000' }, 'the plan deletes the network "net"'],
    ] as const) {
      project.write({ resources: { vm: domain('vm', { interfaces: [{ network: 'net', ...nic }] }) } });
      expect(await project.run('plan')).toMatchObject({ status: 1, stderr: expect.stringContaining(words) });
    }

    await edit('', 'vm', ['<name>vm', '<name>copy'], [/<uuid>.*/, '']);
    const bridge = /Bridge: +(\S+)/.exec(await virsh(lab, 'net-info net'))?.[1];
    await defineDomain('theirs', `<interface type="bridge"><source bridge="${bridge}"/></interface>`);
    expect((await project.run('destroy', '--auto-approve')).stderr).toContain('domain "copy", domain "theirs"');
    await virsh(lab, 'undefine copy; undefine theirs');
    await project.destroy();
  });

  test('another state takes over a domain and its network under other names, and the first forgets them', async () => {
    const declare = (nic: object, imports: boolean) => ({
      resources: {
        net: network('net', 6, { import: imports ? 'net' : undefined }),
        vm: domain('vm', { import: imports ? 'vm' : undefined, interfaces: [{ network: 'net', ...nic }] }),
      },
    });
    const first = newProject(lab.env).write(declare({ name: 'front' }, false));
    await first.apply();
    const before = await virsh(lab, 'domiflist vm');
    const second = newProject(lab.env).write(declare({}, true));
    await second.apply();
    await first.destroy();
    expect([await virsh(lab, 'domiflist vm'), await second.plan()]).toEqual([before, []]);
    await second.destroy();
  });

  test('what import --generate writes for hand-made networks and domains is accepted, and plans no change', async () => {
    const ip = (at: number, inner = '') => `<ip address='10.${at}.0.1' prefix='24'>${inner}</ip>`;
    const host = (name: string) => `<host ip='10.1.0.5'><hostname>${name}</hostname></host>`;
    const range = (at: number) => `<range start='10.${at}.0.9' end='10.${at}.0.99'/>`;
    const networks = {
      macvtap: "<forward mode='bridge'><interface dev='lo'/></forward>",
      vepa: "<forward mode='vepa'><interface dev='lo'/></forward>",
      names: `<dns>${host('api')}${host('api-int')}</dns>${ip(1)}`,
      overlapping: ip(1),
      reserved: ip(2, "<dhcp><host mac='52:54:00:00:00:01' ip='10.2.0.9'/></dhcp>"),
      duid: "<ip family='ipv6' address='fd00::1' prefix='64'><dhcp><range start='fd00::100' end='fd00::1ff'/><host id='0:3:0:1:52:54:0:0:0:1' ip='fd00::9'/></dhcp></ip>",
      second: `${ip(3)}${ip(4, `<dhcp>${range(4)}</dhcp>`)}<ip address='10.3.0.2' prefix='24'/>`,
      gateway: "<domain name='a.test,b'/><ip address='10.5.0.254' netmask='255.255.255.0'/>",
      bare: "<domain name='a.test'/><dns enable='no'/>",
      outside: ip(6, `<dhcp>${range(6)}<host mac='52:54:00:00:00:02' ip='10.7.0.9'/></dhcp>`),
    };
    for (const [name, xml] of Object.entries(networks))
      await withXml('net-define', `<network><name>${name}</name>${xml}</network>`);
    const nics = nicOn('vepa', '<mac address="52:54:00:00:00:03"/>') + nicOn('names') + nicOn('names');
    const drives = `${rawDisk('shared', 'dev="vda"', '<shareable/>')}<disk type="file" device="floppy"><target dev="fda"/></disk>`;
    await defineDomain('one', nics + drives, '<description> two\nlines ${{ x }}</description>');
    // libvirt sorts the controllers that it has added only at the next define.
    await edit('', 'one');
    await defineDomain('twin', nics + rawDisk('odd', 'dev="vda"').replace('raw', 'vmdk'));
    const definitions = async () =>
      (
        await virsh(
          lab,
          `${Object.keys(networks)
            .map((name) => `net-dumpxml ${name};`)
            .join('')} dumpxml one; dumpxml twin`,
        )
      ).replace(/\s*<metadata>.*?<\/metadata>/gs, '');
    const before = await definitions();

    const project = newProject(lab.env);
    const { stderr } = await project.run('import', '--generate', 'libvirt');
    expect(stderr.match(/\w+(?=" is left out)/g)?.sort()).toEqual(['macvtap', 'overlapping', 'vepa']);
    const changes = await project.plan();
    expect(changes.map(({ action, fields }) => [action, fields])).toEqual(Array(9).fill(['import', []]));
    await project.apply();
    expect([await definitions(), await project.plan()]).toEqual([before, []]);
    await project.destroy();
    await virsh(lab, 'net-undefine macvtap; net-undefine vepa; net-undefine overlapping');
    expect(await inventory(lab)).toEqual([]);
  });
});
