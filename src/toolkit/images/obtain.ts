/** Turns a source into a verified, decompressed file on this machine. */
import { rm, stat } from 'node:fs/promises';
import { cacheDirectory } from '../../util/directories.ts';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import { type CacheEntry, cachePath, Slot, storeBlob } from './cache.ts';
import { type Algorithm, algorithmOf, digestOfFile, hashFile } from './digest.ts';
import { discardDownload, download } from './download/download.ts';
import { digestIn } from './fields.ts';
import { stampOf } from './files.ts';
import { digestOfLocal, mismatch } from './identity.ts';
import { TooLarge } from './limit.ts';
import { BadImage, type Facts } from './probe/facts.ts';
import { probeFile } from './probe/probe.ts';
import { progressMeter } from './progress.ts';
import type { ImageRequest, Source } from './source.ts';
import { compressionAt, unpack } from './unpack/unpack.ts';
import { upgradeCache } from './upgrade.ts';

export interface Obtained extends Facts {
  readonly path: string;
  readonly sha256: string;
  readonly stamp: string;
}

const hexOf = (digest: string) => digest.slice(digest.indexOf(':') + 1);

const COMPRESSED_NAME = /\.(gz|xz|zst|zstd|bz2)$/i;

/** The blob is probed again, since an earlier release may have let it pass as raw. */
async function fromCache({ sha256, format, virtualBytes }: CacheEntry, source: Source): Promise<Obtained> {
  const path = cachePath('blobs', sha256);
  const isTarball = format === 'tar' && (await compressionAt(path));
  const facts = isTarball ? { format, virtualBytes } : await probeFile(path, source.fileName);
  return { ...facts, path, sha256, stamp: await stampOf(path) };
}

/** Returns the slot's entry, if its blob is the file with the `expected` digest, or was unpacked from that file. */
async function matchingEntry(slot: Slot, expected: string | undefined, { source, signal }: ImageRequest) {
  const entry = await slot.read(signal);
  if (!entry) return undefined;
  if (entry.pairing) return entry.pairing === slot.pairingWith(entry.sha256) ? entry : undefined;
  // Release 0.1.0 wrote no pairing. A blob that it unpacked has no digest to compare, and is taken on trust.
  if (!expected || COMPRESSED_NAME.test(source.fileName)) return entry;
  const actual = await digestOfFile(cachePath('blobs', entry.sha256), algorithmOf(expected), signal);
  return actual === expected ? entry : undefined;
}

/** A file that needs no decompressing is used where it is. */
async function obtainLocal(path: string, request: ImageRequest): Promise<Obtained> {
  const { source, identity, signal } = request;
  const changed = () =>
    new UserError(`${path} has changed since the plan was made`, 'Apply again. Under ignore_changes, use --replace.');
  const stamp = await stampOf(path).catch(() => '');
  const digest = await digestOfLocal(path, 'sha256', signal);
  if ((await digestOfLocal(path, algorithmOf(identity), signal)) !== digestIn(identity)) throw changed();
  const inPlace = (facts: Facts) => ({ ...facts, path, stamp, sha256: hexOf(digest) });
  if (!(await compressionAt(path))) return inPlace(await probeFile(path, source.fileName));

  return Slot.hold(digest, signal, async (slot) => {
    const entry = await matchingEntry(slot, digest, request);
    if (entry) return fromCache(await slot.write(entry, source), source);
    try {
      const { sha256, ...facts } = await unpack(path, slot.unpackPath, request);
      if ((await stampOf(path)) !== stamp) throw changed();
      if (sha256 === undefined) return inPlace(facts);
      await storeBlob(slot.unpackPath, sha256, signal);
      return await fromCache(await slot.write({ ...facts, sha256, checkedAt: Date.now() }, source), source);
    } finally {
      await rm(slot.unpackPath, { force: true });
    }
  });
}

/** Verifies and unpacks a finished download, and stores it as a blob. */
async function storeDownload(slot: Slot, request: ImageRequest) {
  const { source, identity, signal, progress } = request;
  const { size } = await stat(slot.downloadPath);
  const meter = () => progressMeter(size, (text) => progress(`verifying: ${text}`));
  const hash = (algorithm: Algorithm) => hashFile(slot.downloadPath, algorithm, signal, meter());
  const expected = digestIn(identity);
  const actual = expected && (await hash(algorithmOf(expected)));
  if (expected && actual && actual !== expected) throw mismatch(source, actual, expected, identity);
  try {
    const unpacked = await unpack(slot.downloadPath, slot.unpackPath, request);
    const sha256 = unpacked.sha256 ?? hexOf(actual?.startsWith('sha256:') ? actual : await hash('sha256'));
    await storeBlob(unpacked.sha256 ? slot.unpackPath : slot.downloadPath, sha256, signal);
    return { ...unpacked, sha256 };
  } finally {
    await rm(slot.unpackPath, { force: true });
  }
}

/** A cached image with a checksum needs no request. Without one, each run asks the server once whether it changed. */
function obtainRemote(url: URL, request: ImageRequest): Promise<Obtained> {
  const { source, identity, limitBytes, signal } = request;
  const expected = digestIn(identity);
  return Slot.hold(expected ?? identity, signal, async (slot) => {
    const entry = await matchingEntry(slot, expected, request);
    if (entry && (expected || entry.checkedAt >= performance.timeOrigin))
      return fromCache(await slot.write(entry, source), source);
    const path = slot.downloadPath;
    const wanted = { url, path, limitBytes, verified: expected !== undefined, unless: entry?.edition };
    for (let isLastTry = false; ; isLastTry = true) {
      const result = await download(wanted, request).catch(async (error: unknown) => {
        const isEmpty = !(await stat(path).catch(() => undefined))?.size;
        if (isEmpty || error instanceof TooLarge || codeOf(error) === 'ENOSPC') await discardDownload(path);
        throw error;
      });
      try {
        const found =
          result === 'unchanged'
            ? (entry as CacheEntry)
            : { ...(await storeDownload(slot, request)), edition: result.edition };
        const written = await slot.write({ ...found, checkedAt: Date.now() }, source);
        await discardDownload(path);
        return await fromCache(written, source);
      } catch (error) {
        if (signal.aborted || !(error instanceof UserError)) throw error;
        await discardDownload(path);
        // Download a resumed file once more from the start, since the fault may lie in its older part.
        if (isLastTry || result === 'unchanged' || !result.resumed || error instanceof TooLarge) throw error;
      }
    }
  });
}

export async function obtain(request: ImageRequest): Promise<Obtained> {
  const { source } = request;
  try {
    await upgradeCache();
    return await (source.url ? obtainRemote(source.url, request) : obtainLocal(source.path, request));
  } catch (error) {
    if (error instanceof BadImage) throw new UserError(`${source.label} ${error.message}`, error.remedy);
    if (error instanceof UserError || !codeOf(error)) throw error;
    throw new UserError(
      `cannot keep the image in ${cacheDirectory()}: ${messageOf(error)}`,
      'Make room with "vmctl cache prune", or set VMCTL_CACHE_DIR to a writable folder.',
    );
  }
}
