import { watchForHalt } from '../../../../toolkit/machine/power/halted.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { withRetries } from '../../../../transport/retry.ts';
import { HostError, messageOf } from '../../../../util/errors.ts';
import { poll, TimedOut } from '../../../../util/wait.ts';
import { ensure, says } from '../../api/errors.ts';
import type { Route } from '../../api/route.ts';
import { withMoving } from '../moves/marker.ts';
import { compact } from '../shared/config.ts';
import { rootPool } from '../shared/devices.ts';
import { edit, memberOf, retryWrite, withMark } from '../shared/entity.ts';
import { lockOn, poolLocks } from '../shared/locks.ts';
import type { InstanceStepContext } from './contexts.ts';
import { pushFile, removeFile } from './file-api.ts';
import { machineOf } from './machine.ts';
import { powerOf } from './power.ts';
import { type Instance, instanceSchema, type LocatedInstance, locate, locateOrThrow, routeTo, uuidOf } from './read.ts';
import type { InstanceSpec } from './schema.ts';

/** LXD does not hot-plug a new volume while its only other user has yet to start. In one apply, that is a short while. */
const awaitsFirstMount = (error: unknown) => says(error, /Idmaps of container and storage volume are not identical/);
const FIRST_MOUNT_PAUSES_MS = [250, 500, 1000, 2000, 4000, 8000];

/** Runs the steps of one create, update or delete on an instance, each under the locks that it needs. */
export class InstanceHandle implements LocatedInstance {
  readonly route: Route;
  readonly instance: Instance;

  private constructor(
    private readonly context: InstanceStepContext,
    { route, instance }: LocatedInstance,
  ) {
    this.route = route;
    this.instance = instance;
  }

  static async find(context: InstanceStepContext): Promise<InstanceHandle | undefined> {
    const located = await locate(context, context.object);
    return located && new InstanceHandle(context, located);
  }

  static async get(context: InstanceStepContext): Promise<InstanceHandle> {
    return new InstanceHandle(context, await locateOrThrow(context, context.object));
  }

  get isVm(): boolean {
    return this.instance.type === 'virtual-machine';
  }

  private step(name: string, work: () => Promise<unknown>): Promise<void> {
    return this.context.step(name, work, [lockOn(this.context, this.route)]);
  }

  /** For a step that also takes one of the slots of its pool. */
  heavyStep(name: string, work: () => Promise<unknown>): Promise<void> {
    const pool = rootPool(this.instance.expanded_devices);
    return this.context.step(name, work, [lockOn(this.context, this.route), ...poolLocks(this.context, pool)]);
  }

  edit(step: string, change: (current: Instance) => Instance): Promise<void> {
    const policy = { pausesMs: FIRST_MOUNT_PAUSES_MS, isTransient: awaitsFirstMount, signal: this.context.signal };
    return this.step(step, () => withRetries(() => this.write(change), policy));
  }

  /** A project with limits or restrictions guards most volatile keys. Such a key is left as the server has it. */
  private async write(change: (current: Instance) => Instance, guarded: readonly string[] = []): Promise<void> {
    const { context, route } = this;
    const allowed = (now: Instance) => {
      const next = change(now);
      const left = Object.fromEntries(guarded.map((key) => [key, now.config[key]]));
      return { ...next, config: compact({ ...next.config, ...left }) };
    };
    try {
      await edit(context, route, instanceSchema, allowed);
    } catch (error) {
      const [, key] = /(?:Setting|Changing) "(volatile\.[^"]+)" on .* is forbidden/.exec(messageOf(error)) ?? [];
      const { config } = 'spec' in context ? (context.spec as InstanceSpec) : context.object.spec;
      if (!key || guarded.includes(key) || key in config) throw error;
      await this.write(change, [...guarded, key]);
      context.notice(`The project ${route.project} forbids putting back ${key} of ${context.object.spec.name}.`);
    }
  }

  /** It must be stopped. Returns the handle that it has afterwards. */
  rename(name: string): Promise<InstanceHandle> {
    return this.move('rename', { name });
  }

  /** Has the server rename or move it. It must be stopped. Returns the handle that it has afterwards. */
  async move(step: string, to: { name?: string; project?: string; pool?: string; member?: string }) {
    const { context, instance } = this;
    const { name = instance.name, project, pool, member } = to;
    const route = routeTo(project ?? this.route.project ?? '', name);
    const hasArrived = async () => {
      const now = await context.client.find(route, instanceSchema);
      if (!now || uuidOf(now) !== uuidOf(instance)) return false;
      // A copy may have the UUID too.
      if (project && (await context.client.find(this.route, instanceSchema))) return false;
      return (!pool || rootPool(now.expanded_devices) === pool) && (!member || memberOf(now) === member);
    };
    const body = (project ?? pool ?? member) ? { name, project, pool, migration: true, live: false } : { name };
    const work = () => ensure(retryWrite(context, 'POST', { ...this.route, target: member }, body), hasArrived);
    await context.step(step, work, [lockOn(context, this.route), ...poolLocks(context, pool)]);
    return new InstanceHandle(context, { route, instance: await context.client.get(route, instanceSchema) });
  }

  /** Shuts it down for a move, and keeps the server from starting it. */
  async standDown(spec: InstanceSpec, prepare = (marked: Instance) => marked): Promise<void> {
    // It goes by its mark meanwhile, and a snapshot that somebody has restored may have brought back an older one.
    const { mark } = this.context.object;
    await this.edit('prepare to move', (now) => prepare(withMoving({ ...now, config: withMark(now.config, mark) })));
    await this.powerPolicy(spec).shutDown();
  }

  /** LXD deletes an ephemeral instance when it stops, so this clears the flag. An update sets it again. */
  async keepWhileStopped(): Promise<void> {
    if (this.instance.ephemeral) await this.edit('keep while stopped', (now) => ({ ...now, ephemeral: false }));
  }

  powerPolicy(spec: InstanceSpec): PowerPolicy {
    return new PowerPolicy(this.context, powerOf(this.context, this), spec);
  }

  /** Writes the files at `paths` that the spec has, and removes the others. */
  async syncFiles(spec: InstanceSpec, paths: readonly string[]): Promise<void> {
    const { context, route } = this;
    if (this.isVm && paths.length > 0) await this.awaitAgent();
    for (const path of paths) {
      const file = spec.files?.find((item) => item.path === path);
      if (file) await this.step(`write ${path}`, () => pushFile(context, route, spec, file));
      else await this.step(`remove ${path}`, () => removeFile(context, route, path));
    }
  }

  /** A timeout has an unknown outcome, so that a slow first boot does not taint the instance. */
  private async awaitAgent(): Promise<void> {
    const { context } = this;
    const machine = machineOf(context, this);
    const whyHalted = watchForHalt(machine.power);
    context.progress('waiting for the agent');
    const answers = async () => {
      const halted = await whyHalted();
      if (halted)
        throw new HostError(`${halted}, so its files cannot be written`, 'refused', 'Check that it can boot.');
      return machine.agent?.();
    };
    await poll(answers, context).catch((error: unknown) => {
      if (!(error instanceof TimedOut)) throw error;
      throw new HostError(`${error.message}, waiting for the agent that writes files`, 'unknown', error.remedy);
    });
  }
}
