/** Gives a domain another name, together with the files that are named after it: its NVRAM and its default log. */

import { posix } from 'node:path';
import { shortToken } from '../../../../../sdk/index.ts';
import { type Element, find, findAll, serialise } from '../../../../../util/xml.ts';
import { probePath } from '../../../api/paths.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { inFolder } from '../../shared/folder-pool.ts';
import { forgetScans } from '../../shared/usage.ts';
import { assign } from '../../shared/xml/edit.ts';
import { deleteNamed } from '../../volume/trash/copy.ts';
import { scratchName } from '../../volume/trash/names.ts';
import { defaultLogOf, isDefaultLog } from '../console/default-log.ts';
import type { DomainCheckContext, DomainStepContext, TrackedDomain } from '../contexts.ts';
import { definitionsIn, rewriteSnapshots } from '../snapshots/rewrite.ts';
import { copyNvram, hasImpliedNvram, nvramOf, usersOfNvram } from '../trash/nvram.ts';
import { define, readDefinition } from '../xml/definition.ts';

/** The name of a domain while another takes its own. */
export const interimName = ({ mark }: TrackedDomain) => `vmctl-renaming-${shortToken(mark.token)}`;

/** Changes the name alone. The domain must be off. */
export async function setName(context: DomainStepContext, { uuid }: DomainHandle, name: string): Promise<void> {
  const domain = await context.client.call(domains.byUuid, uuid);
  if (domain.name !== name)
    await context.step('rename', () => context.client.call(domains.rename, { domain, name, flags: 0 }));
}

/** Deletes the NVRAM files of an unfinished rename that no domain uses. */
export async function dropRenamedNvram(context: DomainStepContext): Promise<void> {
  const { client, object } = context;
  for (const path of object.notes.renamedNvram ?? []) {
    const folder = posix.dirname(path);
    forgetScans(context);
    if ((await usersOfNvram(context, path)).length > 0 || (await probePath(client, folder)) === 'missing') continue;
    const drop = () =>
      inFolder(client, folder, async (pool) => {
        for (const name of [scratchName(object), posix.basename(path)]) await deleteNamed(context, pool, name);
      });
    await context.step('delete spare NVRAM', drop);
  }
  if (object.notes.renamedNvram) await context.note({ renamedNvram: undefined });
}

/** A file that is not named after a name of vmctl's stays: somebody chose it, or renamed the domain and left it behind. */
async function takeNvramAlong(context: DomainStepContext, xml: Element, name: string): Promise<void> {
  const { object } = context;
  const nvram = await nvramOf(context, object, xml);
  const fileOf = (domain: string) => `${domain}_VARS${posix.extname(nvram?.own ?? '')}`;
  const names = [interimName(object), ...object.formerSpecs.map((spec) => spec.name)];
  if (!nvram || nvram.own === fileOf(name) || !names.map(fileOf).includes(nvram.own)) return;
  const [from, to] = [`${nvram.folder}/${nvram.own}`, `${nvram.folder}/${fileOf(name)}`];
  await context.note({ renamedNvram: [...new Set([...(object.notes.renamedNvram ?? []), from, to])] });
  forgetScans(context);
  await copyNvram(context, nvram, nvram.own, fileOf(name));
  const written = find(xml, 'os/nvram');
  if (written && !hasImpliedNvram(xml)) Object.assign(written, { text: to });
}

function pointLogsAt(xml: Element, file: string | undefined): void {
  for (const log of [...findAll(xml, 'devices/serial/log'), ...findAll(xml, 'devices/console/log')])
    if (file && isDefaultLog(log.attributes.file)) assign(log, { file });
}

/** Gives its snapshots the files that it has now, and only then deletes the former ones. */
export async function finishRename(context: DomainStepContext, { uuid }: DomainHandle): Promise<void> {
  const { client, object } = context;
  const domain = await client.call(domains.byUuid, uuid);
  if ((await client.call(domains.snapshots, { domain, wanted: 1, flags: 0 })).length > 0) {
    const nvram = await nvramOf(context, object, await readDefinition(context, domain));
    const log = await defaultLogOf(context, domain.name);
    const follow = (snapshot: Element) => {
      for (const xml of definitionsIn(snapshot)) {
        const written = find(xml, 'os/nvram');
        if (nvram && written && object.notes.renamedNvram?.includes(written.text))
          written.text = `${nvram.folder}/${nvram.own}`;
        pointLogsAt(xml, log);
      }
    };
    await context.step('redefine snapshots', () => rewriteSnapshots(context, domain, follow));
  }
  await dropRenamedNvram(context);
}

/** The domain must be off. It may have the name already, and the files of a rename that was interrupted and reverted. */
export async function rename(context: DomainStepContext, domain: DomainHandle, name: string): Promise<void> {
  const present = await context.client.call(domains.byUuid, domain.uuid);
  if (present.name === name && present.id !== -1) return finishRename(context, domain);
  const xml = await readDefinition(context, domain);
  const stored = serialise(xml);
  await takeNvramAlong(context, xml, name);
  pointLogsAt(xml, await defaultLogOf(context, name));
  if (serialise(xml) !== stored) await context.step('redefine', () => define(context, xml));
  await setName(context, domain, name);
  await finishRename(context, domain);
}

export async function checkRename(context: DomainCheckContext): Promise<void> {
  const { object, action } = context;
  if (action !== 'update' || !object?.id || object.kept || !context.changed('name')) return;
  const xml = await readDefinition(context, { uuid: object.id, name: object.spec.name, id: -1 });
  if (find(xml, 'name')?.text !== object.spec.name || !hasImpliedNvram(xml) || (await nvramOf(context, object, xml)))
    return;
  context.refuse({
    path: ['name'],
    message: 'its NVRAM would stay behind: libvirt does not tell where a session on another machine has it',
    remedy: 'Rename it with vmctl on that machine.',
  });
}
