/** The life of every kind that is just a named entry in one of the API's collections. */
import type * as z from 'zod';
import type {
  CreateContext,
  Finding,
  KindDefinition,
  LockRequest,
  Observation,
  Planned,
  StepContext,
  Tracked,
  UpdateContext,
} from '../../engine/contract.ts';
import { isPointer, type Pointer, pointTo } from '../../manifest/pointer.ts';
import { HostError } from '../../support/errors.ts';
import type { JsonObject } from '../../support/json.ts';
import { poll } from '../../transport/wait.ts';
import { below, type LxdClient, type Route, routeOf } from './api/client.ts';
import { ensure, Refusal } from './api/errors.ts';
import { outlastChanges } from './api/operations.ts';
import { type Config, isOwnKey, overlay, pick } from './config.ts';
import { describedAs, descriptionFor, type Entity, edit, insist, isOurs, marked, markOf } from './entity.ts';
import { type Host, idOf, listed, lockOn, plannedProject, projectOf, projectsWith } from './scope.ts';

export interface Common {
  description?: string;
  config: Config;
  project?: Pointer;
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
  locks?(host: Host, spec: Spec): LockRequest[];
}

export interface Place {
  readonly host: Host;
  readonly project: string | undefined;
  readonly parent: string;
}

/** A create that began this long ago and is still pending has died with its server. */
const SETTLE_MS = 60_000;

export class Entries<Spec extends Common, E extends Entity> {
  constructor(private readonly shape: Collection<Spec, E>) {}

  private placeOf(host: Host, spec: Spec): Place {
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

  private idAt({ host, project, parent }: Place, name: string): string {
    return idOf(host, project, ...(parent ? [parent] : []), name);
  }

  private configOf(spec: Spec): Config {
    return this.shape.configOf?.(spec) ?? spec.config;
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
      ...(place.project === undefined ? {} : { project: pointTo(place.project) }),
    };
    const id = this.idAt(place, this.nameIn(entity));
    return { id, mark: markOf(entity), values: { ...common, ...values }, attributes };
  }

  async observe(host: Host, object: Tracked<Spec>): Promise<Finding<Spec>> {
    const { spec, id } = object;
    if (id === undefined) await outlastChanges(host, this.routeTo(host, spec));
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

  private locks(host: Host, spec: Spec): LockRequest[] {
    return [lockOn(host, this.routeTo(host, spec)), ...(this.shape.locks?.(host, spec) ?? [])];
  }

  /** `config` replaces that of the spec. */
  async create(context: CreateContext<LxdClient, Spec>, config = this.configOf(context.spec)): Promise<void> {
    const { spec, object } = context;
    const body = { ...this.shape.fresh(spec), description: spec.description, config: marked(config, object.mark) };
    let answered = false;
    const post = async () => {
      await insist(context, 'POST', this.collectionOf(context, spec), body);
      answered = true;
      return this.idAt(this.placeOf(context, spec), this.shape.nameOf(spec));
    };
    await context.make('create', post, this.locks(context, spec));
    if (!answered) await this.awaitCreated(context, spec);
  }

  /** Networks and pools are listed while the request that makes them is still at work. */
  private async awaitCreated(host: Host, spec: Spec): Promise<void> {
    const until = Date.now() + SETTLE_MS;
    const status = await poll(async () => {
      const now = (await this.namesake(host, spec))?.status ?? 'Created';
      return (now !== 'Pending' || Date.now() > until) && now;
    }, host);
    if (status !== 'Pending' && status !== 'Errored') return;
    throw new HostError(`its create ended with the status ${status}`, 'refused', 'Apply again to replace it.');
  }

  change(context: StepContext<LxdClient, Spec>, step: string, change: (current: E) => E): Promise<void> {
    const { spec } = context.object;
    const write = () => edit(context, this.routeTo(context, spec), this.shape.reply, change);
    return context.step(step, write, this.locks(context, spec));
  }

  update(context: UpdateContext<LxdClient, Spec>): Promise<void> {
    const { spec, formerSpecs } = context;
    const former = formerSpecs.map((item) => this.configOf(item));
    return this.change(context, 'update', (current) => {
      const config = overlay(current.config, former, this.configOf(spec));
      const next = { ...current, config, description: descriptionFor(current.description, spec, formerSpecs) };
      return this.shape.revise?.(next, current, spec, formerSpecs) ?? next;
    });
  }

  async remark(context: StepContext<LxdClient, Spec>): Promise<void> {
    await this.change(context, 'mark', (now) => ({ ...now, config: marked(now.config, context.object.mark) }));
    if (context.object.notes.unmarked) await context.note({ unmarked: false });
  }

  /** `empty` first removes what would stand in the way. */
  async delete(context: StepContext<LxdClient, Spec>, empty?: (entity: E) => Promise<void>): Promise<void> {
    const { object } = context;
    const route = this.routeTo(context, object.spec);
    const ours = async () => {
      const entity = await this.namesake(context, object.spec);
      return entity && (isOurs(entity, object) || isDraft(entity, object)) ? entity : undefined;
    };
    await outlastChanges(context, route);
    const entity = await ours();
    if (!entity) return;
    await empty?.(entity);
    // A delete that a killed run left under way makes ours fail, a moment before the object goes.
    const goes = async () => {
      const until = Date.now() + OVERLAP_MS;
      const look = async () => {
        const now = await ours();
        return (!now || now.used_by.length > 0 || Date.now() > until) && { gone: !now };
      };
      return (await poll(look, context)).gone;
    };
    const remove = () =>
      ensure(insist(context, 'DELETE', route), goes).catch(async (error: unknown) => {
        throw withUsers(error, error instanceof Refusal ? await ours() : undefined);
      });
    await context.step('delete', remove, this.locks(context, object.spec));
  }

  /** The parts of a kind that need nothing special. */
  behaviour() {
    return {
      observe: (host, object) => this.observe(host, object),
      search: (host, text, spec) => this.search(host, text, spec),
      create: (context) => this.create(context),
      update: (context) => this.update(context),
      delete: (context) => this.delete(context),
      remark: (context) => this.remark(context),
      adopt: async () => ({ notes: { unmarked: true } }),
      declare: async (host, found) => ({ fields: declarable(host, found) }),
    } satisfies Partial<KindDefinition<LxdClient, Spec>>;
  }
}

const OVERLAP_MS = 3000;

/** What a cluster holds between the first member's definition and the create, which alone can carry the mark. */
function isDraft(entity: Entity, { notes }: Tracked<unknown>): boolean {
  return notes.drafting === true && entity.status === 'Pending' && !markOf(entity);
}

/** As in "instances/web". */
export function usersOf({ used_by }: Entity): string[] {
  return used_by.map((url) => routeOf(url).path.join('/'));
}

function withUsers(error: unknown, entity: Entity | undefined): unknown {
  if (!(error instanceof Refusal) || !entity?.used_by.length) return error;
  return new Refusal(`${error.message} (${usersOf(entity).join(', ')})`, error.status, 'Remove or detach those first.');
}

/** The values that are worth writing into a manifest. */
export function declarable(host: Host, { values }: { values: Readonly<Record<string, unknown>> }) {
  const isHome = isPointer(values.project) && values.project.$to === host.client.project;
  return pick<unknown>(values, (key) => !(key === 'project' && isHome) && values[key] !== null);
}
