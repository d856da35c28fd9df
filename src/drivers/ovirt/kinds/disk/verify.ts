/** Whether an existing disk holds an image, for import and recovery. */

import { createHash } from 'node:crypto';
import type { Verdict } from '../../../../sdk/index.ts';
import type { Image } from '../../../../toolkit/images/image.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { KiB } from '../../../../util/units.ts';
import { Fault } from '../../api/faults.ts';
import { Imageio } from './imageio.ts';
import { afterTransfer } from './storage.ts';
import { beginTransfer, endTransfer, unfinishedTransfer, untilTransferring } from './transfer.ts';
import type { Uploader } from './upload.ts';

/** A volume that nothing was written to holds at most the header and tables of an empty qcow2. */
const HEADER_BYTES = 256 * KiB;

async function summarise(chunks: AsyncIterable<Buffer>): Promise<{ digest: string; hasData: boolean }> {
  const hash = createHash('sha256');
  let [offset, hasData] = [0, false];
  for await (const chunk of chunks) {
    hash.update(chunk);
    hasData ||= chunk.subarray(Math.max(0, HEADER_BYTES - offset)).some(Boolean);
    offset += chunk.length;
  }
  return { digest: hash.digest('hex'), hasData };
}

/** Downloads the disk to compare it, which locks it meanwhile. Returns undefined if a running VM uses it. */
export async function verifyDisk(
  host: Uploader,
  id: string,
  image: Image,
  marked: boolean,
): Promise<Verdict | undefined> {
  const left = await unfinishedTransfer(host, id);
  if (left && left.text('direction') !== 'download') return { is: 'broken', why: 'its upload never finished' };
  if ((await host.client.get(`/disks/${id}`))?.status === 'illegal') return { is: 'broken', why: 'it is illegal' };
  const isInUse = (error: unknown) => error instanceof Fault && error.status === 409;
  const transfer = await tolerating(isInUse, beginTransfer(host, id, 'download'));
  if (!transfer) return undefined;
  try {
    const imageio = await Imageio.reach(host, await untilTransferring(host, transfer));
    const stored = await summarise(imageio.read(image.fileBytes));
    if (stored.digest === image.sha256) return { is: 'proved' };
    if (!stored.hasData) return { is: 'broken', why: 'nothing was uploaded to it' };
    // Only a complete upload is finalised, so a marked disk that differs has been written to by a guest.
    return marked ? undefined : { is: 'different', why: 'its bytes are not those of source' };
  } finally {
    await endTransfer(host, transfer, 'finalize');
    await afterTransfer(host, id);
  }
}
