import { randomBytes } from 'node:crypto';
import { readFileSync, truncateSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Crash, emptyTrashIn, undoIn } from '../../../fixtures/in-process.ts';
import { script } from '../../../fixtures/labs/libvirt/lab.ts';
import { inventory, outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { LibvirtClient } from '../../../src/drivers/libvirt/api/client.ts';
import { LibvirtError } from '../../../src/drivers/libvirt/api/rpc/errors.ts';
import { domains, pools, volumes } from '../../../src/drivers/libvirt/api/rpc/procedures.ts';
import { shortToken } from '../../../src/sdk/index.ts';
import { HostError } from '../../../src/util/errors.ts';
import { Case } from '../../support/conformance.ts';
import { describeWithLab } from '../../support/lab.ts';
import { domainMarker, ownedDisk, volumeMarker } from './markers.ts';

const store = { kind: 'libvirt.pool', name: 'default' };
const base = { kind: 'libvirt.volume', name: 'one', size: '8MiB' };
const net = { kind: 'libvirt.network', name: 'net', mode: 'isolated', addresses: ['10.6.0.0/24'] };
const root = { size: '8MiB' };
const extra = { name: 'extra', size: '8MiB' };
const FOLDER = '/var/lib/libvirt/images/default';

/** Applies, and crashes when the step has made its call, or `before` it does. */
async function crashIn(run: Case, address: string, step: RegExp, when: 'before' | 'after' = 'after') {
  let dead = false;
  const onCommit = async ({ journal }, write) => {
    const reached = !dead && journal?.address === address && step.test(journal.step);
    if (reached && when === 'before') await write();
    dead ||= reached && (when === 'before' || journal.event === 'done');
    if (dead) throw new Crash();
    await write();
  };
  await expect(run.apply({ parallelism: 1, onCommit })).rejects.toThrow('simulated crash');
}

const impactsOf = async (run: Case) =>
  Object.fromEntries((await run.plan()).changes.map(({ address, impact }) => [address, impact]));

await describeWithLab('libvirt', 'changing course', (lab) => {
  const open = (kind: string, fields: object, needs: object = {}) =>
    new Case(
      lab,
      { inventory, crashSample: 0 },
      { kind, fields: { ...fields }, needs: { store, ...needs }, verify: async () => {} },
    ).open();
  /** With no system on its disk, the guest ignores every request. */
  const openDomain = (fields: object, needs?: object) =>
    open('libvirt.domain', { name: 'vm', memory: '64MiB', shutdown_timeout: '100ms', disks: [root], ...fields }, needs);

  /** Applies, marks the root disk, and returns a check that the domain and its disk are still the same. */
  async function applyAndMark(run: Case) {
    await run.apply();
    const id = await run.id();
    await domainMarker.write(lab, id, 'kept');
    return async () => expect([await run.id(), await domainMarker.holds(lab, id, 'kept')]).toEqual([id, true]);
  }

  test('an interrupted hot-plug is reverted, with a restart once the guest has refused to release the disk', async () => {
    const run = await openDomain({});
    const expectIntact = await applyAndMark(run);
    run.declare({ disks: [root, extra] });
    await crashIn(run, 'subject', /^plug/);
    run.declare({});
    expect(await impactsOf(run)).toMatchObject({ subject: 'live' });
    await expect(run.apply()).rejects.toThrow();
    expect(await virsh(lab, 'domblklist vm')).toContain('extra');
    expect(await impactsOf(run)).toMatchObject({ subject: 'restart' });
    await run.converge();
    expect(await virsh(lab, 'domblklist vm')).not.toContain('extra');
    await expectIntact();
    await run.destroy();
  });

  test('a disk that was only plugged in keeps its target when another is added before it', async () => {
    const run = await openDomain({ max_vcpus: 2 });
    const expectIntact = await applyAndMark(run);
    const started = await virsh(lab, 'domid vm');
    run.declare({ disks: [root, extra] });
    await crashIn(run, 'subject', /^plug/);
    const disks = [root, { ...extra, name: 'other' }, extra];
    run.declare({ disks });
    await run.converge();
    for (const flag of ['', '--inactive'])
      expect(await virsh(lab, `domblklist vm ${flag}`)).toMatch(/vdb .*-extra-.*\s+vdc .*-other-/);
    expect(await virsh(lab, 'domid vm')).toBe(started);

    run.declare({ disks, vcpus: 2 });
    await crashIn(run, 'subject', /^set vcpus/);
    run.declare({ disks });
    expect(await impactsOf(run)).toEqual({ subject: 'restart' });
    await run.converge();
    expect(await virsh(lab, 'vcpucount vm --live --active')).toBe('1');
    await expectIntact();
    await run.destroy();
  });

  test.each([
    ['a disk is dropped', { disks: [root] }, 2],
    ['the ip is dropped', { interfaces: [{ network: 'net' }] }, 0],
  ])('a reservation that only the stored network got is settled when %s', async (_, edit, count) => {
    const interfaces = [{ network: 'net', ip: '10.6.0.9' }];
    const run = await openDomain({ running: false, disks: [root, extra], interfaces }, { net });
    await crashIn(run, 'subject', /^reserve/);
    await virsh(lab, `net-update net delete ip-dhcp-host "<host ip='10.6.0.9'/>" --live`);
    run.declare(edit);
    await run.converge();
    const xml = await virsh(lab, 'net-dumpxml net; net-dumpxml net --inactive');
    expect(xml.match(/<host .*10.6.0.9/g) ?? []).toHaveLength(count);
    await run.destroy();
  });

  test('an interrupted create goes on with a new base image', async () => {
    const run = await openDomain(
      { running: false, disks: [{ base: '${{ base }}' }] },
      { base, next: { ...base, name: 'two' } },
    );
    await crashIn(run, 'subject', /^define/);
    run.declare({ disks: [{ base: '${{ next }}' }] });
    await run.converge();
    expect(await virsh(lab, 'vol-dumpxml', await ownedDisk(lab, 'vm'))).toContain(`<path>${FOLDER}/two<`);
    await run.destroy();
  });

  test('a resumed create starts the machine once, as the manifest now has it', async () => {
    const run = await openDomain({ lifecycle: { ignore_changes: ['running'] } });
    await crashIn(run, 'subject', /^define/);
    run.declare({ memory: '96MiB' });
    const steps: string[] = [];
    await run.converge(undefined, { onEvent: (event) => event.type === 'step' && steps.push(event.step) });
    expect(steps).toEqual(['redefine', 'start']);
    expect(await virsh(lab, 'dominfo vm')).toMatch(/running.*Max memory: +98304/s);
    await run.destroy();
  });

  test('create_before_destroy is reverted to the old machine, after a crash or a refused definition', async () => {
    const lifecycle = { create_before_destroy: true };
    const run = await openDomain({ running: false, disks: [{ base: '${{ base }}' }], lifecycle }, { base });
    const expectIntact = await applyAndMark(run);
    const before = await run.inventory();
    for (const fail of [() => crashIn(run, 'base', /^create/), () => expect(run.apply()).rejects.toThrow()]) {
      run.declare({ name: 'vm2', xml_patch: [{ path: 'on_crash', text: 'typo' }] }, { base: { name: 'two' } });
      await fail();
      run.declare({});
      await run.converge();
      await expectIntact();
      expect(await run.inventory()).toEqual(before);
    }
    await run.destroy();
  });

  test('a machine that was deleted by mistake is made again on its disk', async () => {
    const run = await openDomain({ running: false });
    await applyAndMark(run);
    run.declare(undefined);
    await crashIn(run, 'subject', /^undefine/);
    run.declare({});
    expect(Object.values(await impactsOf(run))).not.toContain('data-loss');
    await run.converge();
    expect(await domainMarker.holds(lab, await run.id(), 'kept')).toBe(true);
    await run.destroy();
  });

  test('a disk that is newer than a restored state stays in its machine', async () => {
    const run = await openDomain({ running: false });
    await run.apply();
    await run.project.ok('state', 'backup', 'older.db');
    run.declare({ disks: [root, extra] });
    await run.apply();
    await volumeMarker.write(lab, await ownedDisk(lab, 'vm', 'extra'), 'kept');
    await run.project.ok('state', 'restore', 'older.db');
    await run.converge();
    expect(await volumeMarker.holds(lab, await ownedDisk(lab, 'vm', 'extra'), 'kept')).toBe(true);
    await run.destroy();
  });

  const image = randomBytes(1 << 20);
  const path = `${FOLDER}/data`;
  const fills = [
    ['upload', { source: 'image' }, {}],
    [
      'copy',
      { clone: 'original', format: 'raw' },
      { original: { ...base, name: 'original', size: null, source: 'image' } },
    ],
  ] as const;

  test.each(fills)(
    'a restored state does not repeat the %s of a volume that was used since',
    async (step, fields, needs) => {
      const run = await open('libvirt.volume', { name: 'data', ...fields }, needs);
      run.project.write(image, 'image');
      await crashIn(run, 'subject', new RegExp(step), 'before');
      await run.project.ok('state', 'backup', 'older.db');
      await run.apply();
      await volumeMarker.write(lab, path, 'kept');
      // As when a disk is compacted: its length no longer shows that it is whole.
      truncateSync(outside(lab, path), image.length / 2);
      await run.project.ok('state', 'restore', 'older.db');
      await run.converge();
      expect(await volumeMarker.holds(lab, path, 'kept')).toBe(true);
      await run.destroy();
    },
  );

  test.each(fills)(
    'an unfinished %s is repeated, or leaves nothing if the volume is dropped',
    async (step, fields, needs) => {
      const run = await open('libvirt.volume', { name: 'data', ...fields }, needs);
      run.project.write(image, 'image');
      const interrupt = async () => {
        run.declare({});
        await crashIn(run, 'subject', new RegExp(step), 'before');
        const token = (await run.record())?.token ?? '';
        await virsh(lab, `vol-create-as default vmctl-unfinished-${shortToken(token)} 512`);
        await volumeMarker.write(lab, path, 'half');
        truncateSync(outside(lab, path), image.length);
      };
      await interrupt();
      await run.converge();
      expect(readFileSync(outside(lab, path)).equals(image)).toBe(true);
      expect((await run.inventory()).join()).not.toContain('unfinished');
      run.declare(undefined);
      await run.apply();

      await interrupt();
      await virsh(lab, 'vol-delete', path);
      await run.destroy();
    },
  );

  /** Lets `intercept` answer the calls of the daemon, or pass them on. */
  function interceptCalls(intercept) {
    const { call } = LibvirtClient.prototype;
    const spy = vi.spyOn(LibvirtClient.prototype, 'call').mockImplementation(function (procedure, args) {
      return intercept(procedure, args, () => call.call(this, procedure, args));
    });
    onTestFinished(() => spy.mockRestore());
    return spy;
  }

  /**
   * The lab has no device mapper, so the daemon's answers are rewritten: its folder is a pool of this type, and its
   * files are devices, which have keys of their own and cannot be resized.
   */
  function pretendType(type: string) {
    interceptCalls(async (procedure, _, pass) => {
      if (procedure === volumes.resize) throw new LibvirtError(3, 'storage pool does not support changing capacity');
      const answer = await pass();
      if (procedure === pools.xml) return answer.replace("type='dir'", `type='${type}'`);
      if (procedure === volumes.xml) return answer.replace("type='file'", "type='block'");
      return procedure === pools.volumes ? answer.map((one) => ({ ...one, key: `uuid-of-${one.name}` })) : answer;
    });
  }

  async function pretendPool(type: string) {
    await virsh(lab, `pool-define-as default dir --target ${FOLDER}; pool-start default --build`);
    onTestFinished(() => virsh(lab, 'pool-destroy default; pool-delete default; pool-undefine default'));
    pretendType(type);
  }

  test('a logical clone is made at its size, and its running guest is told once lvextend has grown it', async () => {
    await pretendPool('logical');
    const data = { kind: 'libvirt.volume', name: 'data', clone: '${{ base }}', format: 'raw', size: '12MiB' };
    const needs = { store: undefined, base: { ...base, format: 'raw' }, data };
    // The machine is not in the manifest, which would attach the file as a device.
    const run = await open('libvirt.network', { name: 'net', mode: 'isolated' }, needs);
    await run.converge();
    const disk = `<disk><driver type="raw"/><source file="${path}"/><target dev="vda"/></disk>`;
    const head = '<name>vm</name><memory>32768</memory><os><type>hvm</type></os>';
    run.project.write(`<domain type="qemu">${head}<devices>${disk}</devices></domain>`, 'vm.xml');
    await virsh(lab, 'create', run.project.path('vm.xml'));
    const guestSees = async () =>
      /"virtual-size": ?(\d+)/.exec(await virsh(lab, 'qemu-monitor-command vm query-block'))[1] / 2 ** 20;
    expect(await guestSees()).toBe(12);

    run.declare({}, { data: { size: '18MiB' } });
    await expect(run.plan()).rejects.toThrow('cannot grow a logical volume');
    truncateSync(outside(lab, path), 20 << 20);
    expect(await guestSees()).toBe(12);
    await run.converge();
    expect(await guestSees()).toBe(20);
    await virsh(lab, 'destroy vm');
    await run.destroy();
  });

  test('a size that is first given after an import and an lvextend is still an update, to tell the guest', async () => {
    await pretendPool('logical');
    await virsh(lab, 'vol-create-as default data 12MiB');
    const run = await open('libvirt.volume', { name: 'data', source: 'image', import: 'data' }, { store: undefined });
    run.project.write(Buffer.alloc(1 << 20), 'image');
    await run.converge();
    truncateSync(outside(lab, path), 20 << 20);
    run.declare({ size: '20MiB' });
    expect(await impactsOf(run)).toEqual({ subject: 'live' });
    await run.converge();
  });

  test('a logical pool is deleted with its volumes, although their keys are not their paths', async () => {
    const run = await open('libvirt.volume', { name: 'data', size: '1MiB', format: 'raw' });
    await run.apply();
    pretendType('logical');
    await run.apply({ destroy: true });
    expect(await virsh(lab, 'pool-list --all --name')).toBe('');
  });

  test('a kept logical volume gives up its name, and comes back with its data', async () => {
    await pretendPool('logical');
    const run = await open('libvirt.volume', { name: 'data', size: '1MiB', format: 'raw' }, { store: undefined });
    run.undo = { keep: '7d' };
    run.declare({});
    await run.apply();
    await volumeMarker.write(lab, path, 'mine');
    await run.apply({ replace: ['subject'] });
    expect(await volumeMarker.holds(lab, path, 'mine')).toBe(false);
    await run.apply({}, undoIn);
    expect(await volumeMarker.holds(lab, path, 'mine')).toBe(true);
    await run.apply({ destroy: true });
    await run.apply({}, emptyTrashIn);
    expect(await virsh(lab, 'vol-list default')).toBe('');
  });

  test('a pool that is neither a folder nor logical is refused at plan, but only warned of for a raw volume', async () => {
    await pretendPool('rbd');
    const run = await open('libvirt.volume', { name: 'data', size: '1MiB' }, { store: undefined });
    await expect(run.plan()).rejects.toThrow('is of type rbd');
    run.declare({ format: 'raw' });
    expect((await run.plan()).diagnostics).toMatchObject([
      { severity: 'warning', message: expect.stringContaining('type rbd') },
    ]);
  });

  test('a logical volume is filled although its create completed late, after its flag was removed', async () => {
    await pretendPool('logical');
    const run = await open('libvirt.volume', { name: 'data', source: 'image' }, { store: undefined });
    run.project.write(image, 'image');
    await crashIn(run, 'subject', /^create/);
    await virsh(lab, 'vol-delete', path);
    run.declare(undefined);
    await run.apply();
    expect(await virsh(lab, 'vol-list default')).not.toContain('unfinished');
    await virsh(lab, `vol-create-as default data ${image.length}`);
    run.declare({});
    await run.converge();
    expect(readFileSync(outside(lab, path)).equals(image)).toBe(true);
    await run.destroy();
  });

  test('a roll that stopped at node 0 is reverted, and nodes 1 and 2 are not touched', async () => {
    const nodes = { count: 3, name: 'vm${{ index }}', disks: [{ base: '${{ base }}' }], lifecycle: { rolling: 1 } };
    const run = await openDomain(nodes, { base });
    await run.apply();
    const before = await run.inventory();
    for (const name of ['vm1', 'vm2']) await volumeMarker.write(lab, await ownedDisk(lab, name), name);
    const others = () => virsh(lab, 'domid vm1; domuuid vm1; domblklist vm1; domid vm2; domuuid vm2; domblklist vm2');
    const untouched = await others();

    run.declare({}, { base: { name: 'two' } });
    await crashIn(run, 'subject[0]', /^start/);
    expect(await virsh(lab, 'dumpxml vm0')).toContain(`${FOLDER}/two`);
    run.declare({});
    expect(Object.keys(await impactsOf(run)).join()).not.toMatch(/subject\[[12]\]/);
    await run.converge();

    expect(await virsh(lab, 'dumpxml vm0')).toContain(`${FOLDER}/one`);
    expect([await others(), await run.inventory()]).toEqual([untouched, before]);
    for (const name of ['vm1', 'vm2'])
      expect(await volumeMarker.holds(lab, await ownedDisk(lab, name), name)).toBe(true);
    await run.destroy();
  });

  test('guests rejoin a restarted network through another bridge, which a cut-off run does not leave behind', async () => {
    const interfaces = [{ network: 'net' }, { bridge: 'lan0' }];
    const run = await openDomain({ interfaces }, { net: { ...net, bridge: 'lan0' } });
    await run.apply();
    const links = () => virsh(lab, 'domid vm; domiflist vm; net-list --all --name');
    const before = await links();
    const cutOffOnDetour = async (domain: string) => {
      const spy = interceptCalls(async (procedure, _, pass) => {
        const answer = await pass();
        if (procedure === domains.updateDevice) throw new HostError('cut off', 'unknown');
        return answer;
      });
      run.declare({}, { net: { domain } });
      await expect(run.apply()).rejects.toThrow();
      spy.mockRestore();
      // libvirt 11 attaches a tap device again only if the name of its bridge changes.
      expect(await links()).toMatch(/vnet\d+ +bridge +vd-/);
    };

    await cutOffOnDetour('one.test');
    run.declare({});
    await run.converge();
    expect(await links()).toBe(before);
    expect((await script('exec', lab.directory, 'ip', 'link', 'show', 'master', 'lan0')).match(/vnet/g)).toHaveLength(
      2,
    );
    await cutOffOnDetour('two.test');
    await run.destroy();
  });

  test('a guest that cannot be reconnected is named, and does not keep the others off a restarted network', async () => {
    const interfaces = [{ network: 'net' }];
    const other = { kind: 'libvirt.domain', name: 'other', memory: '64MiB', interfaces };
    const run = await openDomain({ interfaces }, { net: { ...net, bridge: 'lan0' }, other });
    await run.apply();
    const plugged = async () =>
      (await script('exec', lab.directory, 'ip', 'link', 'show', 'master', 'lan0')).match(/vnet/g)?.length;
    let first: string;
    const spy = interceptCalls(async (procedure, args, pass) => {
      if (procedure !== domains.updateDevice) return pass();
      first ??= args.domain.name;
      if (args.domain.name === first) throw new LibvirtError(68, 'cannot acquire state change lock');
      return pass();
    });
    run.declare({}, { net: { domain: 'one.test' } });
    const failures = [];
    const onEvent = (event) => event.type === 'failed' && failures.push(event.message);
    await expect(run.apply({ onEvent })).rejects.toThrow();
    expect([failures, await plugged()]).toEqual([[expect.stringContaining(`"${first}" is not connected`)], 1]);
    spy.mockRestore();
    await run.converge();
    expect(await plugged()).toBe(2);
    await run.destroy();
  });

  test('a disk that was planned as blank is not deleted once it has been written to', async () => {
    const run = await openDomain({ interfaces: [{ bridge: 'missing' }] });
    await expect(run.apply()).rejects.toThrow();
    const disk = await ownedDisk(lab, 'vm');
    run.declare({ interfaces: [] });
    const onPlan = () => script('exec', lab.directory, 'qemu-io', '-c', 'write 0 512', disk);
    await expect(run.apply({ onPlan })).rejects.toThrow();
    expect(await virsh(lab, 'vol-list default')).toContain(disk);
    expect(await impactsOf(run)).toMatchObject({ 'subject.disks["root"]': 'data-loss' });
    await run.destroy();
  });

  test("a network's MTU restarts the guests that take it from the network", async () => {
    const own = { kind: 'libvirt.domain', name: 'own', memory: '64MiB', interfaces: [{ network: 'net', mtu: 1300 }] };
    const run = await openDomain({ interfaces: [{ network: 'net' }] }, { net, own });
    await run.apply();
    run.declare({}, { net: { mtu: 1500 } });
    expect(await impactsOf(run)).toEqual({ net: 'live' });
    run.declare({}, { net: { mtu: 9000 } });
    expect(await impactsOf(run)).toEqual({ net: 'live', subject: 'restart' });
    await run.converge();
    const tap = /vnet\d+/.exec(await virsh(lab, 'domiflist vm'))?.[0] ?? '';
    expect(await script('exec', lab.directory, 'ip', 'link', 'show', tap)).toContain('mtu 9000');
    await run.destroy();
  });
});
