import type { StepContext } from '../../../../sdk/kind.ts';
import { HostError, UserError } from '../../../../util/errors.ts';
import { poll, TimedOut } from '../../../../util/wait.ts';
import type { LxdClient } from '../../api/client.ts';
import { outlastChanges } from '../../api/operations.ts';
import type { Route } from '../../api/route.ts';
import { rootPool } from '../shared/devices.ts';
import { edit } from '../shared/entity.ts';
import { lockOn, poolLocks, projectOf } from '../shared/scope.ts';
import { pushFile, removeFile } from './files.ts';
import { guestOf } from './guest.ts';
import { start } from './power.ts';
import { findInstance, type Instance, instanceSchema, routeTo } from './read.ts';
import type { InstanceSpec } from './schema.ts';

/** One instance, during one operation. */
export class Machine {
  readonly route: Route;

  constructor(
    private readonly context: StepContext<LxdClient, InstanceSpec>,
    readonly instance: Instance,
  ) {
    this.route = routeTo(projectOf(context, context.object.spec), instance.name);
  }

  /** As it is once whatever a killed run left under way has ended. */
  static async find(context: StepContext<LxdClient, InstanceSpec>): Promise<Machine | undefined> {
    const { spec } = context.object;
    await outlastChanges(context, routeTo(projectOf(context, spec), spec.name));
    const instance = await findInstance(context, context.object);
    return instance && new Machine(context, instance);
  }

  static async get(context: StepContext<LxdClient, InstanceSpec>): Promise<Machine> {
    const machine = await Machine.find(context);
    if (!machine) throw new UserError('it has gone from the server', 'Apply again.');
    return machine;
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

  start(): Promise<void> {
    return this.heavyStep('start', () => start(this.context, this.route, this.instance.status));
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
    const guest = guestOf(context, this.route, this.instance);
    context.progress('waiting for the agent');
    const answers = async () => {
      const halted = await guest.halted?.();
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
