import { UserError } from '../../../util/errors.ts';

export const DISK_FORMATS = ['qcow2', 'raw', 'iso'] as const;
/** `tar` is a tarball as published, compressed or not. */
export const FORMATS = [...DISK_FORMATS, 'vmdk', 'vhdx', 'vhd', 'vdi', 'squashfs', 'tar'] as const;

export type DiskFormat = (typeof DISK_FORMATS)[number];
export type Format = (typeof FORMATS)[number];

export interface Facts {
  readonly format: Format;
  /** The size of the disk that a guest sees. */
  readonly virtualBytes: number;
}

/** Its message continues a sentence that starts with the name of the file. */
export class BadImage extends UserError {}

const FETCH_AGAIN = 'Get a fresh copy, and give its checksum.';

export function damaged(format: string, why: string): BadImage {
  return new BadImage(`is a damaged ${format}: ${why}`, FETCH_AGAIN);
}

export function cutShort(format: string, what: string): BadImage {
  return new BadImage(`is an incomplete ${format}: ${what} lies past the end of the file`, FETCH_AGAIN);
}

/** Such an image would make the host read a file that the image's author chose. */
export function notSelfContained(format: string, what: string): BadImage {
  return new BadImage(
    `is a ${format} that names ${what}`,
    'Make it one file that stands alone: qemu-img convert -O qcow2 IN OUT.',
  );
}

/** Random access to a file. Use `readWithin` for a range that may lie past the end. */
export interface Bytes {
  readonly size: number;
  read(offset: number, length: number): Promise<Buffer>;
}

export function readWithin(bytes: Bytes, offset: number, length: number, format: string, what: string) {
  if (offset + length > bytes.size) throw cutShort(format, what);
  return bytes.read(offset, length);
}

export function checkedSize(bytes: number, format: string): number {
  if (Number.isSafeInteger(bytes) && bytes > 0) return bytes;
  throw damaged(format, 'its virtual size is impossible');
}
