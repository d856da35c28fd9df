/** Watches the statistics of a migration, and says when to give it up. */
import { HostError } from '../../../../../util/errors.ts';
import { formatDuration, roughSize } from '../../../../../util/units.ts';

/** QEMU slows the guest's CPUs step by step, up to this percentage. */
const MOST_THROTTLE = 99;
const THROTTLED_MS = 60_000;
const THROTTLED_PASSES = 3;
const STALLED_MS = 120_000;

/** As libvirt names them. Each is absent until its phase has begun. */
export interface JobStatistics {
  readonly time_elapsed?: number;
  readonly data_processed?: number;
  readonly disk_processed?: number;
  readonly disk_total?: number;
  readonly memory_total?: number;
  readonly memory_remaining?: number;
  readonly memory_iteration?: number;
  readonly auto_converge_throttle?: number;
}

export function describeMemory({ memory_remaining = 0, memory_iteration = 1, auto_converge_throttle }: JobStatistics) {
  const slowed = auto_converge_throttle ? `, guest slowed by ${auto_converge_throttle}%` : '';
  return `memory, pass ${memory_iteration}: ${roughSize(memory_remaining)} left${slowed}`;
}

/** Returns a function to call with each reading. That returns an error once the migration is not going to end. */
export function convergenceJudge(name: string): (statistics: JobStatistics) => HostError | undefined {
  let moved = { bytes: 0, atMs: 0 };
  let throttled: { pass: number; atMs: number } | undefined;
  return ({
    time_elapsed: atMs = 0,
    data_processed: bytes = 0,
    memory_iteration: pass = 0,
    auto_converge_throttle,
  }) => {
    if (bytes !== moved.bytes) moved = { bytes, atMs };
    if (atMs - moved.atMs > STALLED_MS)
      return new HostError(
        `the migration has sent nothing for ${formatDuration(STALLED_MS)}`,
        'refused',
        'Check the link between the hosts, and the disks of the target.',
      );
    if ((auto_converge_throttle ?? 0) >= MOST_THROTTLE) throttled ??= { pass, atMs };
    if (!throttled || atMs - throttled.atMs < THROTTLED_MS || pass - throttled.pass < THROTTLED_PASSES)
      return undefined;
    return new HostError(
      `the guest changes its memory faster than it can be sent, even slowed by ${MOST_THROTTLE}%`,
      'refused',
      `Move it at a quieter time, allow a longer pause with "virsh migrate-setmaxdowntime ${name} MILLISECONDS", or remove migration_address to move it with a restart.`,
    );
  };
}
