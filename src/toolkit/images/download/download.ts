/** Downloads a URL to a file, and resumes whatever an earlier attempt or run left there. */

import { constants } from 'node:fs';
import { type FileHandle, open, rm } from 'node:fs/promises';
import type { IncomingHttpHeaders } from 'node:http';
import * as z from 'zod';
import { RetryableError } from '../../../transport/retry.ts';
import { readJsonFile, writeJsonFile, writeSparsely } from '../files.ts';
import { lengthGuard } from '../limit.ts';
import { progressMeter } from '../progress.ts';
import type { Transfer } from '../source.ts';
import { httpGet, type Response, retryDownload, statusError } from './web.ts';

/** The response headers that tell one version of a published file from another. */
export const edition = z.object({
  etag: z.string().optional(),
  modified: z.string().optional(),
  bytes: z.number().optional(),
});
export type Edition = z.output<typeof edition>;

export interface DownloadRequest {
  readonly url: URL;
  readonly path: string;
  readonly limitBytes: number;
  /** Whether a checksum will be verified afterwards. It would catch a file that mixes two editions. */
  readonly verified: boolean;
  /** The edition in the cache. The download is skipped if the server still has it. */
  readonly unless?: Edition;
}

export type Downloaded = 'unchanged' | { readonly edition: Edition; readonly resumed: boolean };

/** Last-Modified is used only once it is this old, since it cannot show two changes within one second. */
const SETTLED_MS = 2000;

function editionOf(headers: IncomingHttpHeaders, bytes: string | undefined): Edition {
  const modified = headers['last-modified'];
  const settled = Date.parse(headers.date ?? '') - Date.parse(modified ?? '') >= SETTLED_MS;
  return { etag: headers.etag, modified: settled ? modified : undefined, bytes: bytes ? Number(bytes) : undefined };
}

function strongValidator({ etag, modified }: Edition): string | undefined {
  return etag && !etag.startsWith('W/') ? etag : modified;
}

function contradicts(a: Edition, b: Edition): boolean {
  return (['etag', 'modified', 'bytes'] as const).some((key) => a[key] && b[key] && a[key] !== b[key]);
}

class Download {
  private resumed = false;
  /** Where a body of no stated length last ended. A lost connection looks the same, so the end must be confirmed. */
  private unconfirmedEnd?: number;

  constructor(
    private readonly request: DownloadRequest,
    private readonly transfer: Transfer,
    private readonly file: FileHandle,
    private edition: Edition | undefined,
    public doneBytes: number,
  ) {}

  private async restart(edition?: Edition): Promise<void> {
    await this.file.truncate(0);
    [this.edition, this.doneBytes, this.resumed] = [edition, 0, false];
    await writeJsonFile(`${this.request.path}.json`, edition ?? {});
  }

  private async receive({ body }: Response): Promise<void> {
    const report = (text: string) => this.transfer.progress(`downloading: ${text}`);
    const meter = progressMeter(this.edition?.bytes, report, this.doneBytes);
    const guard = lengthGuard(this.request.limitBytes, 'is');
    await guard(this.edition?.bytes ?? 0);
    for await (const chunk of body) {
      await guard(this.doneBytes + chunk.length);
      await writeSparsely(this.file, chunk, this.doneBytes);
      this.doneBytes += chunk.length;
      meter(this.doneBytes);
    }
  }

  /** Writes a response to the file. Returns whether the file is now complete. */
  private async handleResponse(response: Response, from: number): Promise<boolean | 'unchanged'> {
    const { status, headers } = response;
    const [, start, total] = /^bytes (\d+|\*)(?:-\d+)?\/(?:(\d+)|\*)$/.exec(headers['content-range'] ?? '') ?? [];
    if (status === 304 && from === 0 && this.request.unless) return 'unchanged';
    if (status === 200) await this.restart(editionOf(headers, headers['content-length']));
    else if (from === 0 || (status !== 206 && status !== 416)) throw statusError(this.request.url, response);
    else if (status === 416 && Number(total) === from && (this.edition?.bytes ?? from) === from) return true;
    else if (Number(start) !== from || contradicts(this.edition ?? {}, editionOf(headers, total))) {
      await this.restart();
      throw new RetryableError('the file changed on the server');
    } else {
      this.resumed = true;
      this.edition = { ...this.edition, bytes: total ? Number(total) : this.edition?.bytes };
    }

    await this.receive(response);
    const { bytes } = this.edition ?? {};
    if (bytes !== undefined && this.doneBytes !== bytes)
      throw new RetryableError(`it sent ${this.doneBytes} of ${bytes} bytes`);
    if (bytes !== undefined || this.doneBytes === this.unconfirmedEnd) return true;
    if (headers['transfer-encoding'] && headers['accept-ranges'] !== 'bytes') return true;
    // Ask once more: for the rest if the server can, or else for the whole, to see that it ends in the same place.
    const isFirstEnd = this.unconfirmedEnd === undefined;
    this.unconfirmedEnd = this.doneBytes;
    if (isFirstEnd) return this.request.verified && headers['accept-ranges'] !== 'bytes';
    throw new RetryableError('it gives no length, and ends in a different place each time');
  }

  async attempt(): Promise<Downloaded> {
    const { url, verified, unless } = this.request;
    for (;;) {
      const validator = this.edition && strongValidator(this.edition);
      const from = this.edition && (validator || verified) ? this.doneBytes : 0;
      const headers =
        from > 0
          ? { range: `bytes=${from}-`, 'if-range': validator }
          : { 'if-none-match': unless?.etag, 'if-modified-since': unless?.etag ? undefined : unless?.modified };
      const { signal } = this.transfer;
      const result = await httpGet({ url, signal, verified, headers }, (response) =>
        this.handleResponse(response, from),
      );
      if (result === 'unchanged') return result;
      if (result) return { edition: this.edition ?? {}, resumed: this.resumed };
    }
  }
}

export async function download(request: DownloadRequest, transfer: Transfer): Promise<Downloaded> {
  const file = await open(request.path, constants.O_WRONLY | constants.O_CREAT, 0o600);
  try {
    const earlier = await readJsonFile(`${request.path}.json`, edition);
    const job = new Download(request, transfer, file, earlier, (await file.stat()).size);
    const result = await retryDownload(
      request.url,
      transfer,
      () => job.attempt(),
      () => job.doneBytes,
    );
    // Set the length, since zeroes at the end were skipped and not written.
    await file.truncate(job.doneBytes);
    return result;
  } finally {
    await file.close();
  }
}

export async function discardDownload(path: string): Promise<void> {
  for (const name of [`${path}.json`, path]) await rm(name, { force: true });
}
