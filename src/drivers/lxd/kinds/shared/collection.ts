import type * as z from 'zod';
import type { Extra, LockRequest, Observation, ObserveResult, Planned, Tracked, User } from '../../../../sdk/index.ts';
import { type Reference, referenceTo } from '../../../../sdk/index.ts';
import type { JsonObject } from '../../../../util/json.ts';
import { pollFor } from '../../../../util/wait.ts';
import { outlastChanges } from '../../api/operations.ts';
import { below, type Route } from '../../api/route.ts';
import { isInTrash } from '../trash/label.ts';
import { type Config, isOwnKey, pick } from './config.ts';
import type { Attachments, Dependent } from './dependents.ts';
import { type Entity, isOurs, markOf, observedDescription } from './entity.ts';
import type { EntryNotes } from './notes.ts';
import { type Host, idOf, listed, plannedProject, projectOf, projectsWith, uncached } from './scope.ts';

export interface EntrySpec {
  description?: string;
  config: Config;
  project?: Reference;
  target?: string;
}

/** Describes one collection of the API to `Listing` and `Entries`. */
export interface Collection<Spec extends EntrySpec, E extends Entity> {
  readonly reply: z.ZodType<E>;
  /** The project feature, such as `profiles`, that separates these objects by project. Absent for server-wide ones. */
  readonly feature?: string;
  /** The path of the collection, below /1.0. */
  path(parent: string): string[];
  /** For collections inside another object. */
  readonly parent?: {
    of(spec: Partial<Planned<Spec>>): string | undefined;
    all(host: Host, project: string): Promise<string[]>;
  };
  nameOf(spec: Spec): string;
  nameIn?(entity: E): string;
  /** Filters a listing that also holds other things, such as unmanaged networks. */
  isEntry?(entity: E): boolean;
  /** The whole config, including the keys that the spec sets through dedicated fields. */
  configOf?(spec: Spec): Config;
  /** The create request, apart from the config and description. */
  createBody(spec: Spec): JsonObject;
  /** Completes an update. `next` is `current` with the new config and description. */
  revise?(next: E, current: E, spec: Spec, former: readonly Spec[]): E;
  read(entity: E, place: Place, spec: Spec | undefined): Pick<Observation<Spec>, 'values' | 'attributes'>;
  users?(entity: E, place: Place): Promise<User[]>;
  /** What is inside it. It is deleted only once that is gone. */
  contents?(entity: E, place: Place): Promise<Dependent[]>;
  /** The URLs of the objects that use it. Defaults to `used_by`. */
  usedBy?(entity: E): string[];
  /** Whether it is one of these profiles, or one of these devices uses it. */
  isAmong?(attached: Attachments, spec: Spec): boolean;
  /** Whether the server sets this key by itself, for a spec that leaves it out. */
  isFilledIn?(key: string, entity: E, spec: Spec, host: Host): boolean | Promise<boolean>;
  /** What others may have added besides keys and a description. */
  extras?(entity: E, object: Tracked<Spec, EntryNotes>, host: Host): Extra[] | Promise<Extra[]>;
  /** The object that the server's operations on an entry name, if that is not the entry itself. */
  operationRoute?(route: Route): Route;
  locks?(host: Host, spec: Spec): LockRequest[];
}

export interface Place {
  readonly host: Host;
  readonly project: string | undefined;
  readonly parent: string;
}

const CONCURRENT_DELETE_MS = 3000;

/** Finds and reads the entries of one collection of the API, such as profiles or networks. */
export class Listing<Spec extends EntrySpec, E extends Entity> {
  constructor(protected readonly collection: Collection<Spec, E>) {}

  protected placeOf(host: Host, spec: Spec): Place {
    const parent = this.collection.parent?.of(spec as Planned<Spec>) ?? '';
    return { host, project: this.collection.feature ? projectOf(host, spec) : undefined, parent };
  }

  private at({ project, parent }: Place): Route {
    return { path: this.collection.path(parent), project };
  }

  collectionOf(host: Host, spec: Spec): Route {
    return { ...this.at(this.placeOf(host, spec)), target: spec.target };
  }

  routeTo(host: Host, spec: Spec): Route {
    return below(this.collectionOf(host, spec), this.collection.nameOf(spec));
  }

  private nameIn(entity: E): string {
    return this.collection.nameIn?.(entity) ?? entity.name;
  }

  protected idAt({ host, project, parent }: Place, name: string): string {
    return idOf(host, project, ...(parent ? [parent] : []), name);
  }

  private async list(place: Place, target: unknown): Promise<E[]> {
    const all = await listed(place.host, this.at(place), this.collection.reply);
    const isThere = ({ location }: E) => typeof target !== 'string' || !location || location === target;
    return all.filter((entity) => (this.collection.isEntry?.(entity) ?? true) && isThere(entity));
  }

  /** Every entry of a server-wide collection. */
  all(host: Host): Promise<E[]> {
    return this.list({ host, project: undefined, parent: '' }, undefined);
  }

  /** Returns the object with the spec's name, whoever owns it. */
  async findByName(host: Host, spec: Spec): Promise<E | undefined> {
    if (!host.bulk) return host.client.find(this.routeTo(host, spec), this.collection.reply);
    const all = await this.list(this.placeOf(host, spec), spec.target);
    return all.find((entity) => this.nameIn(entity) === this.collection.nameOf(spec));
  }

  async observation(entity: E, place: Place, spec?: Spec): Promise<Observation<Spec>> {
    const { values, attributes } = this.collection.read(entity, place, spec);
    const common = {
      description: observedDescription(entity, spec?.description),
      config: pick(entity.config, (key) => !isOwnKey(key) && !key.startsWith('volatile.')),
      ...(place.project === undefined ? {} : { project: referenceTo(place.project) }),
    };
    const id = this.idAt(place, this.nameIn(entity));
    const users = await this.collection.users?.(entity, place);
    return { id, mark: markOf(entity), values: { ...common, ...values }, attributes, users };
  }

  awaitOperations(host: Host, spec: Spec): Promise<void> {
    const route = this.routeTo(host, spec);
    return outlastChanges(host, this.collection.operationRoute?.(route) ?? route);
  }

  async findOurs(host: Host, object: Tracked<Spec, EntryNotes>): Promise<E | undefined> {
    const entity = await this.findByName(uncached(host), object.spec);
    return entity && (isOurs(entity, object) || isDraft(entity, object)) ? entity : undefined;
  }

  /** A killed run's delete goes on in the server. Older servers list no operation for it, so this watches the object. */
  protected async isDeletedSoon(host: Host, object: Tracked<Spec, EntryNotes>): Promise<boolean> {
    const goneOrHeld = async () => {
      const now = await this.findOurs(host, object);
      return (!now || now.used_by.length > 0) && { gone: !now };
    };
    return (await pollFor(CONCURRENT_DELETE_MS, goneOrHeld, host))?.gone ?? false;
  }

  async observe(host: Host, object: Tracked<Spec, EntryNotes>): Promise<ObserveResult<Spec>> {
    const { spec, id } = object;
    const isInFlight = id === undefined || object.deleting;
    if (isInFlight) await this.awaitOperations(host, spec);
    // Once is enough, in the refresh that precedes a plan.
    if (object.deleting && host.bulk && (await this.isDeletedSoon(host, object))) return undefined;
    const entity = await this.findByName(isInFlight ? uncached(host) : host, spec);
    if (!entity) return undefined;
    // The engine forgets an object that has the mark of another state, and says so.
    const isTakenOver = id !== undefined && (markOf(entity) ?? object.mark).state !== object.mark.state;
    if (!isOurs(entity, object) && !isTakenOver) return isDraft(entity, object) ? { traces: true } : undefined;
    return this.observation(entity, this.placeOf(host, spec), spec);
  }

  async search(host: Host, text: string | undefined, spec: Partial<Planned<Spec>>): Promise<Observation<Spec>[]> {
    const found = (await this.entries(host, text, spec)).filter(
      ({ entity }) => text !== undefined || !isInTrash(entity),
    );
    return Promise.all(found.map(({ entity, place }) => this.observation(entity, place)));
  }

  /** Those with `text` as their name or id. Without it, all of them, also those in the trash. */
  async entries(host: Host, text: string | undefined, spec: Partial<Planned<Spec>>) {
    const { feature, parent } = this.collection;
    const { project, target } = spec as Partial<Planned<EntrySpec>>;
    const everywhere = project === undefined && (text === undefined || text.includes('/'));
    const projects = everywhere && feature ? await projectsWith(host, feature) : [plannedProject(host, { project })];
    const found: { entity: E; place: Place; id: string }[] = [];
    for (const name of projects.filter((item) => item !== undefined)) {
      const stated = parent?.of(spec);
      for (const holder of stated === undefined && parent ? await parent.all(host, name) : [stated ?? '']) {
        const place = { host, project: feature && name, parent: holder };
        for (const entity of await this.list(place, target)) {
          const id = this.idAt(place, this.nameIn(entity));
          if (text === undefined || text === id || text === this.nameIn(entity)) found.push({ entity, place, id });
        }
      }
    }
    return found;
  }
}

/**
 * Whether this is our pool or network, defined on some cluster members but not yet created. Only the create carries the
 * mark.
 */
export function isDraft(entity: Entity, { notes }: Tracked<unknown, EntryNotes>): boolean {
  return notes.drafting === true && entity.status === 'Pending' && !markOf(entity);
}
