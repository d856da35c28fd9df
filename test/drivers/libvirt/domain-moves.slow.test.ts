/** Cold moves of a domain between two labs, and what a plan refuses to move. */
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { filesOf, outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { connect } from '../../../src/drivers/libvirt/api/connect.ts';
import { lackOfCpuModel } from '../../../src/drivers/libvirt/kinds/domain/move/platform.ts';
import { parseXml } from '../../../src/util/xml.ts';
import { describeWithLabs } from '../../support/lab.ts';
import { NVRAM, twoHosts } from './domain-moves.ts';

const STOPPED = { running: false };
const POOL = '/var/lib/libvirt/images/default';

await describeWithLabs(['libvirt', 'libvirt'], 'a domain that moves without a migration', (a, b) => {
  const attach = (scene, xml) =>
    virsh(a, 'attach-device', 'vm', scene.write(xml, 'device.xml').path('device.xml'), '--config');
  const makeVolume = async (lab, name, size) => {
    await virsh(lab, `vol-create-as default ${name} ${size}`);
    onTestFinished(() => virsh(lab, `vol-delete ${name} default`).then(() => undefined));
  };

  test('a running, a paused and a saved guest each shut down, and go on counting on the other host', async () => {
    const scene = await twoHosts(a, b);
    await scene.place('a').apply();
    await scene.countsOn('a');
    const uuid = await virsh(a, 'domuuid vm');
    const plan = (await scene.place('b').ok('plan')).replace(/\s+/g, ' ');
    expect(plan).toMatch(/update vm \S+ \[restart\].* It cannot move live: .* has no migration_address/);
    await scene.apply();
    expect(await scene.boots('b')).toBe(2);

    await virsh(b, 'suspend vm');
    await scene.place('a').apply();
    expect(await scene.boots('a')).toBe(3);

    await virsh(a, 'managedsave vm');
    expect(await scene.place('b').apply()).toContain('resumed from its saved memory');
    expect(await scene.boots('b')).toBe(4);
    await scene.expectOnlyOn('b', uuid);
    expect(await scene.plan()).toEqual([]);
  });

  test('its snapshots and checkpoints go along, and a revert there uses the copies', async () => {
    const scene = await twoHosts(a, b, { cloud_init: undefined, disks: [{ size: '8MiB' }], shutdown_timeout: '1s' });
    const disk = async (lab) => /vda\s+(\S+)/.exec(await virsh(lab, 'domblklist vm'))[1];
    const io = async (lab, command) => inLab(lab, 'qemu-io', '-c', command, await disk(lab));
    await scene.place('a', STOPPED).apply();
    await io(a, 'write -P 1 0 4k');
    await virsh(a, 'snapshot-create-as vm first; snapshot-create-as vm second; snapshot-revert vm first');
    await io(a, 'write -P 2 0 4k');
    const history = (lab) => virsh(lab, 'snapshot-list vm --parent; snapshot-current vm --name');
    const before = await history(a);
    await scene.place('b', STOPPED).apply();
    expect(await history(b)).toBe(before);
    await io(b, 'read -P 2 0 4k');
    await virsh(b, 'snapshot-revert vm second');
    await io(b, 'read -P 1 0 4k');
    expect(await scene.plan()).toEqual([]);

    await virsh(b, 'snapshot-delete vm first --children; start vm');
    await virsh(b, 'checkpoint-create-as vm monday; checkpoint-create-as vm tuesday');
    const checkpoints = await virsh(b, 'checkpoint-list vm --parent');
    await scene.place('a').apply();
    expect(await virsh(a, 'checkpoint-list vm --parent')).toBe(checkpoints);
    await virsh(a, 'checkpoint-delete vm monday');
  });

  test('it takes a new name, more memory and another disk as it moves, with the declared volume that it writes to', async () => {
    const scene = await twoHosts(a, b, { ...STOPPED, firmware: 'uefi', tpm: true });
    const data = (provider) => ({
      data: {
        kind: 'libvirt.volume',
        provider,
        name: 'data.raw',
        format: 'raw',
        size: '1MiB',
        lifecycle: { keep_data: true },
      },
    });
    const disks = (host, ...more) => [
      { base: `\${{ base_${host} }}` },
      { name: 'data', volume: '${{ data }}' },
      ...more,
    ];
    await scene.place('a', { disks: disks('a') }, data('a')).apply();
    await scene.makeFirmwareState('a');
    await filesOf(a).write(`${POOL}/data.raw`, 'rows', 0);
    const [state, uuid] = [await scene.firmwareState('a'), await virsh(a, 'domuuid vm')];
    const edits = { name: 'db', memory: '160MiB', disks: disks('b', { name: 'more', size: '1MiB' }) };
    await scene.place('b', edits, data('b')).apply();
    await scene.expectOnlyOn('b', uuid, 'db');
    expect(await scene.firmwareState('b', 'db')).toEqual(state);
    expect(String(await filesOf(b).read(`${POOL}/data.raw`, 0, 4))).toBe('rows');
    expect(await virsh(b, 'domblklist db; dominfo db')).toMatch(/vdb.*data\.raw.*vdc.*163840 KiB/s);
    await virsh(b, 'start db --paused; destroy db');
    expect(await scene.plan()).toEqual([]);
  });

  test('with undo, the source is kept without autostart, and a move back takes its place', async () => {
    const scene = await twoHosts(a, b, { ...STOPPED, firmware: 'uefi', tpm: true }, { undo: { keep: '7d' } });
    await scene.place('a').apply();
    await scene.makeFirmwareState('a');
    const state = await scene.firmwareState('a');
    await scene.place('b').apply();
    expect(await scene.domains()).toEqual([expect.stringMatching(/^a vmctl-trash-vm-/), 'b vm']);
    expect(await scene.domains('--all --autostart')).toEqual(['b vm']);
    await scene.place('a').apply();
    expect(await scene.domains()).toEqual(['a vm', expect.stringMatching(/^b vmctl-trash-vm-/)]);
    await scene.ok('trash', 'empty', '--auto-approve');
    await scene.expectOnlyOn('a', await virsh(a, 'domuuid vm'));
    expect(await scene.firmwareState('a')).toEqual(state);
  });

  test('a file that is not copied must be on the target: the very same one if the guest writes to it', async () => {
    const shared = mkdtempSync('/tmp/vmctl-shared-');
    onTestFinished(() => rmSync(shared, { recursive: true }));
    const scene = await twoHosts(a, b, STOPPED);
    await scene.place('a').apply();
    for (const name of ['own.raw', 'tools.iso']) await makeVolume(a, name, '1M');
    await virsh(a, `attach-disk vm ${POOL}/own.raw vdb --config`);
    const cdroms = [{ volume: 'tools.iso' }];
    await scene.place('a', { cdroms }).apply();
    await makeVolume(b, 'tools.iso', '2M');
    const refusal = await scene.place('b', { cdroms }).refusal();
    expect(refusal).toMatch(/disk vdb is \S+own\.raw, which the target lacks/);
    expect(refusal).toMatch(/tools\.iso on the target has another size/);
    await makeVolume(b, 'own.raw', '1M');
    expect(await scene.refusal()).toMatch(/own\.raw, which is not known to be the same file on the target/);

    // The labs share all other folders of this machine.
    writeFileSync(`${shared}/both.raw`, Buffer.alloc(1 << 20));
    for (const lab of [a, b]) {
      await virsh(lab, `pool-create-as shared dir --target ${shared}`);
      onTestFinished(() => virsh(lab, 'pool-destroy shared').then(() => undefined));
    }
    await virsh(
      a,
      `detach-disk vm vdb --config; attach-disk vm ${shared}/both.raw vdb --config; vol-resize tools.iso 2M default`,
    );
    await scene.apply();
    expect(await virsh(b, 'domblklist vm')).toMatch(/vdb\s+\S+both\.raw.*tools\.iso/s);
    expect(await scene.plan()).toEqual([]);
  });

  test('a plan names each device that cannot go along', async () => {
    const scene = await twoHosts(a, b, STOPPED);
    await scene.place('a').apply();
    const secret = '11111111-2222-3333-4444-555555555555';
    for (const xml of [
      "<hostdev mode='subsystem' type='usb'><source><vendor id='0x1234'/><product id='0xbeef'/></source></hostdev>",
      "<interface type='network'><source network='elsewhere'/><filterref filter='strict'/></interface>",
      `<disk type='network'><source protocol='rbd' name='a/b'><auth username='u'><secret type='ceph' uuid='${secret}'/></auth></source><target dev='vdz'/></disk>`,
    ])
      await attach(scene, xml);
    await virsh(a, 'snapshot-create-as vm outer --disk-only --diskspec vdz,snapshot=no');
    const refusal = await scene.place('b').refusal('apply', '--auto-approve');
    for (const part of [
      'its host device 1234:beef is hardware of this host',
      'the target has no network "elsewhere"',
      'the target lacks the network filter "strict"',
      `the target lacks the secret ${secret} of its disk vdz`,
      'its external snapshot "outer" cannot move',
    ])
      expect(refusal).toContain(part);
    expect(await scene.domains('--all --autostart')).toEqual(['a vm']);
  });

  test('a CPU model is compared with what the target offers', async () => {
    const signal = new AbortController().signal;
    const real = { client: await connect({ uri: b.env.LIBVIRT_DEFAULT_URI }, signal, () => {}) };
    onTestFinished(() => real.client.close());
    // Both labs have the same CPU, so a source with a better one is a mock.
    const better = { client: { call: async () => 2 } };
    const domain = (model) =>
      parseXml(
        `<domain type='qemu'><os><type arch='x86_64' machine='q35'/></os><cpu check='partial'><model>${model}</model></cpu></domain>`,
      );
    expect(await lackOfCpuModel(better, real, domain('Skylake-Server'))).toContain('avx512f');
    expect(await lackOfCpuModel(better, real, domain('qemu64'))).toBeUndefined();
    expect(await lackOfCpuModel(real, real, domain('Skylake-Server'))).toBeUndefined();
  });

  test("it never takes the place of a stranger's domain or NVRAM", async () => {
    const scene = await twoHosts(a, b, { ...STOPPED, firmware: 'uefi' });
    await scene.place('a').apply();
    const [uuid, [mac]] = [await virsh(a, 'domuuid vm'), /52:54\S+/.exec(await virsh(a, 'domiflist vm'))];
    const stranger = async (inside) => {
      const xml = `<domain type='qemu'><name>other</name><memory>1024</memory><os><type>hvm</type></os>${inside}</domain>`;
      await virsh(b, 'define', scene.write(xml, 'other.xml').path('other.xml'));
      return scene
        .place('b')
        .refusal()
        .finally(() => virsh(b, 'undefine other'));
    };
    expect(await stranger(`<uuid>${uuid}</uuid>`)).toContain('the domain "other" on the target has its UUID');
    expect(await stranger(`<devices><interface type='user'><mac address='${mac}'/></interface></devices>`)).toContain(
      `the domain "other" on the target has its MAC ${mac}`,
    );
    const nvram = outside(b, `${NVRAM}/vm_VARS.fd`);
    mkdirSync(outside(b, NVRAM), { recursive: true });
    writeFileSync(nvram, 'not ours');
    expect(await scene.refusal().finally(() => rmSync(nvram))).toContain(`the target already has ${NVRAM}/vm_VARS.fd`);
  });
});
