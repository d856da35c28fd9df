/** The one power policy: when and how a machine is started, shut down, restarted or powered off, on any platform. */
import type {
  Observation,
  Power,
  PowerAction,
  PowerState,
  PowerTraits,
  StepContext,
  Tracked,
} from '../../../sdk/index.ts';
import { HostError, isDefinite } from '../../../util/errors.ts';
import { tolerating } from '../../../util/tolerate.ts';
import { formatDuration } from '../../../util/units.ts';
import { poll } from '../../../util/wait.ts';
import { defersRestart, type PowerSpec, shutdownTimeoutMs } from './fields.ts';

/** A guest that is still booting misses a request, so it is repeated this often. */
export const ASK_EVERY_MS = 2000;

/** A guest that never came up may have no system to answer, and the machine that comes back is waiting for its name. */
const NEVER_READY_MS = 10_000;

export const SHUTDOWN_STEP = 'shut down';

type Context = Pick<StepContext<unknown, unknown>, 'signal' | 'notice' | 'step'> & {
  readonly restartDue?: boolean;
  readonly object?: Pick<Tracked<unknown>, 'kept' | 'everReady'>;
};

export type RestartNeed =
  | 'none'
  /** A restart, unless `restart_policy` lets the change wait for the machine's next start. */
  | 'deferrable'
  /** The machine takes the change while it runs, and must restart afterwards. */
  | 'restart'
  /** The machine must be off while the change is made. */
  | 'shutdown';

/** The power steps of one update. Call `stop`, make the changes that need it, then call `start`. */
export interface PowerCycle {
  /** `stop` will shut the machine down. */
  readonly stops: boolean;
  /** The machine is off, or will be, so nothing has to be changed live. */
  readonly cold: boolean;
  stop(): Promise<void>;
  /** Starts, resumes or reboots the machine if that is due. Returns whether it was. */
  start(): Promise<boolean>;
  /** Runs a change that is all or nothing. If the host refuses it, a machine that was stopped for it is started again. */
  restoreIfRefused(change: Promise<void>): Promise<void>;
}

export function isOff(state: PowerState): boolean {
  return state === 'stopped' || state === 'saved' || state === 'missing';
}

export class PowerPolicy {
  private readonly traits: PowerTraits;
  private readonly timeoutMs: number;

  constructor(
    private readonly context: Context,
    private readonly power: Power,
    private readonly spec: PowerSpec,
  ) {
    this.traits = power.traits ?? {};
    const { kept, everReady } = context.object ?? {};
    const mayBeDead = kept && everReady === false && spec.force_off !== false;
    this.timeoutMs = Math.min(
      shutdownTimeoutMs(spec, this.traits.shutdownTimeoutMs),
      mayBeDead ? NEVER_READY_MS : Infinity,
    );
  }

  /** Leaves the machine running, whatever state it was in. */
  start(): Promise<void> {
    return this.step('start', () => this.bringUp());
  }

  /** Asks the guest, and cuts the power only after the timeout, and only if `force_off` allows it. */
  shutDown(): Promise<void> {
    return this.step('shutDown', () => this.bringDown(() => this.power.powerOff()));
  }

  /** In one step. */
  restart(): Promise<void> {
    const { power } = this;
    const work = async () => {
      if (power.reboot) return this.reboot(power.reboot);
      await this.bringDown(() => power.powerOff());
      await this.bringUp();
    };
    return this.step('reboot', work);
  }

  /** A clean shutdown is worth its time only if a writable disk outlives the machine. */
  async stopForDelete({ disksOutliveIt }: { readonly disksOutliveIt: boolean }): Promise<void> {
    const { deleteCutsPower } = this.traits;
    if ((deleteCutsPower && !disksOutliveIt) || this.isOutOfTheWay(await this.power.state())) return;
    const cutPower = async () => (deleteCutsPower ? undefined : this.power.powerOff());
    if (disksOutliveIt) await this.step('shutDown', () => this.bringDown(cutPower));
    else await this.step('powerOff', cutPower);
  }

  /** Decides the power steps of an update. `restartNeed` is asked only about a machine that is on, and stays on. */
  async cycleFor(
    seen: Observation<{ running: boolean }>,
    restartNeed: () => RestartNeed | Promise<RestartNeed> = () => 'none',
  ): Promise<PowerCycle> {
    const { power, spec } = this;
    const state = await power.state();
    const isOn = !isOff(state);
    const needOfChanges = async () => {
      const own = await restartNeed();
      return this.context.restartDue && own !== 'shutdown' ? 'restart' : own;
    };
    const need = isOn && spec.running ? await needOfChanges() : 'none';
    const restarts = need !== 'none' && !(need === 'deferrable' && defersRestart(spec));
    const reboots = restarts && need !== 'shutdown' && power.reboot !== undefined;
    // Platforms differ in whether a paused machine reads as running. If it already reads as the manifest
    // wants it, the plan announced no change of power, so it is left as it is.
    const readsStopped = state === 'paused' && seen.values.running === false;
    const stops = isOn && (spec.running ? restarts && !reboots : !readsStopped);
    const starts = spec.running && (stops || !isOn || seen.values.running !== true);
    return {
      stops,
      cold: stops || !isOn,
      stop: async () => (stops ? this.shutDown() : undefined),
      start: async () => {
        if (reboots) await this.restart();
        else if (starts) await this.start();
        return starts || restarts;
      },
      restoreIfRefused: (change) =>
        change.catch(async (error: unknown) => {
          if (stops && starts && isDefinite(error)) await this.start();
          throw error;
        }),
    };
  }

  private step(action: PowerAction, work: () => Promise<void>): Promise<void> {
    const { shutdownStep = SHUTDOWN_STEP, locks } = this.traits;
    const names = { start: 'start', shutDown: shutdownStep, powerOff: 'power off', reboot: 'restart' };
    return this.context.step(names[action], work, locks?.(action));
  }

  private isOutOfTheWay(state: PowerState): boolean {
    return isOff(state) && !(state === 'saved' && this.traits.savedMemoryBlocks);
  }

  private async bringUp(): Promise<void> {
    const state = await this.power.state();
    if (state === 'paused') return this.power.resume();
    if (state === 'crashed' && this.traits.crashBlocksStart) await this.power.powerOff();
    if (state !== 'running') await this.power.start();
  }

  /** Waits up to the timeout for a machine that cannot be asked yet. The first request then starts the timeout anew. */
  private async bringDown(cutPower: () => Promise<void>): Promise<void> {
    const { power, timeoutMs } = this;
    let deadline = Date.now() + timeoutMs;
    let askedAt: number | undefined;
    let resumedAt: number | undefined;
    const isDue = (last: number | undefined) => last === undefined || Date.now() - last > ASK_EVERY_MS;

    const advance = async (): Promise<'down' | 'crashed' | 'late' | false> => {
      const state = await power.state();
      if (this.isOutOfTheWay(state)) return 'down';
      if (state === 'crashed') return 'crashed';
      const isUntried = (state === 'running' && askedAt === undefined) || (state === 'paused' && !resumedAt);
      if (state === 'saved' || (Date.now() >= deadline && !isUntried)) return 'late';
      if (state === 'paused' && isDue(resumedAt)) {
        resumedAt = Date.now();
        await tolerating(isDefinite, power.resume());
      } else if (state === 'running' && isDue(askedAt)) {
        if (askedAt === undefined) deadline = Date.now() + timeoutMs;
        askedAt = Date.now();
        await power.requestShutdown(Math.max(0, deadline - askedAt));
      }
      return false;
    };
    const result = await poll(advance, { signal: this.context.signal, slowestMs: 250 });
    if (result === 'late') await this.force(cutPower);
    else if (result === 'crashed') await cutPower();
  }

  private async reboot(reboot: NonNullable<Power['reboot']>): Promise<void> {
    if (await reboot.request(this.timeoutMs)) return;
    if (isOff(await this.power.state())) return this.power.start();
    await this.force(() => reboot.force());
  }

  /** Cuts the power and tells the user, or throws if `force_off` forbids that. */
  private async force(cutPower: () => Promise<void>): Promise<void> {
    const late = `${this.spec.name} did not shut down within ${formatDuration(this.timeoutMs)}`;
    if (this.spec.force_off === false)
      throw new HostError(late, 'refused', 'Shut it down yourself, raise shutdown_timeout, or remove force_off.');
    await cutPower();
    this.context.notice(`${late}, so its power was cut.`);
  }
}
