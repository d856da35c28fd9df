/** The samples of the conformance suite that hold data, and markers that a snapshot covers. */
import { inLab } from '../../../fixtures/labs/libvirt/guests.ts';
import { ownedDisk } from './markers.ts';
import { samplesWith } from './samples.ts';

const all = samplesWith({ mib: 32, image: async () => Buffer.alloc(1 << 20) });
const titled = (title) => all.find((sample) => sample.title?.includes(title));

export const blankVolume = titled('blank');
export const overlayVolume = titled('overlay');
export const stoppedDomain = titled('stopped, with a seed');

const byteOf = (text) => text.charCodeAt(8);

/** In the data of the root disk, which must not be in use. */
const dataMarker = {
  write: async (lab, id, text) =>
    inLab(lab, 'qemu-io', '-c', `write -P ${byteOf(text)} 0 4k`, await ownedDisk(lab, id)),
  async holds(lab, id, text) {
    const dump = await inLab(lab, 'qemu-io', '-r', '-U', '-c', 'read -v 0 16', await ownedDisk(lab, id));
    return dump.includes(`:  ${byteOf(text).toString(16)} `);
  },
};

export const snapshottedDomain = { ...stoppedDomain, marker: dataMarker };
