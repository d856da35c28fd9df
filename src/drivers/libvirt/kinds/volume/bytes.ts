/** Small reads and writes of a volume's file, and its removal. */
import { Semaphore } from '../../../../util/semaphore.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { type VolumeHandle, volumes } from '../../api/rpc/procedures.ts';
import { whenNotBusy } from '../pool/operations.ts';
import type { Host } from '../shared/lookup.ts';

export const SPARSE_STREAM = 1;

/** Each takes a connection of its own, and sshd allows ten. */
const transfers = new Semaphore(3);

export function readBytes({ client }: Host, volume: VolumeHandle, offset: number, length: number): Promise<Buffer> {
  return transfers.run(() => client.bytes(volumes.download, { volume, offset, length, flags: 0 }));
}

/** In place: the rest of the file stays. */
export function writeBytes({ client }: Host, volume: VolumeHandle, offset: number, data: Buffer): Promise<void> {
  const { length } = data;
  async function* extents() {
    yield { offset, length, data };
  }
  return transfers.run(() => client.upload(volumes.upload, { volume, offset, length, flags: 0 }, extents()));
}

/** Waits for a copy into it, which the daemon goes on with after vmctl is killed. */
export async function deleteFile(host: Host, volume: VolumeHandle | undefined): Promise<void> {
  if (volume) await unlessMissing(whenNotBusy(host, () => host.client.call(volumes.delete, { volume, flags: 0 })));
}
