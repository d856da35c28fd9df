/** Samples of the edits that keep a libvirt domain where it is. */
import { expect } from 'vitest';
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { inventory, virsh, virshLines } from '../../../fixtures/labs/libvirt/witness.ts';
import type { MoveSample } from '../../support/conformance-move.ts';
import { machine, store } from './disks.ts';
import { domainMarker } from './markers.ts';

export function sampleOf(lab, title, sides, check = async (_side) => {}): MoveSample {
  const nameOf = (side) => sides[side].name ?? 'vm';
  let identity = '';
  const identityOf = async (side) => String((await virsh(lab, 'dumpxml', nameOf(side))).match(/<uuid>.*|<mac .*/g));
  return {
    title,
    crashSample: 1,
    impact: 'restart',
    env: () => lab.env,
    manifest: (side, lifecycle) => ({
      resources: {
        store,
        subject: machine({
          running: true,
          disks: [{ size: '16MiB' }],
          interfaces: [{ user: true }],
          lifecycle,
          ...sides[side],
        }),
      },
    }),
    // A file keeps the name that its domain had when it was made.
    inventory: async () =>
      (await inventory(lab)).map((line) => line.replace(/\b(vm|renamed)-(?=cloud_init)/, '')).sort(),
    async write(side, text) {
      identity = await identityOf(side);
      await domainMarker.write(lab, nameOf(side), text);
    },
    async verify(side, text) {
      expect(await virshLines(lab, 'list', '--name')).toEqual([nameOf(side)]);
      expect(await identityOf(side)).toBe(identity);
      expect(await domainMarker.holds(lab, (await virsh(lab, 'domuuid', nameOf(side))).trim(), text)).toBe(true);
      await check(side);
    },
  };
}

export const renameSample = (lab) =>
  sampleOf(lab, 'a new name', { before: {}, after: { name: 'renamed' } }, async (side) => {
    const name = side === 'before' ? 'vm' : 'renamed';
    expect(await virsh(lab, 'dumpxml', name)).toContain(`/${name}.vmctl-console.log`);
  });

export const reseedSample = (lab) =>
  sampleOf(
    lab,
    'new first-boot data',
    { before: { cloud_init: { user: 'before' } }, after: { cloud_init: { user: 'after' } } },
    async (side) => {
      const [seed] = /\/\S+cloud_init\S+/.exec(await virsh(lab, 'domblklist', 'vm'));
      expect(await inLab(lab, 'grep', '-a', 'name: ', seed)).toContain(`name: ${side}`);
    },
  );
