/** The entry points for kinds that upload an image. docs/images.md describes the behaviour. */

import { stat } from 'node:fs/promises';
import { hasUnknown, known, type Planned, UNKNOWN } from '../../sdk/index.ts';
import { UserError } from '../../util/errors.ts';
import { cached } from '../../util/json.ts';
import { formatSize } from '../../util/units.ts';
import { orAbort } from '../../util/wait.ts';
import type { ImageSpec } from './fields.ts';
import { limitFor } from './limit.ts';
import type { Obtained } from './obtain.ts';
import { DISK_FORMATS, type DiskFormat, type Format } from './probe/facts.ts';
import { type ImageRequest, parseSource, type Source, type Transfer } from './source.ts';

export type { DiskFormat, Format, Transfer };

/** A verified, decompressed image on this machine. */
export interface Image<F extends Format = DiskFormat> {
  readonly path: string;
  readonly format: F;
  readonly fileBytes: number;
  readonly virtualBytes: number;
  /** The hex digest of the bytes at `path`. */
  readonly sha256: string;
  /** The result of `stampOf` when the file was verified. */
  readonly stamp: string;
}

const inFlight = new Map<string, { signal: AbortSignal; result: Promise<Obtained> }>();

/** For a kind's `expand`: the image's identity is unknown until `deriveImage` has found it. */
export function expandImage<Spec extends Planned<ImageSpec>>(spec: Spec): Spec {
  return spec.source === undefined ? spec : { ...spec, image: UNKNOWN };
}

/** For a kind's `derive`: returns a function that computes the image's identity. */
export function deriveImage(spec: Planned<ImageSpec>, pinned: ImageSpec | undefined) {
  const source = known(spec.source);
  if (source === undefined || hasUnknown(spec.checksum)) return undefined;
  return async (signal: AbortSignal) => {
    const { identify } = await import('./identity.ts');
    return { image: await identify(source, known(spec.checksum), pinned?.image, signal) };
  };
}

/** Returns the `prepare` of a kind that accepts these formats. If the spec has a `size`, the image must fit in it. */
export function prepareImageAs(formats: readonly Format[]) {
  return async ({
    spec,
    signal,
    progress,
  }: Transfer & { spec: Planned<ImageSpec> & { size?: unknown } }): Promise<void> => {
    const [source, checksum, image] = [spec.source, spec.checksum, spec.image].map(known);
    if (source === undefined || hasUnknown(spec.checksum)) return;
    const wanted = { source, checksum, image, size: spec.size };
    const { virtualBytes } = await obtainImage(wanted, { signal, progress }, formats);
    if (typeof spec.size === 'number' && spec.size < virtualBytes)
      throw new UserError(
        `size is less than the ${formatSize(virtualBytes)} of its image`,
        'Raise it, or leave it out.',
      );
  };
}

/** The `preparedFrom` of a kind with `imageFields`. */
export const IMAGE_FIELDS = ['source', 'checksum'] as const;

/** The `prepare` of a kind that takes qcow2, raw and ISO images. */
export const prepareImage = prepareImageAs(DISK_FORMATS);

/**
 * Concurrent users of an image share one attempt. Otherwise each would repeat all the retries after a failure. Each
 * keeps its own deadline: it stops waiting at that, and takes over from a user whose deadline came first.
 */
async function obtainShared(key: string, request: ImageRequest): Promise<Obtained> {
  const { obtain } = await import('./obtain.ts');
  const { signal } = request;
  for (;;) {
    signal.throwIfAborted();
    const shared = cached(inFlight, key, () => ({
      signal,
      result: obtain(request).finally(() => inFlight.delete(key)),
    }));
    if (shared.signal === signal) return shared.result;
    await orAbort(Promise.allSettled([shared.result]), signal);
    if (!signal.aborted && !shared.signal.aborted) return shared.result;
  }
}

function wrongFormat({ label }: Source, format: Format, formats: readonly Format[]): UserError {
  const what = format === 'tar' ? 'a tar archive, such as an OVA or a box' : `a ${format} image`;
  const remedy =
    format === 'tar'
      ? 'Unpack it, and give the disk that is inside.'
      : format !== 'squashfs' && formats.includes('qcow2')
        ? 'Convert it: qemu-img convert -O qcow2 IN OUT.'
        : 'Choose the download that is meant for this platform.';
  return new UserError(`${label} is ${what}, and only these will do here: ${formats.join(', ')}`, remedy);
}

export function obtainImage(spec: ImageSpec, transfer: Transfer): Promise<Image>;
export function obtainImage<F extends Format>(spec: ImageSpec, to: Transfer, formats: readonly F[]): Promise<Image<F>>;
export async function obtainImage(
  { source: text = '', checksum, image, size }: ImageSpec & { size?: unknown },
  transfer: Transfer,
  formats: readonly Format[] = DISK_FORMATS,
): Promise<Image<Format>> {
  const source = parseSource(text);
  const identity =
    image ?? (await (await import('./identity.ts')).identify(text, checksum, undefined, transfer.signal));
  const { signal, progress } = transfer;
  const limitBytes = limitFor(size);
  const request = { source, identity, limitBytes, signal, progress };
  const found = await obtainShared(`${identity} ${limitBytes} ${text}`, request);
  if (!formats.includes(found.format)) throw wrongFormat(source, found.format, formats);
  return { ...found, fileBytes: (await stat(found.path)).size };
}
