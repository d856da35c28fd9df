/** Writes a flat ISO 9660 image with Joliet names (ECMA-119). Every date is fixed, so equal files give equal bytes. */
import type { CloudInitDocuments } from './documents.ts';

const SECTOR = 2048;
const FIRST_DESCRIPTOR = 16;
const TERMINATOR = 18;
/** For each tree, a little-endian and a big-endian table. */
const PATH_TABLES = 19;
const ROOTS = 23;
const FIRST_FILE = 25;
const PATH_TABLE_BYTES = 10;
/** Some drives read ahead, and fail at the end of a tiny disc. */
const PADDING_SECTORS = 16;

interface Placed {
  readonly name: string;
  readonly data: Buffer;
  readonly sector: number;
}

interface Tree {
  readonly index: 0 | 1;
  encode(text: string): Buffer;
  fileName(name: string): string;
}

const PRIMARY: Tree = {
  index: 0,
  encode: (text) => Buffer.from(text, 'latin1'),
  fileName: (name) => `${name.toUpperCase().replace(/\W/g, '_')}.;1`,
};
const JOLIET: Tree = { index: 1, encode: (text) => Buffer.from(text, 'utf16le').swap16(), fileName: (name) => name };

function writeBothOrders(target: Buffer, offset: number, bytes: 2 | 4, value: number): void {
  target.writeUIntLE(value, offset, bytes);
  target.writeUIntBE(value, offset + bytes, bytes);
}

function directoryRecord(name: Buffer, sector: number, bytes: number, isDirectory: boolean): Buffer {
  const record = Buffer.alloc((34 + name.length) & ~1);
  record[0] = record.length;
  writeBothOrders(record, 2, 4, sector);
  writeBothOrders(record, 10, 4, bytes);
  record.set([100, 1, 1], 18); // 1 January 2000
  record[25] = isDirectory ? 2 : 0;
  writeBothOrders(record, 28, 2, 1);
  record[32] = name.length;
  name.copy(record, 33);
  return record;
}

function writeTree(image: Buffer, { index, encode, fileName }: Tree, label: string, files: readonly Placed[]): void {
  const sectorAt = (sector: number) => image.subarray(sector * SECTOR, (sector + 1) * SECTOR);
  const root = ROOTS + index;
  const [self, parent] = [0, 1].map((id) => directoryRecord(Buffer.of(id), root, SECTOR, true)) as [Buffer, Buffer];
  const records = files.map(({ name, data, sector }) =>
    directoryRecord(encode(fileName(name)), sector, data.length, false),
  );
  sectorAt(root).set(Buffer.concat([self, parent, ...records]));

  const tables = PATH_TABLES + 2 * index;
  sectorAt(tables).set([1, 0, root, 0, 0, 0, 1, 0]);
  sectorAt(tables + 1).set([1, 0, 0, 0, 0, root, 0, 1]);

  const descriptor = sectorAt(FIRST_DESCRIPTOR + index);
  descriptor.write(`${index === 0 ? '\x01' : '\x02'}CD001\x01`, 'latin1');
  descriptor.fill(encode(' '), 8, 72).fill(encode(' '), 190, 813);
  encode(label).copy(descriptor, 40);
  writeBothOrders(descriptor, 80, 4, image.length / SECTOR);
  if (index === 1) descriptor.write('%/E', 88); // UCS-2, level 3
  writeBothOrders(descriptor, 120, 2, 1);
  writeBothOrders(descriptor, 124, 2, 1);
  writeBothOrders(descriptor, 128, 2, SECTOR);
  writeBothOrders(descriptor, 132, 4, PATH_TABLE_BYTES);
  descriptor.writeUInt32LE(tables, 140);
  descriptor.writeUInt32BE(tables + 1, 148);
  self.copy(descriptor, 156);
  for (const offset of [813, 830]) descriptor.write('2000010100000000', offset);
  for (const offset of [847, 864]) descriptor.write('0000000000000000', offset);
  descriptor[881] = 1;
}

function buildIso(label: string, contents: Readonly<Record<string, string | undefined>>): Buffer {
  const files: Placed[] = [];
  let sector = FIRST_FILE;
  for (const name of Object.keys(contents).sort()) {
    const text = contents[name];
    if (text === undefined) continue;
    const data = Buffer.from(text);
    files.push({ name, data, sector });
    sector += Math.ceil(data.length / SECTOR);
  }
  const image = Buffer.alloc((sector + PADDING_SECTORS) * SECTOR);
  for (const tree of [PRIMARY, JOLIET]) writeTree(image, tree, label, files);
  image.write('\xffCD001\x01', TERMINATOR * SECTOR, 'latin1');
  for (const file of files) file.data.copy(image, file.sector * SECTOR);
  return image;
}

/** The disc that cloud-init's NoCloud source looks for. */
export function seedIso(documents: CloudInitDocuments): Buffer {
  return buildIso('cidata', {
    'user-data': documents.user_data,
    'meta-data': documents.meta_data,
    'network-config': documents.network_config,
    'vendor-data': documents.vendor_data,
  });
}
