import type * as z from 'zod';
import type { LockRequest, Observation, ObserveResult, Planned, Tracked } from '../../../../sdk/index.ts';
import { type Reference, referenceTo } from '../../../../sdk/index.ts';
import type { JsonObject } from '../../../../util/json.ts';
import { outlastChanges } from '../../api/operations.ts';
import { below, type Route } from '../../api/route.ts';
import { type Config, isOwnKey, pick } from './config.ts';
import { describedAs, type Entity, isOurs, markOf } from './entity.ts';
import type { EntryNotes } from './notes.ts';
import { type Host, idOf, listed, plannedProject, projectOf, projectsWith } from './scope.ts';

export interface Common {
  description?: string;
  config: Config;
  project?: Reference;
  target?: string;
}

export interface Collection<Spec extends Common, E extends Entity> {
  readonly reply: z.ZodType<E>;
  /** The feature that gives a project its own. Absent for what belongs to the whole server. */
  readonly feature?: string;
  /** Below /1.0. */
  path(parent: string): string[];
  /** For collections inside another object. */
  readonly parent?: {
    of(spec: Partial<Planned<Spec>>): string | undefined;
    all(host: Host, project: string): Promise<string[]>;
  };
  nameOf(spec: Spec): string;
  nameIn?(entity: E): string;
  /** Listings hold other things too. */
  belongs?(entity: E): boolean;
  /** With the keys that have fields of their own. */
  configOf?(spec: Spec): Config;
  /** The rest of a create request. */
  fresh(spec: Spec): JsonObject;
  /** The rest of an update. It is given what the object holds, and that with the new config and description. */
  revise?(next: E, current: E, spec: Spec, former: readonly Spec[]): E;
  read(entity: E, place: Place, spec: Spec | undefined): Pick<Observation<Spec>, 'values' | 'attributes'>;
  /** What the server's operations on it name, if that is not the entry itself. */
  operand?(route: Route): Route;
  locks?(host: Host, spec: Spec): LockRequest[];
}

export interface Place {
  readonly host: Host;
  readonly project: string | undefined;
  readonly parent: string;
}

/** Finds and reads them. */
export class Listing<Spec extends Common, E extends Entity> {
  constructor(protected readonly shape: Collection<Spec, E>) {}

  protected placeOf(host: Host, spec: Spec): Place {
    const parent = this.shape.parent?.of(spec as Planned<Spec>) ?? '';
    return { host, project: this.shape.feature ? projectOf(host, spec) : undefined, parent };
  }

  private at({ project, parent }: Place): Route {
    return { path: this.shape.path(parent), project };
  }

  collectionOf(host: Host, spec: Spec): Route {
    return { ...this.at(this.placeOf(host, spec)), target: spec.target };
  }

  routeTo(host: Host, spec: Spec): Route {
    return below(this.collectionOf(host, spec), this.shape.nameOf(spec));
  }

  private nameIn(entity: E): string {
    return this.shape.nameIn?.(entity) ?? entity.name;
  }

  protected idAt({ host, project, parent }: Place, name: string): string {
    return idOf(host, project, ...(parent ? [parent] : []), name);
  }

  private async list(place: Place, target: unknown): Promise<E[]> {
    const all = await listed(place.host, this.at(place), this.shape.reply);
    const isThere = ({ location }: E) => typeof target !== 'string' || !location || location === target;
    return all.filter((entity) => (this.shape.belongs?.(entity) ?? true) && isThere(entity));
  }

  /** Whatever has its name, ours or not. */
  async namesake(host: Host, spec: Spec): Promise<E | undefined> {
    if (!host.bulk) return host.client.find(this.routeTo(host, spec), this.shape.reply);
    const all = await this.list(this.placeOf(host, spec), spec.target);
    return all.find((entity) => this.nameIn(entity) === this.shape.nameOf(spec));
  }

  private observation(entity: E, place: Place, spec?: Spec): Observation<Spec> {
    const { values, attributes } = this.shape.read(entity, place, spec);
    const common = {
      description: describedAs(entity, spec?.description),
      config: pick(entity.config, (key) => !isOwnKey(key) && !key.startsWith('volatile.')),
      ...(place.project === undefined ? {} : { project: referenceTo(place.project) }),
    };
    const id = this.idAt(place, this.nameIn(entity));
    return { id, mark: markOf(entity), values: { ...common, ...values }, attributes };
  }

  protected outlast(host: Host, spec: Spec): Promise<void> {
    const route = this.routeTo(host, spec);
    return outlastChanges(host, this.shape.operand?.(route) ?? route);
  }

  async observe(host: Host, object: Tracked<Spec, EntryNotes>): Promise<ObserveResult<Spec>> {
    const { spec, id } = object;
    if (id === undefined) await this.outlast(host, spec);
    const entity = await this.namesake(id === undefined ? { ...host, bulk: false } : host, spec);
    if (entity && isOurs(entity, object)) return this.observation(entity, this.placeOf(host, spec), spec);
    return entity && isDraft(entity, object) ? { traces: true } : undefined;
  }

  async search(host: Host, text: string | undefined, spec: Partial<Planned<Spec>>): Promise<Observation<Spec>[]> {
    const { feature, parent } = this.shape;
    const { project, target } = spec as Partial<Planned<Common>>;
    const everywhere = project === undefined && (text === undefined || text.includes('/'));
    const projects = everywhere && feature ? await projectsWith(host, feature) : [plannedProject(host, { project })];
    const found: Observation<Spec>[] = [];
    for (const name of projects.filter((item) => item !== undefined)) {
      const stated = parent?.of(spec);
      for (const holder of stated === undefined && parent ? await parent.all(host, name) : [stated ?? '']) {
        const place = { host, project: feature && name, parent: holder };
        for (const entity of await this.list(place, target)) {
          const names = [this.nameIn(entity), this.idAt(place, this.nameIn(entity))];
          if (text === undefined || names.includes(text)) found.push(this.observation(entity, place));
        }
      }
    }
    return found;
  }
}

/** What a cluster holds between the first member's definition and the create, which alone can carry the mark. */
export function isDraft(entity: Entity, { notes }: Tracked<unknown, EntryNotes>): boolean {
  return notes.drafting === true && entity.status === 'Pending' && !markOf(entity);
}
