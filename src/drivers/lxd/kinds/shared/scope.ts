/** Where objects live: projects, ids and locks. */

import * as z from 'zod';
import {
  type Claim,
  claim,
  type HostContext,
  isReference,
  known,
  type LockRequest,
  type Maybe,
  nameOf,
  type Reference,
  reference,
  textLike,
} from '../../../../sdk/index.ts';
import type { LxdClient } from '../../api/client.ts';
import { pathOf, type Route } from '../../api/route.ts';
import { configReply, pick } from './config.ts';

export type Host = HostContext<LxdClient>;

export const objectName = textLike(
  /^(?!\.\.?$)[^/\s\p{Cc}]+$/u,
  'A name cannot be empty, or hold a slash, a space or a control character.',
);

export const projectField = reference('lxd.project').optional().describe("Its project. Defaults to the provider's.");
export const targetField = z.string().optional().describe('In a cluster, the member to put it on.');
export const descriptionField = z.string().optional().describe('Free text.');

/** The name of what a reference means. An id ends in it. */
export function nameIn(target: Reference): string {
  return nameOf(target).replace(/^.*\//, '');
}

/** Undefined while it is unknown. */
export function plannedName(target: Maybe<Reference> | undefined): string | undefined {
  const settled = known(target);
  const name = settled && nameOf(settled);
  return typeof name === 'string' ? nameIn({ $to: name }) : undefined;
}

/** Whether a reference names something that must exist already. */
export function isUndeclared(target: Maybe<Reference> | undefined): boolean {
  return plannedName(target) !== undefined && known(target)?.address === undefined;
}

export function projectOf({ client }: Host, { project }: { readonly project?: Reference }): string {
  return project ? nameIn(project) : client.project;
}

/** Undefined while it is unknown. */
export function plannedProject({ client }: Host, { project }: { readonly project?: Maybe<Reference> }) {
  return project ? plannedName(project) : client.project;
}

/** As in `vol`, `pool/vol` and, outside the provider's project, `project/pool/vol`. */
export function idOf({ client }: Host, project: string | undefined, ...names: string[]): string {
  return [...(project === undefined || project === client.project ? [] : [project]), ...names].join('/');
}

/** A claim on the last of `names`, within the others and the project. */
export function claimWithin(
  what: string,
  field: string,
  project: Maybe<Reference> | undefined,
  ...names: unknown[]
): Claim | undefined {
  const parts = project ? [plannedName(project), ...names] : names;
  return parts.every((part) => typeof part === 'string') ? claim(what, field, parts.join('/')) : undefined;
}

export function listed<T>(host: Host, route: Route, schema: z.ZodType<T>, recursion = 1): Promise<T[]> {
  const key = `${pathOf(route)} ${route.project} ${recursion}`;
  return host.once(key, () => host.client.list({ ...route, target: undefined }, schema, recursion));
}

/** The projects that have objects of their own of some sort. The others show those of `default`. */
export async function projectsWith(host: Host, feature?: string): Promise<string[]> {
  if (host.client.project !== 'default') return [host.client.project];
  const projects = await host.once('features', () =>
    host.client.list({ path: ['projects'] }, z.object({ name: z.string(), config: configReply })),
  );
  return projects
    .filter(({ name, config }) => name === 'default' || !feature || isTrue(config[`features.${feature}`]))
    .map(({ name }) => name);
}

export function isTrue(value: string | undefined): boolean {
  return /^(true|yes|on|1)$/i.test(value ?? '');
}

/** LXD checks an ETag and then writes, in two moves, so writers must take turns. */
export function lockOn({ client }: Host, route: Route, mode: LockRequest['mode'] = 'exclusive'): LockRequest {
  return { name: `lxd ${client.server.certificate_fingerprint} ${route.project ?? ''} ${pathOf(route)}`, mode };
}

/** Unpacking and booting many instances at once wedges some. */
export const SLOTS_PER_POOL = 6;
let nextSlot = 0;

/** For heavy work in a pool: it keeps the pool from changing, and takes one of its slots. */
export function poolLocks(host: Host, pool: string | undefined): LockRequest[] {
  if (pool === undefined) return [];
  const slot = String(nextSlot++ % SLOTS_PER_POOL);
  return [lockOn(host, { path: ['storage-pools', pool] }, 'shared'), lockOn(host, { path: ['slots', pool, slot] })];
}

/** The values that are worth writing into a manifest. */
export function declarable(host: Host, { values }: { values: Readonly<Record<string, unknown>> }) {
  const isHome = isReference(values.project) && values.project.$to === host.client.project;
  return pick<unknown>(values, (key) => !(key === 'project' && isHome) && values[key] !== null);
}
