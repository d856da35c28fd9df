/** Writes and removes files inside an instance, through the server. */
import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { posix } from 'node:path';
import type { HttpRequest } from '../../../../transport/http.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import { isRefusal, unlessMissing } from '../../api/errors.ts';
import { below, type Route } from '../../api/route.ts';
import type { Host } from '../shared/scope.ts';
import { type File, type FilesSpec, unreadable } from './files.ts';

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
  // Without modify-perm, newer servers keep the mode and owner of an existing file.
  const fields = { type, mode: mode.padStart(4, '0').replace(/^[^0]/, '0$&'), uid, gid, write: 'overwrite' };
  const named = Object.entries({ ...fields, 'modify-perm': 'mode,uid,gid' });
  const headers = Object.fromEntries(named.map(([name, value]) => [client.header(name), String(value)]));
  await client.send(fileRoute(instance, path), { method: 'POST', headers, body, signal }, host);
}

/** The server leaves the owner and mode of an existing folder unchanged. */
async function makeFolders(host: Host, instance: Route, folder: string): Promise<void> {
  if (folder === '/') return;
  await makeFolders(host, instance, posix.dirname(folder));
  await writeEntry(host, instance, folder, { type: 'directory', mode: '0755' });
}

export async function pushFile(host: Host, instance: Route, spec: FilesSpec, { path, content, ...rest }: File) {
  const source = spec.file_sources?.[path];
  if (source) await stat(source).catch(unreadable);
  await makeFolders(host, instance, posix.dirname(path));
  // Older servers set the mode and owner only on a new file, so remove the old one first.
  // A file that is mounted there cannot be removed, but can still be overwritten.
  if (!host.client.has('instances_files_modify_permissions'))
    await tolerating(isRefusal, removeFile(host, instance, path));
  await writeEntry(host, instance, path, { ...rest, type: 'file', body: source ? createReadStream(source) : content });
}

export async function removeFile(host: Host, instance: Route, path: string): Promise<void> {
  await unlessMissing(host.client.send(fileRoute(instance, path), { method: 'DELETE' }, host));
}
