/** The steps that change an instance which exists. */
import type { ObjectContext, StepContext, UpdateContext } from '../../../engine/contract.ts';
import type { Pointer } from '../../../manifest/pointer.ts';
import { HostError, isDefinite, UserError } from '../../../support/errors.ts';
import { mapValues } from '../../../support/json.ts';
import { poll, TimedOut } from '../../../transport/wait.ts';
import { withoutAcls } from '../acl-use.ts';
import type { LxdClient, Route } from '../api/client.ts';
import { outlastChanges } from '../api/operations.ts';
import { MARK_KEY, overlay, pick } from '../config.ts';
import { devicesReply, isAmong, isRoot, overlayDevices, rootPool, withoutUsers } from '../devices.ts';
import { descriptionFor, edit, entitySchema } from '../entity.ts';
import { type Host, lockOn, nameIn, poolLocks, projectOf } from '../scope.ts';
import { type Setup, setupNeedsRestart } from './effects.ts';
import { pushFile, removeFile } from './files.ts';
import { guestOf } from './guest.ts';
import { restart, shutDown, start } from './power.ts';
import { findInstance, type Instance, instanceSchema, routeTo } from './read.ts';
import { configOf, type InstanceSpec } from './schema.ts';

export const profileSchema = entitySchema.extend({ devices: devicesReply });

/** Names the root disk that an instance holds in place of a profile which is being replaced. */
const BORROWED_KEY = `${MARK_KEY}.borrowed`;

/** What an instance with these profiles and this setup of its own ends up with. */
export async function expanded(host: Host, project: string, profiles: readonly string[], own: Setup): Promise<Setup> {
  const all = await host.client.list({ path: ['profiles'], project }, profileSchema);
  const layers = [...profiles.flatMap((name) => all.find((profile) => profile.name === name) ?? []), own];
  return {
    config: Object.assign({}, ...layers.map(({ config }) => config)),
    devices: Object.assign({}, ...layers.map(({ devices }) => devices)),
  };
}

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

function revised(current: Instance, { spec, formerSpecs }: UpdateContext<LxdClient, InstanceSpec>): Instance {
  const dropsProfiles = formerSpecs.some(({ profiles }) => profiles);
  const devices = pick(current.devices, (name) => name !== current.config[BORROWED_KEY]);
  return {
    ...current,
    description: descriptionFor(current.description, spec, formerSpecs),
    ephemeral: spec.ephemeral,
    profiles: spec.profiles?.map(nameIn) ?? (dropsProfiles ? ['default'] : current.profiles),
    config: overlay(current.config, [{ [BORROWED_KEY]: '' }, ...formerSpecs.map(configOf)], configOf(spec)),
    devices: overlayDevices(
      devices,
      formerSpecs.map((former) => former.devices),
      spec.devices,
    ),
  };
}

/** The plan cannot see into profiles, so it announces a restart. It happens only if what they hold needs one. */
async function needsRestart(context: UpdateContext<LxdClient, InstanceSpec>, { instance, route }: Machine) {
  const fields = context.changes.filter(({ effect }) => effect === 'restart').map(({ path }) => path[0]);
  if (fields.some((field) => field !== 'running' && field !== 'profiles')) return true;
  if (!fields.includes('profiles')) return false;
  if (context.object.notes.restart) return true;
  const next = revised(instance, context);
  const before = { config: instance.expanded_config, devices: instance.expanded_devices };
  const after = await expanded(context, route.project ?? '', next.profiles, next);
  if (!setupNeedsRestart(instance.type, before, after)) return false;
  await context.note({ restart: true });
  return true;
}

function changedFiles({ changes, spec, formerSpecs }: UpdateContext<LxdClient, InstanceSpec>): string[] {
  const all = [spec, ...formerSpecs].flatMap(({ files = [] }) => files.map(({ path }) => path));
  const touched = changes.filter(({ path }) => path[0] === 'files' || path[0] === 'file_digests');
  return [...new Set(all)].filter((file) => touched.some(({ path }) => (path[1] ?? file) === file));
}

export async function update(context: UpdateContext<LxdClient, InstanceSpec>): Promise<void> {
  const { spec } = context;
  const machine = await Machine.get(context);
  const { route, instance, isVm } = machine;
  const isUp = instance.status !== 'Stopped';
  const restarts = isUp && spec.running && (await needsRestart(context, machine));
  // A VM refuses most changes while it runs. A container takes them first, so that a bad one costs no downtime.
  const stops = isUp && (!spec.running || (restarts && isVm));
  const files = changedFiles(context);

  if (stops) {
    if (instance.ephemeral) await machine.edit('keep while stopped', (now) => ({ ...now, ephemeral: false }));
    await machine.step('shut down', () => shutDown(context, route, spec.shutdown_timeout));
  }
  if (
    stops ||
    context.changed('description', 'profiles', 'memory', 'vcpus', 'autostart', 'ephemeral', 'config', 'devices', 'acls')
  ) {
    await machine
      .edit('update', (now) => revised(now, context))
      .catch(async (error: unknown) => {
        if (stops && spec.running && isDefinite(error)) await machine.start();
        throw error;
      });
  }
  if (!isVm) await machine.syncFiles(spec, files);
  if (restarts && !stops) await machine.step('restart', () => restart(context, route, spec.shutdown_timeout));
  else if (spec.running && (stops || instance.status !== 'Running')) await machine.start();
  if (context.object.notes.restart) await context.note({ restart: false });
  if (isVm && spec.running) await machine.syncFiles(spec, files);
}

export async function detach(context: ObjectContext<LxdClient, InstanceSpec>, targets: readonly Pointer[]) {
  const { spec } = context;
  const machine = await Machine.find(context);
  const leaving = (spec.profiles ?? []).filter((profile) => isAmong(profile, targets)).map(nameIn);
  await machine?.edit('detach', (now) => {
    const kept = mapValues(withoutUsers(now.devices, spec.devices, targets), (device) =>
      withoutAcls(device, targets, spec.acls),
    );
    const profiles = now.profiles.filter((name) => !leaving.includes(name));
    // An instance cannot be without a root disk, even for a moment.
    const [name, root] = Object.entries(now.expanded_devices).find(([, device]) => isRoot(device)) ?? [];
    if (leaving.length === 0 || !name || !root || Object.hasOwn(kept, name)) return { ...now, profiles, devices: kept };
    return { ...now, profiles, devices: { ...kept, [name]: root }, config: { ...now.config, [BORROWED_KEY]: name } };
  });
}
