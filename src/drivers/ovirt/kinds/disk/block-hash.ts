import { createHash } from 'node:crypto';
import type { Extent } from '../../../../toolkit/images/extents.ts';
import { CHECKSUM_BLOCK_BYTES } from './imageio.ts';

const ZEROES = Buffer.alloc(CHECKSUM_BLOCK_BYTES);

/** Computes imageio's checksum locally, from the extents that are sent. */
export class BlockHash {
  private readonly whole = createHash('sha256');
  private block = createHash('sha256');
  private filled = 0;
  private zeroDigest: Buffer | undefined;

  add({ length, data }: Extent): void {
    for (let done = 0; done < length; ) {
      const bytes = Math.min(length - done, CHECKSUM_BLOCK_BYTES - this.filled);
      if (!data && bytes === CHECKSUM_BLOCK_BYTES) {
        this.zeroDigest ??= createHash('sha256').update(ZEROES).digest();
        this.whole.update(this.zeroDigest);
      } else {
        this.block.update(data ? data.subarray(done, done + bytes) : ZEROES.subarray(0, bytes));
        this.filled += bytes;
        if (this.filled === CHECKSUM_BLOCK_BYTES) this.endBlock();
      }
      done += bytes;
    }
  }

  private endBlock(): void {
    this.whole.update(this.block.digest());
    [this.block, this.filled] = [createHash('sha256'), 0];
  }

  digest(): string {
    if (this.filled > 0) this.endBlock();
    return this.whole.digest('hex');
  }
}
