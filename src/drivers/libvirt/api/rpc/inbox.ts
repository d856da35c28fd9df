import type { Extent } from '../../../../toolkit/images/extents.ts';
import { MiB } from '../../../../util/units.ts';

const ROOM_BYTES = 4 * MiB;

/** Holds what a download has received. Two buffers take turns, since fresh ones keep the garbage collector busy. */
export class Inbox {
  private room?: Buffer;
  private lent?: Buffer;
  private heldBytes = 0;
  private offset = 0;
  private extents: Extent[] = [];

  /** It still takes what is on its way. */
  get isFull(): boolean {
    return this.heldBytes >= ROOM_BYTES - MiB;
  }

  add(data: Buffer): void {
    const [start, end] = [this.heldBytes, this.heldBytes + data.length];
    // Most downloads are of a header or a sample, and are not worth a buffer.
    if (this.offset > ROOM_BYTES) this.room ??= Buffer.allocUnsafeSlow(ROOM_BYTES);
    const place = end <= ROOM_BYTES ? this.room?.subarray(start, end) : undefined;
    place?.set(data);
    this.heldBytes = end;
    this.append(data.length, place ?? Buffer.from(data));
  }

  addHole(length: number): void {
    this.append(length, undefined);
  }

  private append(length: number, data: Buffer | undefined): void {
    if (length > 0) this.extents.push({ offset: this.offset, length, data });
    this.offset += length;
  }

  /** Their data is overwritten after the next call. */
  take(): Extent[] {
    [this.room, this.lent, this.heldBytes] = [this.lent, this.room, 0];
    return this.extents.splice(0);
  }
}
