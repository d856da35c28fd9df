import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { open } from 'node:fs/promises';
import { known, type Planned } from '../engine/contract.ts';
import { hasUnknown, UNKNOWN } from '../manifest/value.ts';
import { messageOf, UserError } from '../support/errors.ts';
import type { ImageSpec } from './fields.ts';

/** A verified, decompressed image on this machine. */
export interface Image {
  readonly path: string;
  readonly format: 'qcow2' | 'raw' | 'iso';
  readonly fileBytes: number;
  readonly virtualBytes: number;
}

export interface Transfer {
  readonly signal: AbortSignal;
  progress(text: string): void;
}

async function digestOf(path: string, signal: AbortSignal): Promise<string> {
  const hash = createHash('sha256');
  try {
    for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) {
      signal.throwIfAborted();
      hash.update(chunk as Buffer);
    }
  } catch (error) {
    if (error instanceof UserError) throw error;
    throw new UserError(
      `cannot read the image: ${messageOf(error)}`,
      'Check source. A relative path starts at its manifest.',
    );
  }
  return `sha256:${hash.digest('hex')}`;
}

/** For a kind's `expand`: the image's identity is unknown until `deriveImage` has found it. */
export function expandImage<Spec extends Planned<ImageSpec>>(spec: Spec): Spec {
  return spec.source === undefined ? spec : { ...spec, image: UNKNOWN };
}

/** A kind's `derive`. */
export function deriveImage(spec: Planned<ImageSpec>, _pinned: ImageSpec | undefined) {
  const source = known(spec.source);
  if (source === undefined || hasUnknown(spec.checksum)) return undefined;
  return async (signal: AbortSignal) => {
    const image = await digestOf(source, signal);
    if (spec.checksum === undefined || spec.checksum === image) return { image };
    throw new UserError(`the image has ${image}, not ${spec.checksum}`, 'Check the file and the checksum.');
  };
}

/** A kind's `prepare`. */
export async function prepareImage({ spec, ...transfer }: Transfer & { spec: Planned<ImageSpec> }): Promise<void> {
  if (spec.source !== undefined && !hasUnknown([spec.source, spec.checksum]))
    await obtainImage(spec as ImageSpec, transfer);
}

export async function obtainImage({ source: path = '' }: ImageSpec, _transfer: Transfer): Promise<Image> {
  const file = await open(path);
  try {
    const { size: fileBytes } = await file.stat();
    if (fileBytes === 0) throw new UserError('the image is empty', 'Check source.');
    const head = Buffer.alloc(0x8006);
    await file.read(head, 0, head.length, 0);
    if (head.toString('latin1', 0, 4) === 'QFI\xfb') {
      return { path, format: 'qcow2', fileBytes, virtualBytes: Number(head.readBigUInt64BE(24)) };
    }
    return {
      path,
      format: head.toString('latin1', 0x8001) === 'CD001' ? 'iso' : 'raw',
      fileBytes,
      virtualBytes: fileBytes,
    };
  } finally {
    await file.close();
  }
}
