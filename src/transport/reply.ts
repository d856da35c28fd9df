import * as z from 'zod';
import { HostError } from '../util/errors.ts';

/** Validates a reply. A malformed one does not show what the call did, so its outcome is unknown. */
export function parseReply<T>(schema: z.ZodType<T>, reply: unknown, from: string): T {
  const result = schema.safeParse(reply);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const where = issue?.path.length ? ` at ${issue.path.join('.')}` : '';
  throw new HostError(
    `${from} sent an unexpected reply${where}: ${issue?.message}`,
    'unknown',
    'Check the address, and its version.',
  );
}

export function parseJsonReply<T>(schema: z.ZodType<T>, body: Buffer, from: string): T {
  let reply: unknown;
  try {
    reply = JSON.parse(body.toString());
  } catch {
    throw new HostError(`${from} sent a reply that is not JSON`, 'unknown', 'Check the address.');
  }
  return parseReply(schema, reply, from);
}

/** Servers send an empty list as null, or leave it out. */
export function listOf<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z
    .array(item)
    .nullish()
    .transform((items) => items ?? []);
}
