/** What the tests of moving a domain between two labs share. */
import { existsSync, readFileSync } from 'node:fs';
import { expect, onTestFinished } from 'vitest';
import { COUNTER, countsIn, countsOnDisk } from '../../../fixtures/guests/counter.ts';
import { tinyGuest } from '../../../fixtures/guests/tiny.ts';
import { inLab, readLog } from '../../../fixtures/labs/libvirt/guests.ts';
import { providersOf } from '../../../fixtures/labs/libvirt/pair.ts';
import { filesOf, inventory, outside, virsh, virshLines } from '../../../fixtures/labs/libvirt/witness.ts';
import { newProject } from '../../support/lab.ts';
import { PATIENCE } from './undo.ts';

export const NVRAM = '/var/lib/libvirt/qemu/nvram';
/** OVMF never writes to this part of its variables. */
const SPARE_NVRAM = 0x40010;
let logs = 0;

export const otherThan = (host) => (host === 'a' ? 'b' : 'a');

/** A project with a pool, a network and the tiny guest's image on each of the hosts `a` and `b`. */
export async function twoHosts(a, b, fields = {}, { live = false, undo = undefined, target = {} } = {}) {
  const labs = { a, b };
  const project = newProject().write(readFileSync(await tinyGuest()), 'tiny.qcow2');
  const log = `counter-${process.pid}-${logs++}.log`;
  const needsOn = (provider) => ({
    [`store_${provider}`]: { kind: 'libvirt.pool', provider, name: 'default' },
    [`net_${provider}`]: { kind: 'libvirt.network', provider, name: 'net', addresses: ['10.7.0.0/24'] },
    [`base_${provider}`]: { kind: 'libvirt.volume', provider, name: 'base.qcow2', source: 'tiny.qcow2' },
  });
  const scene = Object.assign(project, {
    labs,
    settings: { live, target },

    /** `fields` and `edits` may be functions of the host. */
    place(provider, edits = {}, resources = {}) {
      const vm = {
        ...{ kind: 'libvirt.domain', provider, name: 'vm', memory: '128MiB', autostart: true },
        lifecycle: { keep_data: true },
        disks: [{ base: `\${{ base_${provider} }}` }],
        interfaces: [{ network: `\${{ net_${provider} }}`, ip: '10.7.0.9' }],
        serial_log: `/var/log/${log}`,
        cloud_init: { user_data: COUNTER },
        ...fields,
        ...edits,
      };
      const providers = providersOf(a, b, scene.settings);
      Object.assign(providers.b, scene.settings.target);
      return project.write({ undo, providers, resources: { ...needsOn('a'), ...needsOn('b'), ...resources, vm } });
    },

    change: async () => (await project.plan()).find(({ address }) => address === 'vm'),

    /** What a plan that must fail says, on one line. */
    async refusal(...args) {
      const { status, stderr } = await project.run(...(args.length > 0 ? args : ['plan']));
      return status === 1 ? stderr.replace(/\s+/g, ' ') : `exited with ${status}`;
    },

    /** As in `["a vm"]`. */
    async domains(filter = '--all') {
      const on = async (host) =>
        (await virshLines(labs[host], `list ${filter} --name`)).map((name) => `${host} ${name}`);
      return [...(await on('a')), ...(await on('b'))];
    },

    printed: (host) => countsIn(readLog(labs[host], log)),

    async countsOn(host) {
      const before = scene.printed(host).length;
      await expect.poll(() => scene.printed(host).length, PATIENCE).toBeGreaterThan(before);
    },

    /** Checks that the guest counts there, and that its disk has every count that it has printed anywhere. Returns its boots. */
    async boots(host, name = 'vm') {
      await scene.countsOn(host);
      await virsh(labs[host], 'suspend', name);
      const printed = [...scene.printed('a'), ...scene.printed('b')];
      const image = /vda\s+(\S+)/.exec(await virsh(labs[host], 'domblklist', name))[1];
      const stored = await countsOnDisk((...args) => inLab(labs[host], 'qemu-img', ...args), image);
      await virsh(labs[host], 'resume', name);
      expect(stored.map(({ count }) => count)).toEqual(stored.map((_, at) => at + 1));
      expect(printed.filter(({ count, boot }) => stored[count - 1]?.boot !== boot)).toEqual([]);
      return new Set(stored.map(({ boot }) => boot)).size;
    },

    /** Has a stopped domain make its NVRAM and TPM state, and marks the NVRAM. */
    async makeFirmwareState(host) {
      await virsh(labs[host], 'start vm --paused; destroy vm');
      await filesOf(labs[host]).write(`${NVRAM}/vm_VARS.fd`, 'our NVRAM', SPARE_NVRAM);
    },

    /** The mark in the NVRAM, and the public endorsement key of the TPM. */
    async firmwareState(host, name = 'vm') {
      const files = filesOf(labs[host]);
      const uuid = await virsh(labs[host], 'domuuid', name);
      const tpm = await files.read(`/var/lib/libvirt/swtpm/${uuid}/tpm2/tpm2-00.permall`);
      const modulus = tpm.indexOf('0282010100', 0, 'hex');
      expect(modulus).toBeGreaterThan(0);
      const nvram = String(await files.read(`${NVRAM}/${name}_VARS.fd`, SPARE_NVRAM, 9));
      return { nvram, key: tpm.toString('hex', modulus, modulus + 256) };
    },

    /** Checks that this host has the machine, and that nothing of it is left on the other. */
    async expectOnlyOn(host, uuid, name = 'vm') {
      const other = labs[otherThan(host)];
      expect(await scene.domains()).toEqual([`${host} ${name}`]);
      expect(await scene.domains('--all --autostart')).toEqual([`${host} ${name}`]);
      expect(await virsh(labs[host], 'domuuid', name)).toBe(uuid);
      expect(await virsh(labs[host], 'net-dumpxml net')).toContain("ip='10.7.0.9'");
      expect(await virsh(other, 'net-dumpxml net')).not.toContain('10.7.0.9');
      expect(await inventory(other)).toEqual([
        'file default/base.qcow2',
        'folder default',
        'network net',
        'pool default',
      ]);
      for (const path of [`${NVRAM}/vm_VARS.fd`, `/var/lib/libvirt/swtpm/${uuid}`])
        expect(existsSync(outside(other, path)), path).toBe(false);
    },
  });
  onTestFinished(async () => {
    for (const lab of [a, b])
      for (const name of await virshLines(lab, 'list --name')) await virsh(lab, 'destroy', name);
    await project.run('destroy', '--auto-approve');
    if (undo) await project.run('trash', 'empty', '--auto-approve');
  });
  return scene;
}
