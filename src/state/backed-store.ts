import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { redact } from '../model/redaction.ts';
import { messageOf, UserError } from '../util/errors.ts';
import type { NamedLocks } from '../util/named-locks.ts';
import { sleep } from '../util/wait.ts';
import { type Backend, type Held, type Rows, RUNS_KEPT, type StateDump } from './backend.ts';
import type { RunRecord, Snapshot } from './records.ts';
import type { Codec } from './secrets/codec.ts';
import { codecUnder, isUnderKeyFile, Keys } from './secrets/keys.ts';
import { inspect, writeDatabase } from './sqlite/database.ts';
import { writing } from './sqlite/held-file.ts';
import { readDump } from './sqlite/tables.ts';
import {
  type Holder,
  holderFor,
  type LockedState,
  type LockOptions,
  type Restored,
  type StateStore,
  stateIsDamaged,
  stateIsLocked,
} from './store.ts';
import { reseal, Writer } from './writer.ts';

const EMPTY: Snapshot = { lineage: '', serial: 0, objects: [], outputs: {} };

/** All that the stores have in common: waiting for the lock, sealing, and copying. */
export class BackedStore implements StateStore {
  readonly label: string;
  readonly locks: NamedLocks;
  readonly keys: Keys;

  constructor(readonly backend: Backend) {
    this.label = backend.label;
    this.locks = backend.locks;
    this.keys = new Keys(`the state ${this.label}`, backend.keyFile);
  }

  private decoding<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      throw error instanceof UserError ? error : stateIsDamaged(this.label, messageOf(error));
    }
  }

  /** Throws unless the state is still here, its key is at hand, and all of it can be read. */
  open(rows: Rows | undefined): { readonly codec: Codec; readonly snapshot: Snapshot } {
    if (rows?.movedTo) {
      throw new UserError(
        `the state ${this.label} has moved to ${rows.movedTo}`,
        'Name that with --state or VMCTL_STATE. "vmctl state migrate" can move it back.',
      );
    }
    return this.decoding(() => {
      const codec = this.keys.open(rows?.keyring ?? null);
      return { codec, snapshot: rows ? codec.snapshot(rows) : EMPTY };
    });
  }

  missing(): UserError {
    return new UserError(`there is no state ${this.label}`, 'Check -C, --stack and --state.');
  }

  async read(): Promise<Snapshot> {
    return this.open(await this.backend.read()).snapshot;
  }

  async history(limit: number): Promise<RunRecord[]> {
    const dump = await this.backend.dump(limit);
    const { codec } = this.open(dump);
    return dump ? this.decoding(() => codec.runs(dump)) : [];
  }

  holder(): Promise<Holder | undefined> {
    return this.backend.holder();
  }

  private async acquire(options: LockOptions): Promise<Held> {
    const deadline = Date.now() + options.timeoutMs;
    for (let attempt = 0; ; attempt++) {
      const held = await this.backend.tryLock(holderFor(redact(options.command)), options.signal);
      if (held) return held;
      // The holder writes its name just after it takes the lock.
      await sleep(Math.min(50 * (attempt + 1), 250), options.signal);
      if (Date.now() >= deadline) throw stateIsLocked(this.label, await this.holder());
      if (attempt === 0) options.onWait?.(await this.holder());
    }
  }

  async holding<T>(options: LockOptions, work: (held: Held) => Promise<T>): Promise<T> {
    const held = await this.acquire(options);
    try {
      return await work(held);
    } finally {
      await held.release();
    }
  }

  async lock(options: LockOptions): Promise<LockedState> {
    const { backend, keys } = this;
    const held = await this.acquire(options);
    try {
      const { codec, snapshot } = this.open(await backend.read());
      await held.tidy?.();
      const newLineage = snapshot.lineage ? undefined : options.lineage || randomUUID();
      const writer = new Writer({ backend, held, keys, command: options.command, newLineage }, codec);
      return {
        lost: held.lost,
        read: async () => ({ ...snapshot, lineage: newLineage ?? snapshot.lineage }),
        commit: (commit) => writer.commit(commit),
        expectSecrets: () => keys.assertCanCreate(),
        release: () => writer.settled().then(() => held.release()),
      };
    } catch (error) {
      await held.release();
      throw error;
    }
  }

  /** It needs no key: what is sealed stays so. */
  async backup(target?: string): Promise<string> {
    const dump = await this.backend.dump(RUNS_KEPT);
    if (!dump) throw this.missing();
    if (dump.movedTo) this.open(dump);
    if (!target) return this.backend.keepBackup();
    if (existsSync(target)) throw new UserError(`${target} exists`, 'Choose another name, or remove it first.');
    writing(target, () => writeDatabase(target, dump));
    return target;
  }

  /** An image that `from` wrote, as it must be to live here. It stays under its passphrase, if it has one. */
  takeIn(dump: StateDump, from: Codec): StateDump {
    return isUnderKeyFile(dump.keyring) ? this.keys.create().adopt(dump, from) : dump;
  }

  restore(named: string | undefined, options: LockOptions): Promise<Restored> {
    return this.holding(options, async (held) => {
      const { name, dump } = await this.findBackup(named);
      const ownKey = existsSync(`${name}.key`) ? undefined : this.backend.keyFile;
      const from = new Keys(`the backup ${name}`, ownKey ?? `${name}.key`).open(dump.keyring);
      try {
        from.snapshot(dump);
      } catch (error) {
        throw new UserError(`the backup ${name} is damaged: ${messageOf(error)}`, 'Name another one.');
      }
      const current = await this.backend.read().catch(() => undefined);
      // A backup from before the first secret may hold that secret in the clear.
      const mustSeal = dump.keyring === null && current?.keyring;
      const sealed = mustSeal ? this.keys.open(mustSeal).adopt(dump, from) : ownKey ? dump : this.takeIn(dump, from);
      // A serial is never used twice, or a plan saved against other contents would pass for current.
      const serial = Math.max(dump.serial + 1, (current?.serial ?? 0) + 1, Date.now());
      return { source: name, displaced: await held.restore({ ...sealed, serial }) };
    });
  }

  private async findBackup(named: string | undefined): Promise<{ name: string; dump: StateDump }> {
    if (named !== undefined && existsSync(named)) {
      const name = resolve(named);
      try {
        return { name, dump: inspect(name, readDump) };
      } catch (error) {
        throw new UserError(messageOf(error), 'Nothing was changed. Name a file that "vmctl state backup" wrote.');
      }
    }
    const found = await this.backend.findBackup(named);
    if (found) return found;
    const what = named ? `there is no backup ${named}` : `the state ${this.label} has no backup`;
    throw new UserError(what, 'Name one that "vmctl state backup" wrote.');
  }

  rekey(passphrase: string, options: LockOptions): Promise<void> {
    return this.holding(options, async (held) => {
      const rows = await this.backend.read();
      if (!rows) throw this.missing();
      await reseal(this.backend, held, this.open(rows).codec, codecUnder(passphrase));
    });
  }

  close(): Promise<void> {
    return this.backend.close();
  }
}
