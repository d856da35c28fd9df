/** Streams a file from one volume to another through the client, and takes the digest of a file. */
import { createHash } from 'node:crypto';
import { type Extent, progressMeter } from '../../../../../toolkit/images/extents.ts';
import { CHUNK_BYTES, dataRuns } from '../../../../../toolkit/images/files.ts';
import { HostError } from '../../../../../util/errors.ts';
import { type VolumeHandle, volumes } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import { SPARSE_STREAM } from '../bytes.ts';
import { readVolume, type VolumeFacts } from '../find.ts';
import { HEADER_BYTES } from '../header.ts';
import { refuseIfChanged } from '../trash/copy.ts';

export type Reporter = Host & { progress(text: string): void };

export const lengthOf = ({ block, capacityBytes, fileBytes }: VolumeFacts) => (block ? capacityBytes : fileBytes);

/** Stands for the content of a file, wherever its holes are. */
export class Digest {
  /** Kept apart, since the header of a qcow2 is compared field by field. */
  readonly head = Buffer.alloc(HEADER_BYTES);
  private readonly hash = createHash('sha256');
  private result?: string;

  add(offset: number, data: Buffer): void {
    const inHead = offset === 0 ? data.copy(this.head) : 0;
    this.hash.update(`${offset} ${data.length}\n`).update(data.subarray(inHead));
  }

  get rest(): string {
    this.result ??= this.hash.digest('hex');
    return this.result;
  }
}

/** Yields the aligned chunks that have any data. A chunk is overwritten once the next is requested. */
async function* chunksOf(host: Host, volume: VolumeHandle, length: number): AsyncGenerator<[number, Buffer]> {
  const chunk = Buffer.allocUnsafeSlow(CHUNK_BYTES);
  let [start, filled, end] = [0, 0, 0];
  const finished = (): [number, Buffer] => [start, chunk.fill(0, filled).subarray(0, length - start)];
  for await (const extent of host.client.download(volumes.download, {
    volume,
    offset: 0,
    length,
    flags: SPARSE_STREAM,
  })) {
    host.signal.throwIfAborted();
    end = extent.offset + extent.length;
    for (let at = extent.offset; extent.data && at < end; at = start + filled) {
      if (at >= start + CHUNK_BYTES) {
        if (filled > 0) yield finished();
        [start, filled] = [at - (at % CHUNK_BYTES), 0];
      }
      if (at > start + filled) chunk.fill(0, filled, at - start);
      filled = at - start + extent.data.copy(chunk, at - start, at - extent.offset);
    }
  }
  if (end !== length)
    throw new HostError(`libvirt sent ${end} of the ${length} bytes of ${volume.key}`, 'refused', 'Apply again.');
  if (filled > 0) yield finished();
}

/** Yields the whole file, with a hole wherever it has zeroes, and adds it to `digest`. */
async function* extentsOf(
  host: Reporter,
  volume: VolumeHandle,
  length: number,
  digest: Digest,
): AsyncGenerator<Extent> {
  const meter = progressMeter(length, host.progress);
  let end = 0;
  for await (const [start, chunk] of chunksOf(host, volume, length)) {
    for (const [from, to] of dataRuns(chunk)) {
      const [offset, data] = [start + from, chunk.subarray(from, to)];
      if (end < offset) yield { offset: end, length: offset - end };
      digest.add(offset, data);
      yield { offset, length: data.length, data };
      end = start + to;
    }
    meter(start + chunk.length);
  }
  if (end < length) yield { offset: end, length: length - end };
}

const doing = (host: Host, progress: Reporter['progress'], what: string): Reporter => ({
  ...host,
  progress: (text) => progress(`${what}: ${text}`),
});

export async function digestOf(host: Reporter, volume: VolumeHandle, length: number): Promise<Digest> {
  const digest = new Digest();
  for await (const _ of extentsOf(doing(host, host.progress, `checking ${volume.name}`), volume, length, digest));
  return digest;
}

/** Copies every byte into `volume`, which must be empty or a device, and reads them back. */
export async function streamFile(from: Host, file: VolumeFacts, to: Reporter, volume: VolumeHandle): Promise<void> {
  const length = lengthOf(file);
  if (length === 0) return;
  const sent = new Digest();
  const extents = extentsOf(doing(from, to.progress, `copying ${file.handle.name}`), file.handle, length, sent);
  await to.client.upload(volumes.upload, { volume, offset: 0, length, flags: SPARSE_STREAM }, extents);
  const copy = await readVolume(to, volume);
  const stored = copy && (copy.block || copy.fileBytes === length) && (await digestOf(to, volume, length));
  await refuseIfChanged(from, file);
  if (!stored || stored.rest !== sent.rest || !stored.head.equals(sent.head)) {
    const remedy = 'Check the free space and the disks of the target, and apply again.';
    throw new HostError(`the copy of ${file.path} differs from it`, 'refused', remedy);
  }
}
