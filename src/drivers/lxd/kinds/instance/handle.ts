import { watchForHalt } from '../../../../toolkit/machine/power/halted.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { HostError, UserError } from '../../../../util/errors.ts';
import { poll, TimedOut } from '../../../../util/wait.ts';
import { outlastChanges } from '../../api/operations.ts';
import type { Route } from '../../api/route.ts';
import { rootPool } from '../shared/devices.ts';
import { edit } from '../shared/entity.ts';
import type { Host } from '../shared/scope.ts';
import { lockOn, poolLocks, projectOf } from '../shared/scope.ts';
import type { InstanceStepContext, TrackedInstance } from './contexts.ts';
import { pushFile, removeFile } from './files.ts';
import { machineOf } from './guest.ts';
import { powerOf } from './power.ts';
import { findInstance, type Instance, instanceSchema, routeTo } from './read.ts';
import type { InstanceSpec } from './schema.ts';

/** Waits for any operation that a killed run left under way, and then reads the instance. */
export async function findSettled(host: Host, object: TrackedInstance) {
  const project = projectOf(host, object.spec);
  await outlastChanges(host, routeTo(project, object.spec.name));
  const instance = await findInstance(host, object);
  return instance && { route: routeTo(project, instance.name), instance };
}

export function present<T>(found: T | undefined): T {
  if (!found) throw new UserError('it has gone from the server', 'Apply again.');
  return found;
}

/** One instance, during one operation. */
export class InstanceHandle {
  constructor(
    private readonly context: InstanceStepContext,
    readonly route: Route,
    readonly instance: Instance,
  ) {}

  static async find(context: InstanceStepContext): Promise<InstanceHandle | undefined> {
    const found = await findSettled(context, context.object);
    return found && new InstanceHandle(context, found.route, found.instance);
  }

  static get(context: InstanceStepContext): Promise<InstanceHandle> {
    return InstanceHandle.find(context).then(present);
  }

  get isVm(): boolean {
    return this.instance.type === 'virtual-machine';
  }

  step(name: string, work: () => Promise<unknown>): Promise<void> {
    return this.context.step(name, work, [lockOn(this.context, this.route)]);
  }

  heavyStep(name: string, work: () => Promise<unknown>): Promise<void> {
    const pool = rootPool(this.instance.expanded_devices);
    return this.context.step(name, work, [lockOn(this.context, this.route), ...poolLocks(this.context, pool)]);
  }

  edit(step: string, change: (current: Instance) => Instance): Promise<void> {
    return this.step(step, () => edit(this.context, this.route, instanceSchema, change));
  }

  powerPolicy(spec: InstanceSpec): PowerPolicy {
    return new PowerPolicy(this.context, powerOf(this.context, this.route, this.instance), spec);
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

  /** A slow first boot is no reason to rebuild, so a time-out leaves the outcome open. */
  private async awaitAgent(): Promise<void> {
    const { context } = this;
    const guest = machineOf(context, this.route, this.instance);
    const whyHalted = watchForHalt(guest.power);
    context.progress('waiting for the agent');
    const answers = async () => {
      const halted = await whyHalted();
      if (halted)
        throw new HostError(`${halted}, so its files cannot be written`, 'refused', 'Check that it can boot.');
      return guest.agent?.();
    };
    await poll(answers, context).catch((error: unknown) => {
      if (!(error instanceof TimedOut)) throw error;
      throw new HostError(`${error.message}, waiting for the agent that writes files`, 'unknown', error.remedy);
    });
  }
}
