/** Where objects live and what they are called: projects, names and ids. */

import * as z from 'zod';
import {
  type Claim,
  claim,
  type HostContext,
  isReference,
  known,
  type Maybe,
  nameOf,
  type Reference,
} from '../../../../sdk/index.ts';
import { mapValues } from '../../../../util/json.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import type { LxdClient } from '../../api/client.ts';
import { isRefusal } from '../../api/errors.ts';
import { pathOf, type Route } from '../../api/route.ts';
import { type Config, configReply, pick, withUnits } from './config.ts';

export type Host = HostContext<LxdClient>;

/** Reads from the server anew, since a list that a refresh shares may be older than what was waited for. */
export function uncached(host: Host): Host {
  return { ...host, bulk: false, once: (_, read) => read() };
}

/** The name of the referenced object, which is the last part of its id. */
export function nameIn(target: Reference): string {
  return nameOf(target).replace(/^.*\//, '');
}

/** Undefined while it is unknown. */
export function plannedName(target: Maybe<Reference> | undefined): string | undefined {
  const settled = known(target);
  const name = settled && nameOf(settled);
  return typeof name === 'string' ? nameIn({ $to: name }) : undefined;
}

/** Whether a reference names an object that the manifest does not declare, which must therefore exist already. */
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

/** Builds an id such as `pool/vol`, or `project/pool/vol` outside the provider's project. */
export function idOf({ client }: Host, project: string | undefined, ...names: string[]): string {
  return [...(project === undefined || project === client.project ? [] : [project]), ...names].join('/');
}

/** Claims the last of `names` within its parents, which are the other names and the project. */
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

/** The projects that have `feature` turned on, and so their own objects. The others share those of `default`. */
export async function projectsWith(host: Host, feature?: string): Promise<string[]> {
  if (host.client.project !== 'default') return [host.client.project];
  const projects = await host.once('features', () =>
    host.client.list({ path: ['projects'] }, z.object({ name: z.string(), config: configReply })),
  );
  return projects
    .filter(({ name, config }) => name === 'default' || !feature || isTrue(config[`features.${feature}`]))
    .map(({ name }) => name);
}

/** Undefined if there is no such project, or this client may not read it. */
export async function projectConfig(host: Host, project: string): Promise<Config | undefined> {
  const read = () => host.client.get({ path: ['projects', project] }, z.object({ config: configReply }));
  return (await host.once(`project ${project}`, () => tolerating(isRefusal, read())))?.config;
}

/**
 * In a project with limits or restrictions, the server lets a client set few volatile keys. Newer LXD allows cloud-init's
 * id. Returns the key that would lift that, if it holds.
 */
export async function volatileGuard(host: Host, project: string, type: string): Promise<string | undefined> {
  const config = (await projectConfig(host, project)) ?? {};
  const isGuarded = isTrue(config.restricted) || Object.keys(config).some((key) => key.startsWith('limits.'));
  const key = `restricted.${type}s.lowlevel`;
  return isGuarded && config[key] !== 'allow' ? key : undefined;
}

export function isTrue(value: string | undefined): boolean {
  return /^(true|yes|on|1)$/i.test(value ?? '');
}

/** The values that are worth writing into a manifest. */
export function declarable(host: Host, { values }: { values: Readonly<Record<string, unknown>> }) {
  const isHome = isReference(values.project) && values.project.$to === host.client.project;
  const { config, devices } = values as { config?: Config; devices?: Record<string, Config> };
  return {
    ...pick<unknown>(values, (key) => !(key === 'project' && isHome) && values[key] !== null),
    ...(config && { config: withUnits(config) }),
    ...(devices && { devices: mapValues(devices, withUnits) }),
  };
}
