/** The `files` field: its schema, its checks, and the digests of its sources. */

import * as z from 'zod';
import {
  type ExpandTools,
  type FieldRule,
  hasUnknown,
  known,
  localPath,
  type Planned,
  textLike,
  UNKNOWN,
} from '../../../../sdk/index.ts';
import { digestOfFile } from '../../../../toolkit/images/digest.ts';
import { codeOf, messageOf, UserError } from '../../../../util/errors.ts';

const file = z.strictObject({
  path: textLike(/^\/.*[^/]$/, "Give the whole path, from / to the file's own name.").describe(
    'Where it goes. Missing folders are made.',
  ),
  content: z.string().optional().describe('Its text.'),
  source: localPath.optional().describe('A file on this machine, instead of content.'),
  mode: textLike(/^[0-7]{3,4}$/, 'Write it in octal, like 0644.')
    .default('0644')
    .describe('Its permissions.'),
  uid: z.int().min(0).default(0).describe('Its owner.'),
  gid: z.int().min(0).default(0).describe('Its group.'),
});

export const filesField = z
  .array(file)
  .optional()
  .describe('Files to write: into a container before its first start, into a VM once its agent answers.');

export type File = z.output<typeof file>;

export interface FilesSpec {
  files?: File[];
  /** The `source` of each file, by its path in the guest. It is moved here to keep local paths out of the state. */
  file_sources?: Record<string, string>;
  file_digests?: Record<string, string>;
}

export const filesRules = {
  files: { effect: 'live', identify: 'path' },
  file_sources: 'transient',
  file_digests: { effect: 'live', from: ['files'] },
} as const satisfies Record<keyof FilesSpec, FieldRule>;

export function expandFiles(spec: Planned<FilesSpec>, { refuse }: ExpandTools): Planned<FilesSpec> {
  const sources = new Map<unknown, unknown>();
  const paths = new Set<unknown>();
  const files = known(spec.files)?.map((planned, at) => {
    const given = known(planned);
    if (!given) return planned;
    const { source, ...rest } = given;
    if ((source === undefined) === (rest.content === undefined))
      refuse({ path: ['files', at], message: 'a file needs either content or source', remedy: 'Give one of them.' });
    if (typeof rest.path === 'string' && paths.has(rest.path))
      refuse({ path: ['files', at, 'path'], message: 'two files have this path', remedy: 'Remove one.' });
    paths.add(rest.path);
    if (source !== undefined) sources.set(rest.path, source);
    return rest;
  });
  if (sources.size === 0) return {};
  return {
    files,
    file_sources: hasUnknown([...sources]) ? UNKNOWN : Object.fromEntries(sources),
    file_digests: UNKNOWN,
  };
}

export function unreadable(error: unknown): never {
  if (!codeOf(error)) throw error;
  throw new UserError(`cannot read a file's source: ${messageOf(error)}`, 'A relative path starts at its manifest.');
}

export function deriveFiles({ file_sources }: Planned<FilesSpec>) {
  if (file_sources === undefined || hasUnknown(file_sources)) return undefined;
  return async (signal: AbortSignal): Promise<FilesSpec> => {
    const file_digests: Record<string, string> = {};
    for (const [path, source] of Object.entries(file_sources as Record<string, string>))
      file_digests[path] = await digestOfFile(source, 'sha256', signal).catch(unreadable);
    return { file_digests };
  };
}
