/** Markers in the files of a lab's volumes. */
import { closeSync, existsSync, openSync, readdirSync, readSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import type { RunningLab } from '../../../fixtures/labs/labs.ts';
import { outside, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import type { Marker } from '../../support/conformance.ts';

/** In a qcow2 file this is unused room after the header, so it can be written while QEMU has the file open. */
const OFFSET = 32_768;

function withFile<T>(path: string, work: (file: number) => T): T {
  const file = openSync(path, 'r+');
  try {
    return work(file);
  } finally {
    closeSync(file);
  }
}

function fileHolds(path: string, text: string) {
  const found = Buffer.alloc(text.length);
  if (existsSync(path)) withFile(path, (file) => readSync(file, found, 0, found.length, OFFSET));
  return found.toString() === text;
}

export const volumeMarker: Marker = {
  write: async (lab, path, text) => withFile(outside(lab, path), (file) => writeSync(file, text, OFFSET)),
  holds: async (lab, path, text) => fileHolds(outside(lab, path), text),
};

/** The path of the disk that the domain owns under this name. */
export async function ownedDisk(lab: RunningLab, domain: string, name = 'root') {
  return new RegExp(`/\\S+-${name}-\\S+`).exec(await virsh(lab, 'domblklist', domain))?.[0] ?? 'no such disk';
}

/** In the root disk. Once the domain is gone, every file is searched. */
export const domainMarker: Marker = {
  write: async (lab, id, text) => volumeMarker.write(lab, await ownedDisk(lab, id), text),
  async holds(lab, id, text) {
    if ((await virsh(lab, 'list --all --uuid')).includes(id))
      return volumeMarker.holds(lab, await ownedDisk(lab, id), text);
    return readdirSync(outside(lab, '/var/lib/libvirt/images'), { recursive: true, withFileTypes: true }).some(
      (entry) => entry.isFile() && fileHolds(join(entry.parentPath, entry.name), text),
    );
  },
};
