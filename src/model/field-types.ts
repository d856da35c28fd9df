import * as z from 'zod';
import { formatSubnet, parseSubnet, standardAddress } from '../util/cidr.ts';
import { parseDuration, parseSize } from '../util/units.ts';
import { isReference, type Reference } from './reference.ts';

/** What a field's value means, for the decoder and the plan display, which cannot tell that from its type. */
export type Role = { readonly type: 'size' | 'duration' | 'path' | 'projectPath' | 'secret' } | ReferenceRole;

export interface ReferenceRole {
  readonly type: 'reference';
  readonly kind: string;
  /** The sibling field that names the target's parent, such as the pool of a volume. */
  readonly parentFrom?: string;
}

export function roleOf(schema: z.ZodType): Role | undefined {
  return schema.meta()?.role as Role | undefined;
}

/** Rejects a value from inside a schema's transform, with a remedy. */
export function reject(context: z.RefinementCtx, message: string, remedy: string): never {
  context.addIssue({ code: 'custom', message, params: { remedy } });
  return z.NEVER;
}

function likelySize(amount: number): string {
  if (amount < 128) return `${amount}GiB`;
  return amount < 2 ** 20 ? `${amount}MiB` : `${amount}B`;
}

/** A size with a unit, decoded to bytes. */
export const size = z
  .string()
  .transform((text, context) => {
    if (/^[\d.]+$/.test(text)) return reject(context, 'needs a unit', `Did you mean ${likelySize(Number(text))}?`);
    return parseSize(text) ?? reject(context, 'is not a size', 'Write it like 512MiB, 8GiB or 20 GB.');
  })
  .meta({ role: { type: 'size' } });

/** A duration with a unit, decoded to milliseconds. */
export const duration = durationUpTo();

/** A longer one counts as `longestMs`, which by default is the longest that a timer can run. */
export function durationUpTo(longestMs?: number) {
  return z
    .string()
    .transform((text, context) => {
      if (/^[\d.]+$/.test(text)) return reject(context, 'needs a unit', `Did you mean ${text}s?`);
      return parseDuration(text, longestMs) ?? reject(context, 'is not a duration', 'Write it like 90s, 5m or 1h.');
    })
    .meta({ role: { type: 'duration' } });
}

/** An IP address, decoded to its canonical spelling. */
export const ipAddress = z
  .string()
  .transform(
    (text, context) =>
      standardAddress(text) ??
      reject(context, 'is not an IP address', 'Write it like 10.10.0.5, with no prefix length.'),
  );

/** A subnet, decoded to its canonical spelling. */
export const cidr = z.string().transform((text, context) => {
  const subnet = parseSubnet(text);
  return subnet ? formatSubnet(subnet) : reject(context, 'is not a subnet', 'Write it like 10.10.0.0/24.');
});

/** A URL, or a local path, which is made absolute. Give the field the `transient` rule, to keep it out of the state. */
export const localPath = z
  .string()
  .min(1)
  .meta({ role: { type: 'path' } });

/**
 * A local path that may be stored in the state. A relative path, or a relative default, starts at the manifest's folder
 * and is rewritten relative to the project. Absolute and `~/` paths are kept. In a provider's settings, `connect`
 * receives the absolute path.
 */
export const projectPath = z
  .string()
  .min(1)
  .meta({ role: { type: 'projectPath' } });

/** Marks text as a secret, however its value arrives. It must not be stored: give a kind's field the `transient` rule. */
export function secret(text: z.ZodString = z.string()): z.ZodString {
  return text.meta({ role: { type: 'secret' } });
}

/** A reference to an object of `kind`. The user writes a resource, a name or an id. */
export function reference(kind: string, parentFrom?: string): z.ZodType<Reference> {
  return z.custom<Reference>(isReference).meta({ role: { type: 'reference', kind, parentFrom } });
}

/** Text that matches `pattern`, with a remedy that says what is allowed. */
export function textLike(pattern: RegExp, remedy: string): z.ZodType<string, string> {
  return z.string().refine((text) => pattern.test(text), { message: 'is not valid here', params: { remedy } });
}
