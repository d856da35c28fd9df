import { open } from 'node:fs/promises';
import { UserError } from '../support/errors.ts';
import { formatDuration, MiB, roughSize } from '../support/units.ts';
import type { Image, Transfer } from './image.ts';

/** A run of the file. Without `data` it is all zeroes. */
export interface Extent {
  readonly offset: number;
  readonly length: number;
  readonly data?: Buffer;
}

const CHUNK_BYTES = MiB;
const ZEROES = Buffer.alloc(CHUNK_BYTES);
const REPORT_EVERY_MS = 250;

/** Gives a function to call with the bytes done so far, which reports bytes, rate and time left. */
export function progressMeter(
  totalBytes: number | undefined,
  report: (text: string) => void,
): (doneBytes: number) => void {
  const startedAt = Date.now();
  let reportedAt = startedAt;
  return (doneBytes) => {
    const now = Date.now();
    if (now - reportedAt < REPORT_EVERY_MS || doneBytes === 0) return;
    reportedAt = now;
    const bytesPerMs = doneBytes / (now - startedAt);
    const rate = `${roughSize(bytesPerMs * 1000)}/s`;
    if (totalBytes === undefined) return report(`${roughSize(doneBytes)}, ${rate}`);
    report(
      `${roughSize(doneBytes)} of ${roughSize(totalBytes)}, ${rate}, ${formatDuration((totalBytes - doneBytes) / bytesPerMs)} left`,
    );
  };
}

/** Reads an image from start to end for a sparse upload. */
export async function* extentsOf(image: Image, { signal, progress }: Transfer): AsyncGenerator<Extent> {
  const file = await open(image.path);
  const meter = progressMeter(image.fileBytes, progress);
  try {
    let holeStart = 0;
    for (let offset = 0; offset < image.fileBytes; offset += CHUNK_BYTES) {
      signal.throwIfAborted();
      const length = Math.min(CHUNK_BYTES, image.fileBytes - offset);
      const data = Buffer.allocUnsafe(length);
      const { bytesRead } = await file.read(data, 0, length, offset);
      if (bytesRead < length) throw new UserError('the image shrank while it was being read', 'Apply again.');
      meter(offset);
      if (data.equals(ZEROES.subarray(0, length))) continue;
      if (holeStart < offset) yield { offset: holeStart, length: offset - holeStart };
      yield { offset, length, data };
      holeStart = offset + length;
    }
    if (holeStart < image.fileBytes) yield { offset: holeStart, length: image.fileBytes - holeStart };
  } finally {
    await file.close();
  }
}
