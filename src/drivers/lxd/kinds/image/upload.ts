/** Turns local files into the body of an image upload. */
import { createHash, randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { bytesOf } from '../../../../toolkit/images/extents.ts';
import type { ImageSpec } from '../../../../toolkit/images/fields.ts';
import { type Image, obtainImage, type Transfer } from '../../../../toolkit/images/image.ts';
import type { LxdClient } from '../../api/client.ts';

export const FORMATS = ['tar', 'squashfs', 'qcow2'] as const;

export interface Sources extends ImageSpec {
  metadata?: string;
  metadata_checksum?: string;
  /** Identifies the content of `metadata`. */
  metadata_image?: string;
}

export interface Upload {
  /** The fingerprint that the server will compute. */
  readonly fingerprint: string;
  readonly contentType: string;
  body(filename: string): AsyncIterable<Buffer>;
}

export function metadataOf<T>(spec: { metadata?: T; metadata_checksum?: T; metadata_image?: T }) {
  return { source: spec.metadata, checksum: spec.metadata_checksum, image: spec.metadata_image };
}

const BLOCK = 512;

/** A tar of one file. Its bytes, and so the image's fingerprint, depend on the arguments alone. */
function tarOf(name: string, text: string): Buffer {
  const data = Buffer.from(text);
  const tar = Buffer.alloc(BLOCK * (3 + Math.ceil(data.length / BLOCK)));
  const octal = (value: number, offset: number, width: number) =>
    tar.write(value.toString(8).padStart(width - 1, '0'), offset);
  tar.write(name, 0);
  octal(0o644, 100, 8);
  octal(0, 108, 8);
  octal(0, 116, 8);
  octal(data.length, 124, 12);
  octal(0, 136, 12);
  tar.write(`${' '.repeat(8)}0`, 148);
  tar.write('ustar\u000000', 257);
  octal(
    tar.reduce((sum, byte) => sum + byte, 0),
    148,
    7,
  );
  tar[154] = 0;
  data.copy(tar, BLOCK);
  return tar;
}

async function metadataFor(spec: Sources, architecture: string, transfer: Transfer): Promise<Buffer> {
  if (spec.metadata === undefined) return tarOf('metadata.yaml', `architecture: ${architecture}\ncreation_date: 1\n`);
  const chunks: Buffer[] = [];
  const file = await obtainImage(metadataOf(spec), transfer, ['tar']);
  for await (const chunk of bytesOf(file, transfer)) chunks.push(Buffer.from(chunk));
  return Buffer.concat(chunks);
}

async function split(metadata: Buffer, root: Image<(typeof FORMATS)[number]>, transfer: Transfer): Promise<Upload> {
  const hash = createHash('sha256').update(metadata);
  for await (const chunk of createReadStream(root.path)) {
    transfer.signal.throwIfAborted();
    hash.update(chunk as Buffer);
  }
  const boundary = randomUUID();
  const head = (name: string, filename: string) =>
    Buffer.from(`\r\n--${boundary}\r\nContent-Disposition: form-data; name="${name}"; filename="${filename}"\r\n\r\n`);
  return {
    fingerprint: hash.digest('hex'),
    contentType: `multipart/form-data; boundary=${boundary}`,
    async *body(filename) {
      const rootName = root.format === 'qcow2' ? 'rootfs.img' : 'rootfs';
      yield Buffer.concat([head('metadata', filename), metadata, head(rootName, filename)]);
      yield* bytesOf(root, transfer);
      yield Buffer.from(`\r\n--${boundary}--\r\n`);
    },
  };
}

/** A tarball without `metadata` is a unified image. Any other root without it gets the least that LXD accepts. */
export async function uploadOf(spec: Sources, { server }: LxdClient, transfer: Transfer): Promise<Upload> {
  const [architecture = 'x86_64'] = server.architectures;
  const file = await obtainImage(spec, transfer, [...FORMATS]);
  if (file.format === 'tar' && spec.metadata === undefined)
    return { fingerprint: file.sha256, contentType: 'application/octet-stream', body: () => bytesOf(file, transfer) };
  return split(await metadataFor(spec, architecture, transfer), file, transfer);
}
