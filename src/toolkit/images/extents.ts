import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import { borrowedChunks, dataRuns, stampOf } from './files.ts';
import type { Image } from './image.ts';
import type { Format } from './probe/facts.ts';
import { progressMeter } from './progress.ts';
import type { Transfer } from './source.ts';

export { progressMeter };

/** A range of the file. Without `data` it is all zeroes. */
export interface Extent {
  readonly offset: number;
  readonly length: number;
  readonly data?: Buffer;
}

/** Throws before the last chunk if the file is no longer the one that was verified, so that no upload completes. */
async function* verifiedChunks(image: Image<Format>, { signal, progress }: Transfer): AsyncGenerator<Buffer> {
  const meter = progressMeter(image.fileBytes, progress);
  const changed = () => new UserError('the image changed while it was being uploaded', 'Apply again.');
  let doneBytes = 0;
  try {
    for await (const chunk of borrowedChunks(image.path, signal)) {
      doneBytes += chunk.length;
      if (doneBytes >= image.fileBytes && image.stamp !== (await stampOf(image.path))) throw changed();
      yield chunk;
      meter(doneBytes);
    }
  } catch (error) {
    if (error instanceof UserError || !codeOf(error)) throw error;
    throw new UserError(`cannot read the image: ${messageOf(error)}`, 'Apply again.');
  }
  if (doneBytes !== image.fileBytes) throw changed();
}

/** Yields every byte of an image, for a platform that has no sparse uploads. */
export async function* bytesOf(image: Image<Format>, transfer: Transfer): AsyncGenerator<Buffer> {
  for await (const chunk of verifiedChunks(image, transfer)) yield Buffer.from(chunk);
}

/** Reads an image from start to end for a sparse upload. `data` is overwritten once the next extent is requested. */
export async function* borrowedExtentsOf(image: Image<Format>, transfer: Transfer): AsyncGenerator<Extent> {
  let chunkStart = 0;
  let holeStart = 0;
  for await (const chunk of verifiedChunks(image, transfer)) {
    for (const [start, end] of dataRuns(chunk)) {
      const offset = chunkStart + start;
      if (holeStart < offset) yield { offset: holeStart, length: offset - holeStart };
      yield { offset, length: end - start, data: chunk.subarray(start, end) };
      holeStart = chunkStart + end;
    }
    chunkStart += chunk.length;
  }
  if (holeStart < image.fileBytes) yield { offset: holeStart, length: image.fileBytes - holeStart };
}

/** Like `borrowedExtentsOf`, but copies the data, for a caller that keeps the extents. */
export async function* extentsOf(image: Image<Format>, transfer: Transfer): AsyncGenerator<Extent> {
  for await (const extent of borrowedExtentsOf(image, transfer))
    yield extent.data ? { ...extent, data: Buffer.from(extent.data) } : extent;
}
