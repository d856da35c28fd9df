/** Creates, updates and deletes the kinds that are just a named entry in one of the API's collections. */

import type {
  AdoptionCapability,
  CheckContext,
  CreateContext,
  Extra,
  KindRead,
  KindWrite,
  LockRequest,
  StepContext,
  Tracked,
  UpdateContext,
} from '../../../../sdk/index.ts';
import { HostError } from '../../../../util/errors.ts';
import { pollFor } from '../../../../util/wait.ts';
import type { LxdClient } from '../../api/client.ts';
import { ensure, Refusal } from '../../api/errors.ts';
import { routeOf } from '../../api/route.ts';
import { withoutLabel } from '../trash/label.ts';
import { type EntrySpec, Listing } from './collection.ts';
import { type Config, overlay, pick } from './config.ts';
import { CONTENTS_REMEDY, checkDependents, checkUsesByHand, dependentsAt, labelsOf } from './dependents.ts';
import { descriptionFor, type Entity, edit, isOurs, retryWrite, withMark } from './entity.ts';
import { addedDescription, addedKeys } from './extras.ts';
import { lockOn } from './locks.ts';
import type { EntryNotes } from './notes.ts';
import { declarable, type Host } from './scope.ts';

type Context<Spec> = StepContext<LxdClient, Spec, EntryNotes>;

/** How long to wait for a pending create. One that takes longer was cut short. */
const PENDING_MS = 60_000;

export class Entries<Spec extends EntrySpec, E extends Entity> extends Listing<Spec, E> {
  private configOf(spec: Spec): Config {
    return this.collection.configOf?.(spec) ?? spec.config;
  }

  private locks(host: Host, spec: Spec): LockRequest[] {
    return [lockOn(host, this.routeTo(host, spec)), ...(this.collection.locks?.(host, spec) ?? [])];
  }

  /** `config` overrides the config of the spec. */
  async create(
    context: CreateContext<LxdClient, Spec, EntryNotes>,
    config = this.configOf(context.spec),
  ): Promise<void> {
    const { spec, object } = context;
    const body = {
      ...this.collection.createBody(spec),
      description: spec.description,
      config: withMark(config, object.mark),
    };
    let answered = false;
    const post = async () => {
      await retryWrite(context, 'POST', this.collectionOf(context, spec), body);
      answered = true;
      return this.idAt(this.placeOf(context, spec), this.collection.nameOf(spec));
    };
    await context.make('create', post, this.locks(context, spec));
    const status = answered ? 'Created' : await this.settledStatus(context, spec);
    if (status !== 'Pending' && status !== 'Errored') return;
    // A delete would take along the definitions on a cluster's members, or wipe a pool's source. That needs a plan.
    if (context.client.server.server_clustered || config.source !== undefined)
      throw new HostError(`its create ended with the status ${status}`, 'refused', 'Apply again to replace it.');
    // Incus abandons a create whose client has died, and keeps the unusable entry.
    const again = async () => {
      if (await this.findOurs(context, context.object))
        await retryWrite(context, 'DELETE', this.routeTo(context, spec));
      await post();
    };
    await context.step('create again', again, this.locks(context, spec));
  }

  /** A network or pool is listed as Pending while the request that creates it is still running. */
  private async settledStatus(host: Host, spec: Spec): Promise<string> {
    const settled = async () => {
      const now = (await this.findByName(host, spec))?.status ?? 'Created';
      return now !== 'Pending' && now;
    };
    return (await pollFor(PENDING_MS, settled, host)) ?? 'Pending';
  }

  change(context: Context<Spec> & { readonly spec?: Spec }, step: string, change: (current: E) => E): Promise<void> {
    // An update's spec may name the place that somebody has moved the object to.
    const spec = context.spec ?? context.object.spec;
    const write = () => edit(context, this.routeTo(context, spec), this.collection.reply, change);
    return context.step(step, write, this.locks(context, spec));
  }

  update(context: UpdateContext<LxdClient, Spec, EntryNotes>): Promise<void> {
    const { spec, formerSpecs } = context;
    const former = formerSpecs.map((item) => this.configOf(item));
    return this.change(context, 'update', (current) => {
      const config = overlay(current.config, former, this.configOf(spec));
      const next = { ...current, config, description: descriptionFor(current.description, spec, formerSpecs) };
      return this.collection.revise?.(next, current, spec, formerSpecs) ?? next;
    });
  }

  /** Gives it the name that `to` has, unless it has that already. */
  async rename(context: Context<Spec> & { readonly spec: Spec }, to: Spec): Promise<void> {
    const { spec, object } = context;
    const name = this.collection.nameOf(to);
    if (name === this.collection.nameOf(spec)) return;
    const isRenamed = async () => (await this.findOurs(context, { ...object, spec: to })) !== undefined;
    const work = () => ensure(retryWrite(context, 'POST', this.routeTo(context, spec), { name }), isRenamed);
    await context.step('rename', work, this.locks(context, spec));
  }

  async rewriteMark(context: Context<Spec>): Promise<void> {
    await this.change(context, 'mark', (now) => ({
      ...now,
      config: withMark(withoutLabel(now.config), context.object.mark),
    }));
    if (context.object.notes.unmarked) await context.note({ unmarked: false });
  }

  /** `empty` runs first, to remove contents that would block the delete. */
  async delete(context: Context<Spec>, empty?: (entity: E) => Promise<void>): Promise<void> {
    const { object } = context;
    const route = this.routeTo(context, object.spec);
    await this.awaitOperations(context, object.spec);
    const entity = await this.findOurs(context, object);
    if (!entity) return;
    const contents = (await this.collection.contents?.(entity, this.placeOf(context, object.spec))) ?? [];
    if (contents.length > 0) throw new Refusal(`it holds ${labelsOf(contents)}`, undefined, CONTENTS_REMEDY);
    await empty?.(entity);
    // If a killed run's delete is still under way, ours fails just before the object disappears.
    const remove = () =>
      ensure(retryWrite(context, 'DELETE', route), () => this.isDeletedSoon(context, object)).catch(
        async (error: unknown) => {
          throw withUsers(error, error instanceof Refusal ? await this.findOurs(context, object) : undefined);
        },
      );
    await context.step('delete', remove, this.locks(context, object.spec));
  }

  /** Refuses at plan to delete an entry that holds or serves something that the plan does not account for. */
  async checkDelete(context: CheckContext<LxdClient, Spec, EntryNotes>): Promise<void> {
    const { action, object } = context;
    const entity = action === 'delete' && object && (await this.findByName(context, object.spec));
    if (!entity || !isOurs(entity, object)) return;
    const contents = await this.collection.contents?.(entity, this.placeOf(context, object.spec));
    const users = await dependentsAt(context, this.collection.usedBy?.(entity) ?? entity.used_by);
    checkDependents(context, contents ?? [], users);
    checkUsesByHand(context, users, (attached) => this.collection.isAmong?.(attached, object.spec) ?? false);
  }

  async extras(host: Host, object: Tracked<Spec, EntryNotes>): Promise<Extra[]> {
    const { spec, formerSpecs } = object;
    const entity = await this.findByName(host, spec);
    if (!entity || !isOurs(entity, object)) return [];
    const filledIn = new Set<string>();
    for (const key of Object.keys(entity.config))
      if (key.startsWith('volatile.') || (await this.collection.isFilledIn?.(key, entity, spec, host)))
        filledIn.add(key);
    const declared = formerSpecs.map((former) => this.configOf(former));
    return [
      ...((await this.collection.extras?.(entity, object, host)) ?? []),
      ...addedKeys(
        pick(entity.config, (key) => !filledIn.has(key)),
        declared,
      ),
      ...addedDescription(entity.description, formerSpecs),
    ];
  }

  // The default `read`, `write` and `adoption` of such a kind.

  readers(): KindRead<LxdClient, Spec, EntryNotes> {
    return {
      observe: (host, object) => this.observe(host, object),
      search: (host, text, spec) => this.search(host, text, spec),
      extras: (host, object) => this.extras(host, object),
      check: (context) => this.checkDelete(context),
    };
  }

  writers(): KindWrite<LxdClient, Spec, EntryNotes> {
    return {
      create: (context) => this.create(context),
      update: (context) => this.update(context),
      delete: (context) => this.delete(context),
      rewriteMark: (context) => this.rewriteMark(context),
    };
  }

  adoption(): AdoptionCapability<LxdClient, Spec, EntryNotes> {
    return {
      adopt: async () => ({ notes: { unmarked: true } }),
      declare: async (host, found) => ({ fields: declarable(host, found) }),
    };
  }
}

/** As in "instances/web". */
function pathsOfUsers({ used_by }: Entity): string[] {
  return used_by.map((url) => routeOf(url).path.join('/'));
}

function withUsers(error: unknown, entity: Entity | undefined): unknown {
  if (!(error instanceof Refusal) || !entity?.used_by.length) return error;
  return new Refusal(
    `${error.message} (${pathsOfUsers(entity).join(', ')})`,
    error.status,
    'Remove or detach those first.',
  );
}
