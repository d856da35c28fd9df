/** Reports at plan what the server would refuse, or would accept and then fail to start. */

import * as z from 'zod';
import { known } from '../../../../sdk/index.ts';
import { reportingAt } from '../../../../toolkit/checks.ts';
import { suggest } from '../../../../util/suggest.ts';
import { unlessMissing } from '../../api/errors.ts';
import { imagesIn } from '../image/read.ts';
import { isRemote, pullSource } from '../image/source.ts';
import { checkMembers } from '../shared/cluster.ts';
import { entitySchema } from '../shared/entity.ts';
import { isUndeclared, listed, plannedName, plannedProject } from '../shared/scope.ts';
import type { InstanceCheckContext } from './contexts.ts';

const resourcesSchema = z.object({ cpu: z.object({ total: z.number() }) });

async function checkVm(context: InstanceCheckContext): Promise<void> {
  const { client, spec, refuse } = context;
  const { driver, server_clustered } = client.server;
  if (context.changed('type') && !server_clustered && !driver.includes('qemu')) {
    const remedy = 'It needs QEMU, KVM and the vhost_vsock module. Use a container, or another server.';
    return refuse({ path: ['type'], message: 'this server cannot run virtual machines', remedy });
  }
  const cpus = Number(known(spec.vcpus) ?? known(known(spec.config)?.['limits.cpu']));
  const target = known(spec.target);
  // Unless a member is named, a cluster picks one that has enough CPUs.
  if (!context.changed('vcpus', 'config') || !cpus || (server_clustered && (!target || target.startsWith('@')))) return;
  const host = await context.once(`resources ${target}`, () =>
    unlessMissing(client.get({ path: ['resources'], target }, resourcesSchema)),
  );
  if (!host || host.cpu.total === 0 || cpus <= host.cpu.total) return;
  refuse({
    path: spec.vcpus === undefined ? ['config', 'limits.cpu'] : ['vcpus'],
    message: `a VM cannot have ${cpus} CPUs on a host with ${host.cpu.total}`,
    remedy: `Give it at most ${host.cpu.total}.`,
  });
}

async function checkImage(context: InstanceCheckContext, project: string | undefined): Promise<void> {
  const { spec, refuse } = context;
  const name = isUndeclared(spec.image) ? known(known(spec.image)?.$to) : undefined;
  if (name === undefined) return;
  if (isRemote(name)) {
    await reportingAt(context, ['image'], () => pullSource(context.client, name));
    return;
  }
  if (project === undefined) return;
  const text = name.replace(/^local:/, '');
  const images = await imagesIn(context, project);
  const aliases = images.flatMap((image) => image.aliases.map((alias) => alias.name));
  if (aliases.includes(text) || images.some(({ fingerprint }) => fingerprint.startsWith(text))) return;
  const remedy = `${suggest(text, aliases)} For a remote image, write it like ubuntu:24.04.`;
  refuse({ path: ['image'], message: `the project ${project} has no image "${text}"`, remedy });
}

async function checkProfiles(context: InstanceCheckContext, project: string): Promise<void> {
  for (const [at, profile] of known(context.spec.profiles)?.entries() ?? []) {
    const name = plannedName(profile) ?? '';
    if (!isUndeclared(profile) || name === 'default') continue;
    const names = (await listed(context, { path: ['profiles'], project }, entitySchema)).map((item) => item.name);
    if (names.includes(name)) continue;
    const message = `the project ${project} has no profile "${name}"`;
    context.refuse({ path: ['profiles', at], message, remedy: suggest(name, names) });
  }
}

export async function check(context: InstanceCheckContext): Promise<void> {
  const { spec, action } = context;
  if (action === 'delete') return;
  // A project that does not exist yet has no images or profiles to check.
  const isNew = spec.project !== undefined && typeof known(spec.project)?.$to !== 'string';
  const project = isNew ? undefined : plannedProject(context, spec);
  if (context.changed('target')) await checkMembers(context, 'target', [spec.target]);
  if (spec.type === 'virtual-machine') await checkVm(context);
  if (context.changed('image')) await checkImage(context, project);
  if (context.changed('profiles') && project) await checkProfiles(context, project);
}
