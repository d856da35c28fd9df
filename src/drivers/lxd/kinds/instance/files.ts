/** The field `files`, and the file API. */

import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { posix } from 'node:path';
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
import type { HttpRequest } from '../../../../transport/http.ts';
import { codeOf, messageOf, UserError } from '../../../../util/errors.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { isRefusal, unlessMissing } from '../../api/errors.ts';
import { below, type Route } from '../../api/route.ts';
import type { Host } from '../shared/scope.ts';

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

type File = z.output<typeof file>;

export interface FilesSpec {
  files?: File[];
  /** By path. `source` is moved here, to stay out of the state. */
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

function unreadable(error: unknown): never {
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

function fileRoute(instance: Route, path: string): Route {
  return { ...below(instance, 'files'), query: { path } };
}

interface Entry extends Pick<HttpRequest, 'body' | 'signal'> {
  readonly type: 'file' | 'directory';
  readonly mode: string;
  readonly uid?: number;
  readonly gid?: number;
}

export async function writeEntry(host: Host, instance: Route, path: string, entry: Entry): Promise<void> {
  const { client } = host;
  const { type, mode, uid = 0, gid = 0, body, signal = host.signal } = entry;
  // Without modify-perm, newer servers leave an existing file its mode and owner.
  const fields = { type, mode: mode.padStart(4, '0').replace(/^[^0]/, '0$&'), uid, gid, write: 'overwrite' };
  const named = Object.entries({ ...fields, 'modify-perm': 'mode,uid,gid' });
  const headers = Object.fromEntries(named.map(([name, value]) => [client.header(name), String(value)]));
  await client.send(fileRoute(instance, path), { method: 'POST', headers, body, signal }, host);
}

/** A folder that exists keeps its owner and mode: the server leaves it alone. */
async function makeFolders(host: Host, instance: Route, folder: string): Promise<void> {
  if (folder === '/') return;
  await makeFolders(host, instance, posix.dirname(folder));
  await writeEntry(host, instance, folder, { type: 'directory', mode: '0755' });
}

export async function pushFile(host: Host, instance: Route, spec: FilesSpec, { path, content, ...rest }: File) {
  const source = spec.file_sources?.[path];
  if (source) await stat(source).catch(unreadable);
  await makeFolders(host, instance, posix.dirname(path));
  // Older servers apply mode and owner only to a file that is new.
  // A file that is mounted there cannot be removed, but can still be overwritten.
  if (!host.client.has('instances_files_modify_permissions'))
    await tolerating(isRefusal, removeFile(host, instance, path));
  await writeEntry(host, instance, path, { ...rest, type: 'file', body: source ? createReadStream(source) : content });
}

export async function removeFile(host: Host, instance: Route, path: string): Promise<void> {
  await unlessMissing(host.client.send(fileRoute(instance, path), { method: 'DELETE' }, host));
}
