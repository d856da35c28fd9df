import * as z from 'zod';
import { formatSubnet, parseSubnet, standardAddress } from '../util/cidr.ts';
import { parseDuration, parseSize } from '../util/units.ts';
import { isReference, type Reference } from './reference.ts';

/** What the decoder and the plan display need to know of a field, beyond its type. */
export type Role = { readonly type: 'size' | 'duration' | 'path' | 'projectPath' } | ReferenceRole;

export interface ReferenceRole {
  readonly type: 'reference';
  readonly kind: string;
  /** The field beside this one that names the target's parent, such as the pool of a volume. */
  readonly parentFrom?: string;
}

export function roleOf(schema: z.ZodType): Role | undefined {
  return schema.meta()?.role as Role | undefined;
}

/** For a schema's transform: refuses the value with a remedy. */
export function reject(context: z.RefinementCtx, message: string, remedy: string): never {
  context.addIssue({ code: 'custom', message, params: { remedy } });
  return z.NEVER;
}

function likelySize(amount: number): string {
  if (amount < 128) return `${amount}GiB`;
  return amount < 2 ** 20 ? `${amount}MiB` : `${amount}B`;
}

/** Bytes. */
export const size = z
  .string()
  .transform((text, context) => {
    if (/^[\d.]+$/.test(text)) return reject(context, 'needs a unit', `Did you mean ${likelySize(Number(text))}?`);
    return parseSize(text) ?? reject(context, 'is not a size', 'Write it like 512MiB, 8GiB or 20 GB.');
  })
  .meta({ role: { type: 'size' } });

/** Milliseconds. */
export const duration = z
  .string()
  .transform((text, context) => {
    if (/^[\d.]+$/.test(text)) return reject(context, 'needs a unit', `Did you mean ${text}s?`);
    return parseDuration(text) ?? reject(context, 'is not a duration', 'Write it like 90s, 5m or 1h.');
  })
  .meta({ role: { type: 'duration' } });

/** An IP address in its standard spelling. */
export const ipAddress = z
  .string()
  .transform(
    (text, context) =>
      standardAddress(text) ??
      reject(context, 'is not an IP address', 'Write it like 10.10.0.5, with no prefix length.'),
  );

/** A subnet in its standard spelling. */
export const cidr = z.string().transform((text, context) => {
  const subnet = parseSubnet(text);
  return subnet ? formatSubnet(subnet) : reject(context, 'is not a subnet', 'Write it like 10.10.0.0/24.');
});

/** A URL, or a path on this machine, which is made absolute. Give it a transient rule, to keep it out of state. */
export const localPath = z
  .string()
  .min(1)
  .meta({ role: { type: 'path' } });

/**
 * A path on this machine that may be stored. A relative one is made relative to the project, and the others stay as
 * written. A default counts from the manifest's folder. In a provider's settings, `connect` gets it absolute.
 */
export const projectPath = z
  .string()
  .min(1)
  .meta({ role: { type: 'projectPath' } });

/** Takes a resource of `kind`, a name or an id. */
export function reference(kind: string, parentFrom?: string): z.ZodType<Reference> {
  return z.custom<Reference>(isReference).meta({ role: { type: 'reference', kind, parentFrom } });
}

/** Text that matches `pattern`, with a remedy that says what is allowed. */
export function textLike(pattern: RegExp, remedy: string): z.ZodType<string, string> {
  return z.string().refine((text) => pattern.test(text), { message: 'is not valid here', params: { remedy } });
}
