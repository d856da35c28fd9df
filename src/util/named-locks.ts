import { createHash } from 'node:crypto';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf, UserError } from './errors.ts';
import { type LockMode, tryFileLock } from './file-lock.ts';
import { cached } from './json.ts';
import { orAbort, poll } from './wait.ts';

export interface LockRequest {
  /** Identifies the shared object on its host, such as a pool's UUID. */
  readonly name: string;
  readonly mode: LockMode;
}

export interface NamedLocks {
  /** Holds all the locks while `work` runs. They are taken in sorted order, and are freed if the process dies. */
  hold<T>(requests: readonly LockRequest[], signal: AbortSignal, work: () => Promise<T>): Promise<T>;
}

type Release = () => void | Promise<void>;

/** Tries once to take a lock that other processes respect. Returns undefined if one of them holds it. */
export type TryLock = (request: LockRequest) => Promise<Release | undefined>;

/** The queue for one lock name. Holders within this process share a single inter-process lock. */
class Gate {
  private holders = 0;
  private mode: LockRequest['mode'] = 'shared';
  private release?: Release;
  private turn: Promise<unknown> = Promise.resolve();
  private emptied?: () => void;
  private releasing?: ReturnType<Release>;

  constructor(private readonly tryLock: TryLock) {}

  /** First come first served, so that shared holders cannot starve an exclusive one. */
  enter(request: LockRequest, signal: AbortSignal): Promise<void> {
    const before = this.turn;
    const entered = orAbort(before, signal).then(() => this.admit(request, signal));
    this.turn = entered.catch(() => before);
    return entered;
  }

  private async admit(request: LockRequest, signal: AbortSignal): Promise<void> {
    if (this.holders > 0 && (this.mode === 'exclusive' || request.mode === 'exclusive')) {
      const emptied = new Promise<void>((resolve) => {
        this.emptied = resolve;
      });
      await orAbort(emptied, signal);
    }
    if (this.holders === 0) {
      await this.releasing;
      this.release = await poll(() => this.tryLock(request), { signal, firstMs: 2, slowestMs: 50 });
      this.mode = request.mode;
    }
    this.holders++;
  }

  async leave(): Promise<void> {
    if (--this.holders > 0) return;
    this.releasing = this.release?.();
    this.emptied?.();
    await this.releasing;
  }
}

export function namedLocks(tryLock: TryLock): NamedLocks {
  const gates = new Map<string, Gate>();
  return {
    async hold(requests, signal, work) {
      const names = [...new Set(requests.map(({ name }) => name))].sort();
      const held: Gate[] = [];
      try {
        for (const name of names) {
          const exclusive = requests.some((request) => request.name === name && request.mode === 'exclusive');
          const gate = cached(gates, name, () => new Gate(tryLock));
          await gate.enter({ name, mode: exclusive ? 'exclusive' : 'shared' }, signal);
          held.push(gate);
        }
        return await work();
      } finally {
        for (const gate of held) await gate.leave();
      }
    },
  };
}

/** Locks between one user's processes on this machine. A function is asked for the folder only when one is taken. */
export function fileLocks(folder: string | (() => string)): NamedLocks {
  return namedLocks(async ({ name, mode }) => {
    const directory = typeof folder === 'string' ? folder : folder();
    try {
      mkdirSync(directory, { recursive: true, mode: 0o700 });
      return tryFileLock(join(directory, createHash('sha256').update(name).digest('hex').slice(0, 32)), mode);
    } catch (error) {
      throw new UserError(
        `cannot lock in ${directory}: ${messageOf(error)}`,
        'Set XDG_STATE_HOME to a writable folder.',
      );
    }
  });
}
