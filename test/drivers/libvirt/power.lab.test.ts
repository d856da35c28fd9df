/** The power policy on machines that are neither running nor plainly off. */
import { readdirSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { readLog } from '../../../fixtures/labs/libvirt/guests.ts';
import { outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';

/** A guest that boots at once, and turns itself off when its ACPI power button is pressed. */
const BOOT_CODE = [
  'ba0206 b80001 ef', // Enable the button: write 0x100 to port 0x602.
  'ba0006 fb f4 ed f6c401 74f9', // Halt until bit 8 of port 0x600 is set.
  'ba0406 b80020 ef ebfe', // Power off: write 0x2000 to port 0x604.
];
const GUEST_IMAGE = Buffer.alloc(1 << 20);
GUEST_IMAGE.write(BOOT_CODE.join('').replaceAll(' ', ''), 'hex');
GUEST_IMAGE.write('55aa', 510, 'hex');
const GUEST_DISK = '/var/lib/libvirt/guest.img';

const monitor = (command: string) => `qemu-monitor-command NAME --hmp '${command}'`;

/** Each machine is named for the state that `command` puts it in. The port writes are those that a guest would make. */
const STATES = {
  paused: { command: 'suspend NAME', shown: 'paused (user)' },
  asleep: { command: monitor('o /h 0x604 0x2400'), shown: 'pmsuspended' },
  saved: { command: 'managedsave NAME', shown: 'shut off (saved)' },
  crashed: { command: monitor('o /b 0x505 1'), shown: 'crashed (panicked)' },
};
const NAMES = Object.keys(STATES);

function manifest(fields: object) {
  const machine = (name: string) => ({
    kind: 'libvirt.domain',
    name,
    memory: '32MiB',
    // So that an apply fails, rather than cutting the power of a guest that it did not get to shut down.
    force_off: false,
    shutdown_timeout: '60s',
    disks: [{ path: GUEST_DISK, shareable: true }],
    xml_patch: [
      { path: 'devices', add: '<panic model="isa"/>' },
      { path: 'on_crash', text: 'preserve' },
    ],
    ...fields,
  });
  return { resources: Object.fromEntries(NAMES.map((name) => [name, machine(name)])) };
}

await describeWithLab('libvirt', 'paused, sleeping, saved and crashed machines', (lab) => {
  const ask = (name: string, command: string) => virsh(lab, command.replace('NAME', name));
  const askEach = (command: string) => Promise.all(NAMES.map((name) => ask(name, command)));
  /** libvirt's own record of why each QEMU process of a machine ended. */
  const endings = (name: string) =>
    [...readLog(lab, `libvirt/qemu/${name}.log`).matchAll(/shutting down, reason=(\w+)/g)].map(([, reason]) => reason);

  /** Puts each machine into its state, runs `action`, and returns how its QEMU process ended meanwhile, if it did. */
  async function fromEachState(action: () => Promise<unknown>) {
    const patiently = { timeout: 30_000, interval: 100 };
    const enter = async ([name, { command, shown }]: [string, (typeof STATES)['paused']]) => {
      await expect.poll(() => ask(name, monitor('i /h 0x602')), patiently).toContain('= 0x0100');
      await ask(name, command);
      await expect.poll(() => ask(name, 'domstate NAME --reason'), patiently).toContain(shown);
    };
    await Promise.all(Object.entries(STATES).map(enter));
    const before = NAMES.map((name) => endings(name).length);
    await action();
    return Object.fromEntries(NAMES.map((name, at) => [name, endings(name).slice(before[at]).join()]));
  }

  async function createMachines(resources: object) {
    writeFileSync(outside(lab, GUEST_DISK), GUEST_IMAGE);
    const project = newProject(lab.env).write(resources);
    await project.apply();
    return project;
  }

  test('are started, restarted, stopped and deleted with no power cut, unless they have crashed', async () => {
    const project = await createMachines(manifest({}));
    const cleanly = { paused: 'shutdown', asleep: 'shutdown', saved: '', crashed: 'destroyed' };

    expect(await fromEachState(() => project.apply())).toEqual({ ...cleanly, paused: '', asleep: '' });
    expect(await askEach('domstate NAME --reason')).toEqual([
      'running (unpaused)',
      'running (event wakeup)',
      'running (restored)',
      'running (booted)',
    ]);

    const edit = async () => {
      const planned = await project.write(manifest({ vcpus: 2 })).plan();
      expect(planned.map(({ impact }) => impact)).toEqual(NAMES.map(() => 'restart'));
      await project.apply();
    };
    expect(await fromEachState(edit)).toEqual({ ...cleanly, saved: 'shutdown' });
    expect(await askEach('vcpucount NAME --live --active')).toEqual(['2', '2', '2', '2']);
    expect(await askEach('vcpucount NAME --config --active')).toEqual(['2', '2', '2', '2']);

    expect(await fromEachState(() => project.write(manifest({ vcpus: 2, running: false })).apply())).toEqual(cleanly);
    expect(await askEach('domstate NAME')).toEqual(NAMES.map(() => 'shut off'));
    expect(await ask('saved', 'dominfo NAME')).toMatch(/Managed save: +yes/);
    expect(await project.plan()).toEqual([]);

    await project.write(manifest({ vcpus: 2 })).apply();
    expect(await fromEachState(() => project.destroy())).toEqual(cleanly);
    expect(await virsh(lab, 'list --all --name')).toBe('');
  });

  test('are deleted with no shutdown if no writable disk outlives them', async () => {
    const { resources } = manifest({ disks: [{ path: GUEST_DISK, readonly: true }, { size: '1MiB' }] });
    const project = await createMachines({
      resources: { ...resources, store: { kind: 'libvirt.pool', name: 'default' } },
    });
    expect(await fromEachState(() => project.destroy())).toEqual({
      paused: 'destroyed',
      asleep: 'destroyed',
      saved: '',
      crashed: 'destroyed',
    });
    expect(await virsh(lab, 'list --all --name')).toBe('');
    expect(readdirSync(outside(lab, '/var/lib/libvirt/qemu/save'))).toEqual([]);
  });
});
