/** Streams a file from one volume to another through the client. */
import { type Extent, progressMeter } from '../../../../../toolkit/images/extents.ts';
import { CHUNK_BYTES, dataRuns } from '../../../../../toolkit/images/files.ts';
import { HostError } from '../../../../../util/errors.ts';
import { Semaphore } from '../../../../../util/semaphore.ts';
import { type VolumeHandle, volumes } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import { SPARSE_STREAM } from '../bytes.ts';
import type { VolumeFacts } from '../find.ts';

export type Reporter = Host & { progress(text: string): void };

export const lengthOf = ({ block, capacityBytes, fileBytes }: VolumeFacts) => (block ? capacityBytes : fileBytes);

/** Each has two connections, of the ten that sshd allows, and up to 20 MiB of buffers. */
export const streams = new Semaphore(2);

/** The bytes from `start` up to `end`. */
export type Range = readonly [start: number, end: number];

/** Yields the chunks of a range that have any data, each with its offset. One is overwritten by the next. */
async function* chunksOf(host: Host, volume: VolumeHandle, [offset, end]: Range): AsyncGenerator<[number, Buffer]> {
  const length = end - offset;
  const chunk = Buffer.allocUnsafeSlow(CHUNK_BYTES);
  let [start, filled, read] = [0, 0, 0];
  const finished = (): [number, Buffer] => [offset + start, chunk.fill(0, filled).subarray(0, length - start)];
  for await (const extent of host.client.download(volumes.download, { volume, offset, length, flags: SPARSE_STREAM })) {
    host.signal.throwIfAborted();
    read = extent.offset + extent.length;
    for (let at = extent.offset; extent.data && at < read; at = start + filled) {
      if (at >= start + CHUNK_BYTES) {
        if (filled > 0) yield finished();
        [start, filled] = [at - (at % CHUNK_BYTES), 0];
      }
      if (at > start + filled) chunk.fill(0, filled, at - start);
      filled = at - start + extent.data.copy(chunk, at - start, at - extent.offset);
    }
  }
  if (read !== length)
    throw new HostError(`libvirt sent ${read} of ${length} bytes of ${volume.key}`, 'refused', 'Apply again.');
  if (filled > 0) yield finished();
}

/** Yields what is not zeroes. Equal files give equal runs, wherever their holes are. One is overwritten by the next. */
export async function* runsOf(host: Host, volume: VolumeHandle, range: Range): AsyncGenerator<Required<Extent>> {
  if (range[0] >= range[1]) return;
  for await (const [start, chunk] of chunksOf(host, volume, range))
    for (const [from, to] of dataRuns(chunk))
      yield { offset: start + from, length: to - from, data: chunk.subarray(from, to) };
}

/** Copies every byte into `volume`, which must be empty or a device. Zeroes are sent as holes. */
export function streamFile(from: Host, file: VolumeFacts, to: Reporter, volume: VolumeHandle): Promise<void> {
  const length = lengthOf(file);
  async function* extents(): AsyncGenerator<Extent> {
    const meter = progressMeter(length, (text) => to.progress(`copying ${file.handle.name}: ${text}`));
    let end = 0;
    for await (const run of runsOf(from, file.handle, [0, length])) {
      if (end < run.offset) yield { offset: end, length: run.offset - end };
      yield run;
      end = run.offset + run.length;
      meter(end);
    }
    if (end < length) yield { offset: end, length: length - end };
  }
  return streams.run(() =>
    to.client.upload(volumes.upload, { volume, offset: 0, length, flags: SPARSE_STREAM }, extents()),
  );
}
