/** Reads the header of a qcow2 volume, for what libvirt does not tell, stamps that of a new one, and repoints it. */

import { UserError } from '../../../../util/errors.ts';
import { KiB, MiB } from '../../../../util/units.ts';
import { unlessRefused } from '../../api/rpc/errors.ts';
import type { VolumeHandle } from '../../api/rpc/procedures.ts';
import type { Host } from '../shared/lookup.ts';
import { readBytes, writeBytes } from './bytes.ts';

const MAGIC = 0x514649fb;
const FIELD = {
  version: 4,
  backingOffset: 8,
  backingLength: 16,
  clusterBits: 20,
  snapshots: 60,
  snapshotsOffset: 64,
  incompatibleFeatures: 72,
  length: 100,
};
/** The type of a header extension, "vmct". QEMU keeps the extensions that it does not know. */
const STAMP = 0x766d6374;
export const HEADER_BYTES = 4 * KiB;
const VERSION_2_BYTES = 72;
const DATA_FILE_FEATURE = 4n;
const SNAPSHOT_TABLE_BYTES = MiB;
const SNAPSHOT_HEAD_BYTES = 40;

const padded = (length: number) => Math.ceil(length / 8) * 8;

async function readHeader(host: Host, volume: VolumeHandle): Promise<Buffer | undefined> {
  const bytes = await host.once(`header ${volume.key}`, () => readBytes(host, volume, 0, HEADER_BYTES));
  return bytes.length === HEADER_BYTES && bytes.readUInt32BE(0) === MAGIC ? bytes : undefined;
}

/** Returns the offset of the stamp, or else of the end of the extensions. Undefined if the header is not as expected. */
function findStamp(header: Buffer): number | undefined {
  if (header.readUInt32BE(FIELD.version) !== 3) return undefined;
  for (
    let at = header.readUInt32BE(FIELD.length);
    at + 8 <= header.length;
    at += 8 + padded(header.readUInt32BE(at + 4))
  )
    if ([0, STAMP].includes(header.readUInt32BE(at))) return at;
  return undefined;
}

export async function readStamp(host: Host, volume: VolumeHandle): Promise<string | undefined> {
  const header = await readHeader(host, volume);
  const at = header && findStamp(header);
  if (!header || at === undefined || header.readUInt32BE(at) !== STAMP) return undefined;
  return header.toString('latin1', at + 8, at + 8 + header.readUInt32BE(at + 4));
}

/** Only for a volume that nothing has opened yet. Returns whether it now has the stamp, in place of any other. */
export async function writeStamp(host: Host, volume: VolumeHandle, stamp: string): Promise<boolean> {
  const header = await readHeader(host, volume);
  const at = header && findStamp(header);
  if (!header || at === undefined) return false;
  if (header.readUInt32BE(at) === STAMP) {
    const fits = header.readUInt32BE(at + 4) === stamp.length;
    if (fits) await writeBytes(host, volume, at + 8, Buffer.from(stamp, 'latin1'));
    return fits;
  }
  const extension = Buffer.alloc(8 + padded(stamp.length));
  extension.writeUInt32BE(STAMP);
  extension.writeUInt32BE(stamp.length, 4);
  extension.write(stamp, 8, 'latin1');
  // The name of the backing file follows the extensions, so it moves.
  const backing = Number(header.readBigUInt64BE(FIELD.backingOffset));
  const end = backing > 0 ? backing + header.readUInt32BE(FIELD.backingLength) : at + 8;
  if (end <= at || end + extension.length > header.length) return false;
  const data = Buffer.concat([header.subarray(0, at), extension, header.subarray(at, end)]);
  if (backing > 0) data.writeBigUInt64BE(BigInt(backing + extension.length), FIELD.backingOffset);
  await writeBytes(host, volume, 0, data);
  return true;
}

/** As `qemu-img rebase -u` does, in one write. Nothing may have the overlay open. */
export async function writeBackingPath(host: Host, volume: VolumeHandle, path: string): Promise<void> {
  const header = await readHeader(host, volume);
  const at = Number(header?.readBigUInt64BE(FIELD.backingOffset) ?? 0);
  const name = Buffer.from(path);
  if (!header || at === 0 || at + name.length > Math.min(HEADER_BYTES, 2 ** header.readUInt32BE(FIELD.clusterBits))) {
    const remedy = `Run "qemu-img rebase -u -b ${path} -F FORMAT ${volume.key}" on the host, and apply again.`;
    throw new UserError(`the header of ${volume.key} has no room for the new path of its base`, remedy);
  }
  const end = at + Math.max(name.length, header.readUInt32BE(FIELD.backingLength));
  header.fill(0, at, end).set(name, at);
  header.writeUInt32BE(name.length, FIELD.backingLength);
  await writeBytes(host, volume, 0, header.subarray(0, end));
}

/** The first bytes of a qcow2, without the path of its base and its extensions, in which equal images may differ. */
export function comparableHeader(header: Buffer): Buffer {
  const length = header.readUInt32BE(FIELD.version) === 3 ? header.readUInt32BE(FIELD.length) : VERSION_2_BYTES;
  const end = Math.min(header.length, 2 ** header.readUInt32BE(FIELD.clusterBits));
  return Buffer.from(header).fill(0, FIELD.backingOffset, FIELD.clusterBits).fill(0, Math.min(length, end), end);
}

/** Whether the qcow2 has only tables, and keeps the guest's data in another file. */
export async function hasDataFile(host: Host, volume: VolumeHandle): Promise<boolean> {
  const header = await unlessRefused(readHeader(host, volume));
  if (header?.readUInt32BE(FIELD.version) !== 3) return false;
  return (header.readBigUInt64BE(FIELD.incompatibleFeatures) & DATA_FILE_FEATURE) !== 0n;
}

/** The names of its internal snapshots. None if libvirt cannot read the file. */
export async function internalSnapshots(host: Host, volume: VolumeHandle): Promise<string[]> {
  const header = await unlessRefused(readHeader(host, volume));
  const count = header?.readUInt32BE(FIELD.snapshots) ?? 0;
  if (!header || count === 0) return [];
  const offset = Number(header.readBigUInt64BE(FIELD.snapshotsOffset));
  const table = await readBytes(host, volume, offset, SNAPSHOT_TABLE_BYTES);
  const names: string[] = [];
  for (let at = 0; names.length < count && at + SNAPSHOT_HEAD_BYTES <= table.length; ) {
    // An entry's head gives the lengths of what follows it: extra data, the id and the name.
    const start = at + SNAPSHOT_HEAD_BYTES + table.readUInt32BE(at + 36) + table.readUInt16BE(at + 12);
    const end = start + table.readUInt16BE(at + 14);
    names.push(table.toString('utf8', start, end));
    at = padded(end);
  }
  return names;
}
