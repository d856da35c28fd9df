/** An overlay may stand only on a base with the very content that it was made on. */
import { cached } from '../../../../../util/json.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import type { Host } from '../../shared/lookup.ts';
import { readBytes } from '../bytes.ts';
import type { VolumeCopyContext } from '../contexts.ts';
import type { VolumeFacts } from '../find.ts';
import { comparableHeader, HEADER_BYTES } from '../header.ts';
import { fingerprintOf } from '../trash/copy.ts';
import { isSameRange } from './compare.ts';
import { type Chain, chainFrom, findOnTarget, type Link } from './source.ts';
import { lengthOf } from './stream.ts';

/** Many overlays share a base, which is compared once. The keys are the connections to the source and the target. */
const verdicts = new WeakMap<LibvirtClient, Map<LibvirtClient, Map<string, Promise<boolean>>>>();

/** False proves that two files differ, and true proves nothing. */
export const mayBeEqual = (a: VolumeFacts, b: VolumeFacts) => lengthOf(a) === lengthOf(b);

async function compare(context: VolumeCopyContext, { file: old, format }: Link, other: VolumeFacts): Promise<boolean> {
  const { source } = context;
  const start = format === 'qcow2' ? HEADER_BYTES : 0;
  const headerOf = async (host: Host, { handle }: VolumeFacts) =>
    comparableHeader(await readBytes(host, handle, 0, start));
  if (lengthOf(old) < start) return false;
  if (start > 0 && !(await headerOf(source, old)).equals(await headerOf(context, other))) return false;
  return isSameRange([source, old.handle], [context, other.handle], [start, lengthOf(old)]);
}

async function isEqual(context: VolumeCopyContext, old: Link, other: Link): Promise<boolean> {
  const { source, client, sameHost } = context;
  if (sameHost && old.file.path === other.file.path) return true;
  if (old.format !== other.format || !mayBeEqual(old.file, other.file)) return false;
  const byTarget = verdicts.get(source.client) ?? new Map<LibvirtClient, Map<string, Promise<boolean>>>();
  verdicts.set(source.client, byTarget);
  const key = JSON.stringify([old, other].map(({ file }) => [file.path, fingerprintOf(file)]));
  const known = cached(byTarget, client, () => new Map<string, Promise<boolean>>());
  return cached(known, key, () => compare(context, old, other.file));
}

/** Returns the base of the spec, if it and the files below it equal those below the top of `chain`. */
export async function findEqualBase(context: VolumeCopyContext, [, ...below]: Chain): Promise<Link | undefined> {
  const [first] = below;
  const file = first && (await findOnTarget(context, context.spec.base, context.spec.base_pool));
  if (!first || !file) return undefined;
  const others = await chainFrom(context, { file, format: first.format });
  if (others.length !== below.length) return undefined;
  for (const [at, link] of below.entries()) if (!(await isEqual(context, link, others[at] as Link))) return undefined;
  return others[0];
}
