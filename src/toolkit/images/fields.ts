import * as z from 'zod';
import type { FieldRule } from '../../sdk/index.ts';
import { localPath, reject } from '../../sdk/index.ts';

const DIGEST = /^(sha256:[\da-f]{64}|(sha512|blake2b):[\da-f]{128})/;

/** Returns the digest at the start of a checksum or of an image's identity. */
export function digestIn(text: unknown): string | undefined {
  return typeof text === 'string' ? DIGEST.exec(text)?.[0] : undefined;
}

function isFetchable(text: string): boolean {
  return /^(https?:\/\/|file:\/\/(localhost)?\/)/i.test(text) && URL.canParse(text);
}

const source = localPath.refine((text) => !/^[a-z][a-z\d+.-]+:\/\//i.test(text) || isFetchable(text), {
  message: 'is not a URL that vmctl can fetch',
  params: { remedy: 'Give a path, or a URL that starts with https://, http:// or file:///.' },
});

const checksum = z.string().transform((written, context) => {
  const text = written.trim();
  if (isFetchable(text)) return text;
  const lower = text.toLowerCase();
  if (digestIn(lower) === lower) return lower;
  const likely = ['sha256', 'sha512'].map((name) => `${name}:${lower}`).find((guess) => digestIn(guess) === guess);
  const remedy = 'Write sha256: and 64 hex digits, sha512: and 128, or the URL of a list such as SHA256SUMS.';
  return reject(context, 'is neither a digest nor a URL', likely ? `Did you mean ${likely}?` : remedy);
});

/** The manifest fields of every kind that uploads an image. */
export const imageFields = {
  source: source
    .optional()
    .describe('The path or URL of an image, which may be compressed with xz, gzip, zstd or bzip2.'),
  checksum: checksum
    .optional()
    .describe(
      'sha256:HEX, sha512:HEX or blake2b:HEX of the file as published, or the URL of a checksum list that names it.',
    ),
};

export interface ImageSpec {
  source?: string;
  checksum?: string;
  /** Identifies the content. It is all that the state keeps of `source` and `checksum`. */
  image?: string;
}

export const imageRules = {
  source: 'transient',
  checksum: 'transient',
  image: {
    effect: 'replace',
    from: ['source', 'checksum'],
    // The same digest from another mirror or list is not a change.
    same: (wanted, seen) => digestIn(wanted) !== undefined && digestIn(wanted) === digestIn(seen),
  },
} as const satisfies Record<keyof ImageSpec, FieldRule>;
