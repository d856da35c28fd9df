/** Turns a source into a verified, decompressed file on this machine. */
import { rm, stat } from 'node:fs/promises';
import { UserError } from '../../util/errors.ts';
import { type CacheEntry, cachePath, Slot, storeBlob } from './cache.ts';
import { type Algorithm, algorithmOf, hashFile } from './digest.ts';
import { discardDownload, download } from './download/download.ts';
import { digestIn } from './fields.ts';
import { stampOf } from './files.ts';
import { digestOfLocal, mismatch } from './identity.ts';
import type { Facts } from './probe/facts.ts';
import { probe, withBytes } from './probe/probe.ts';
import { progressMeter } from './progress.ts';
import type { Source, Transfer } from './source.ts';
import { compressionAt, unpack } from './unpack/unpack.ts';

export interface Obtained extends Facts {
  readonly path: string;
  readonly sha256: string;
  readonly stamp: string;
}

const hexOf = (digest: string) => digest.slice(digest.indexOf(':') + 1);

async function fromCache({ sha256, format, virtualBytes }: CacheEntry): Promise<Obtained> {
  const path = cachePath('blobs', sha256);
  return { path, sha256, format, virtualBytes, stamp: await stampOf(path) };
}

/** A file that needs no decompressing is used where it is. */
export async function obtainLocal(path: string, identity: string, transfer: Transfer): Promise<Obtained> {
  const { signal } = transfer;
  const changed = () =>
    new UserError(`${path} has changed since the plan was made`, 'Apply again. Under ignore_changes, use --replace.');
  const stamp = await stampOf(path).catch(() => '');
  const digest = await digestOfLocal(path, 'sha256', signal);
  if ((await digestOfLocal(path, algorithmOf(identity), signal)) !== digestIn(identity)) throw changed();
  const inPlace = (facts: Facts) => ({ ...facts, path, stamp, sha256: hexOf(digest) });
  if (!(await compressionAt(path))) return inPlace(await withBytes(path, probe));

  return Slot.hold(digest, signal, async (slot) => {
    const entry = await slot.read(signal);
    if (entry) return fromCache(await slot.write(entry));
    try {
      const { sha256, ...facts } = await unpack(path, slot.unpackPath, transfer);
      if ((await stampOf(path)) !== stamp) throw changed();
      if (sha256 === undefined) return inPlace(facts);
      await storeBlob(slot.unpackPath, sha256, signal);
      return await fromCache(await slot.write({ ...facts, sha256, source: path, checkedAt: Date.now() }));
    } finally {
      await rm(slot.unpackPath, { force: true });
    }
  });
}

/** Verifies and unpacks a finished download, and stores it as a blob. */
async function storeDownload(slot: Slot, source: Source, identity: string, transfer: Transfer) {
  const { signal, progress } = transfer;
  const { size } = await stat(slot.downloadPath);
  const meter = () => progressMeter(size, (text) => progress(`verifying: ${text}`));
  const hash = (algorithm: Algorithm) => hashFile(slot.downloadPath, algorithm, signal, meter());
  const expected = digestIn(identity);
  const actual = expected && (await hash(algorithmOf(expected)));
  if (expected && actual && actual !== expected) throw mismatch(source, actual, expected, identity);
  try {
    const unpacked = await unpack(slot.downloadPath, slot.unpackPath, transfer);
    const sha256 = unpacked.sha256 ?? hexOf(actual?.startsWith('sha256:') ? actual : await hash('sha256'));
    await storeBlob(unpacked.sha256 ? slot.unpackPath : slot.downloadPath, sha256, signal);
    return { ...unpacked, sha256 };
  } finally {
    await rm(slot.unpackPath, { force: true });
  }
}

/** A cached image with a checksum needs no request. Without one, each run asks the server once whether it changed. */
export function obtainRemote(source: Source, url: URL, identity: string, transfer: Transfer): Promise<Obtained> {
  const { signal } = transfer;
  const expected = digestIn(identity);
  return Slot.hold(expected ?? identity, signal, async (slot) => {
    const entry = await slot.read(signal);
    if (entry && (expected || entry.checkedAt >= performance.timeOrigin)) return fromCache(await slot.write(entry));
    const request = { url, path: slot.downloadPath, verified: expected !== undefined, unless: entry?.edition };
    for (let isLastTry = false; ; isLastTry = true) {
      const result = await download(request, transfer);
      try {
        const found =
          result === 'unchanged'
            ? (entry as CacheEntry)
            : { ...(await storeDownload(slot, source, identity, transfer)), edition: result.edition };
        const written = await slot.write({ ...found, source: source.label, checkedAt: Date.now() });
        await discardDownload(slot.downloadPath);
        return await fromCache(written);
      } catch (error) {
        if (signal.aborted || !(error instanceof UserError)) throw error;
        await discardDownload(slot.downloadPath);
        // Download a resumed file once more from the start, since the fault may lie in its older part.
        if (isLastTry || result === 'unchanged' || !result.resumed) throw error;
      }
    }
  });
}
