/** Rejects files in formats that no platform takes. A raw disk has no signature, so they would pass for one. */
import { compressionOf } from '../unpack/decompress.ts';
import { BadImage, notSelfContained } from './facts.ts';

const SECTOR = 512;

/** Matched against the first bytes, read as Latin-1. */
type Signatures = Readonly<Record<string, readonly string[]>>;

const QEMU_DISKS: Signatures = {
  QED: ['QED\0'],
  Parallels: ['WithoutFreeSpace', 'WithouFreSpacExt'],
  Bochs: ['Bochs Virtual HD Image'],
  cloop: ['#!/bin/sh\n#V2.0 Format'],
  'VMware ESX': ['COWD', '\xbe\xba\xfe\xca\0\0\0\0'],
};

const OTHER_DISKS: Signatures = {
  'Android sparse': ['\x3a\xff\x26\xed'],
  EWF: ['EVF\t\r\n\xff\0', 'EVF2\r\n\x81'],
  Partclone: ['partclone-image'],
  'Proxmox VMA': ['VMA\0\0\0\0\x01'],
  'Windows WIM': ['MSWIM\0\0\0'],
};

const ARCHIVES: Signatures = {
  zip: ['PK\x03\x04', 'PK\x05\x06', 'PK\x07\x08'],
  '7z': ['7z\xbc\xaf\x27\x1c'],
  rar: ['Rar!\x1a\x07'],
  ar: ['!<arch>\n'],
  cab: ['MSCF\0\0\0\0'],
  cpio: ['070701', '070702', '070707'],
  rpm: ['\xed\xab\xee\xdb'],
  xar: ['xar!\0'],
  lz4: ['\x04\x22\x4d\x18', '\x02\x21\x4c\x18'],
  lzip: ['LZIP'],
  lzop: ['\x89LZO\0\r\n'],
  lrzip: ['LRZI'],
  bzip3: ['BZ3v1'],
  Snappy: ['\xff\x06\0\0sNaPpY', '\xff\x06\0\0S2sTwO'],
};

const DOCUMENTS: Signatures = {
  'a PDF document': ['%PDF-'],
  'a picture': ['\x89PNG\r\n', 'GIF87a', 'GIF89a', '\xff\xd8\xff\xe0'],
  'a torrent file': ['d8:announce'],
};

/** Formats whose signature is short or varies, matched against the hex of the first bytes. */
const ARCHIVE_PATTERNS: Readonly<Record<string, RegExp>> = {
  lzma: /^(5d00.{16}0{6}|..00.{6}f{16})00/,
  compress: /^1f9d(8[9a-f]|90)/,
  cpio: /^(c771|71c7).{8}..(4|8)/,
};

function nameOf(signatures: Signatures, text: string): string | undefined {
  return Object.keys(signatures).find((name) => signatures[name]?.some((magic) => text.startsWith(magic)));
}

/** A tar from before POSIX has no signature, but its header has a checksum. */
function isOldTar(head: Buffer): boolean {
  const stated = /^ *([0-7]{3,7})[\0 ]/.exec(head.toString('latin1', 148, 156))?.[1];
  const sum = head.subarray(0, SECTOR).reduce((total, byte, at) => total + (at >= 148 && at < 156 ? 32 : byte), 0);
  return stated !== undefined && Number.parseInt(stated, 8) === sum;
}

function archiveOf(head: Buffer, size: number, name: string): string | undefined {
  const hex = head.toString('hex', 0, 16);
  const signed =
    nameOf(ARCHIVES, head.toString('latin1', 0, 16)) ??
    Object.keys(ARCHIVE_PATTERNS).find((format) => ARCHIVE_PATTERNS[format]?.test(hex)) ??
    compressionOf(head);
  if (signed) return signed;
  if (isOldTar(head)) return 'tar';
  // These signs are weak, so they count only in a file that is no whole number of sectors.
  if (size % SECTOR === 0) return undefined;
  if (/^78(01|5e|9c|da)/.test(hex)) return 'zlib';
  return /\.br$/i.test(name) ? 'Brotli' : undefined;
}

/** An initramfs is an archive that a kernel reads as it is. It is known by its name, or by the files in it. */
function isInitramfs(head: Buffer, name: string): boolean {
  const member = /^(?=07070[12]).*?07070[12][\da-f]{104}(\.\/)?(init|kernel|s?bin|dev|etc|lib|usr)[\0/]/is;
  return /initr(d|am)/i.test(name) || member.test(head.toString('latin1'));
}

function refuseText(head: Buffer, size: number): void {
  const utf16 = { fffe: 'utf-16le', feff: 'utf-16be' }[head.toString('hex', 0, 2)];
  const text = new TextDecoder(utf16).decode(head);
  if (/[^\P{Cc}\t\n\r]/u.test(text)) return;
  const remedy = 'Check that source names the file itself, and that it needs no login.';
  if (/^# Disk DescriptorFile|^createType\s*=/m.test(text)) throw notSelfContained('vmdk', 'other files');
  if (text.startsWith('version https://git-lfs'))
    throw new BadImage('is a Git LFS pointer, not an image', 'Run git lfs pull.');
  if (/^\s*<[!?a-z]/i.test(text)) throw new BadImage('is a web page, not an image', remedy);
  if (size % SECTOR !== 0 || /^[\s[]*\{\s*"/.test(text)) throw new BadImage('is text, not an image', remedy);
}

/** `tail` is the last sector, and `name` the file's name as published. */
export function refuseUnlessRaw(head: Buffer, tail: Buffer, size: number, name: string): void {
  const start = head.toString('latin1', 0, 32);
  const isDmg = tail.toString('latin1', 0, 8) === 'koly\0\0\0\x04';
  const disk = isDmg ? 'DMG' : nameOf(QEMU_DISKS, start);
  if (disk) throw new BadImage(`is a ${disk} image`, 'Convert it: qemu-img convert -O qcow2 IN OUT.');
  const other = nameOf(OTHER_DISKS, start);
  if (other) throw new BadImage(`is in the ${other} format`, 'Restore it to a raw disk with its own tool.');
  const archive = archiveOf(head, size, name);
  if (archive && !isInitramfs(head, name)) {
    const article = /^(ar|lz|rpm|xar)/.test(archive) ? 'an' : 'a';
    throw new BadImage(`holds ${article} ${archive} archive`, 'Unpack it, and give the image that is inside.');
  }
  const document = nameOf(DOCUMENTS, start);
  if (document) throw new BadImage(`is ${document}, not a disk image`, 'Check that source names the image itself.');
  refuseText(head, size);
}
