/** An overlay may stand only on a base with the very content that it was made on. */
import { cached } from '../../../../../util/json.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import type { VolumeCopyContext } from '../contexts.ts';
import type { VolumeFacts } from '../find.ts';
import { comparableHeader } from '../header.ts';
import { fingerprintOf } from '../trash/copy.ts';
import { type Chain, chainFrom, findOnTarget, type Link } from './source.ts';
import { type Digest, digestOf, lengthOf, type Reporter } from './stream.ts';

/** Many overlays share a base, which is read once. */
const digests = new WeakMap<LibvirtClient, Map<string, Promise<Digest>>>();

function sharedDigest(host: Reporter, file: VolumeFacts): Promise<Digest> {
  const known = digests.get(host.client) ?? new Map<string, Promise<Digest>>();
  digests.set(host.client, known);
  return cached(known, `${file.path} ${fingerprintOf(file)}`, () => digestOf(host, file.handle, lengthOf(file)));
}

/** False proves that two files differ, and true proves nothing. */
export const mayBeEqual = (a: VolumeFacts, b: VolumeFacts) => lengthOf(a) === lengthOf(b);

async function isEqual(context: VolumeCopyContext, old: Link, other: Link): Promise<boolean> {
  if (context.sameHost && old.file.path === other.file.path) return true;
  if (old.format !== other.format || !mayBeEqual(old.file, other.file)) return false;
  const { source, progress } = context;
  const [a, b] = await Promise.all([
    sharedDigest({ ...source, progress }, old.file),
    sharedDigest(context, other.file),
  ]);
  const headOf = ({ head }: Digest) => (old.format === 'qcow2' ? comparableHeader(head) : head);
  return a.rest === b.rest && headOf(a).equals(headOf(b));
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
