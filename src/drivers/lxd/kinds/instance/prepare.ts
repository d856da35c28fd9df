/** Has the server pull an instance's remote image into its cache, before the apply deletes anything. */
import { known, type PrepareContext } from '../../../../sdk/index.ts';
import { cached } from '../../../../util/json.ts';
import type { LxdClient } from '../../api/client.ts';
import { says } from '../../api/errors.ts';
import { isRemote, pullSource } from '../image/source.ts';
import { retryWrite } from '../shared/entity.ts';
import { isUndeclared, plannedProject } from '../shared/scope.ts';
import type { InstanceSpec } from './schema.ts';

type Context = PrepareContext<LxdClient, InstanceSpec>;

const UNKNOWN_KEY = 'vmctl-pull-only';

/**
 * The API fills the cache only for a new instance: an image that is pulled by itself never expires. So this asks for an
 * instance with an unknown setting, which the server refuses after the pull. Nothing is left to track, even on a kill.
 */
async function pullIntoCache(context: Context, image: string, project: string): Promise<void> {
  const { client, spec } = context;
  const source = pullSource(client, image);
  const body = { name: UNKNOWN_KEY, type: known(spec.type), profiles: [], config: { [UNKNOWN_KEY]: 'true' }, source };
  try {
    await retryWrite(context, 'POST', { path: ['instances'], project, target: known(spec.target) }, body);
  } catch (error) {
    if (says(error, new RegExp(`configuration key.*${UNKNOWN_KEY}`, 'i'))) return;
    // A project that this apply has yet to create will get the image from the cache of the provider's.
    if (says(error, /Project not found/i) && project !== client.project)
      return pullIntoCache(context, image, client.project);
    if (!says(error, /Reached maximum|if instance creation allowed|limits\.|placement scriptlet/i)) throw error;
    context.notice(
      `The limits of the project ${project}, or a placement scriptlet, keep ${image} from being pulled before the deletes.`,
    );
  }
}

const pulls = new WeakMap<LxdClient, Map<string, Promise<void>>>();

export async function prepare(context: Context): Promise<void> {
  const { client, spec, deletes } = context;
  const image = isUndeclared(spec.image) ? known(known(spec.image)?.$to) : undefined;
  if (!deletes || image === undefined || !isRemote(image)) return;
  const project = plannedProject(context, spec) ?? client.project;
  const shared = pulls.get(client) ?? new Map<string, Promise<void>>();
  pulls.set(client, shared);
  await cached(shared, JSON.stringify([image, project, spec.type]), () => pullIntoCache(context, image, project));
}
