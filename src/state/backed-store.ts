import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { redact } from '../model/redaction.ts';
import { messageOf, UserError } from '../util/errors.ts';
import { equal } from '../util/json.ts';
import type { NamedLocks } from '../util/named-locks.ts';
import { sleep } from '../util/wait.ts';
import {
  type Backend,
  isObjectInService,
  type LockedBackend,
  RUNS_KEPT,
  type StateDump,
  type StateRows,
} from './backend.ts';
import { EdgeLists } from './edge-lists.ts';
import { decodeRun, encodeRunner, type HistoryRun, homeIn } from './history.ts';
import type { Outputs, Snapshot } from './records.ts';
import type { Codec } from './secrets/codec.ts';
import { Keys, passphraseCodec, usesKeyFile } from './secrets/keys.ts';
import { inspect, writeDatabase, writing } from './sqlite/database.ts';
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

/** The store's logic, shared by SQLite and PostgreSQL: waiting for the lock, sealing secrets, backup and restore. */
export class BackedStore implements StateStore {
  readonly label: string;
  readonly locks: NamedLocks;
  readonly keys: Keys;

  constructor(readonly backend: Backend) {
    this.label = backend.label;
    this.locks = backend.locks;
    this.keys = new Keys(`the state ${this.label}`, backend.keyFile);
  }

  private reportingDamage<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      throw error instanceof UserError ? error : stateIsDamaged(this.label, messageOf(error));
    }
  }

  private refuseIfMoved(rows: StateRows | undefined): void {
    if (!rows?.movedTo) return;
    throw new UserError(
      `the state ${this.label} has moved to ${rows.movedTo}`,
      'Name that with --state or VMCTL_STATE. "vmctl state migrate" can move it back.',
    );
  }

  /** For another stack, which is shown nothing else. Undefined if there is no state. */
  async outputs(passphrase?: string): Promise<Outputs | undefined> {
    const rows = await this.backend.read();
    this.refuseIfMoved(rows);
    const keys = new Keys(`the state ${this.label}`, this.backend.keyFile, passphrase);
    return (
      rows && this.reportingDamage(() => keys.open(rows.keyring).decode({ ...rows, objects: [] }).snapshot.outputs)
    );
  }

  /** Needs no key. Undefined if there is no state. */
  async summary(): Promise<{ objects: number; movedTo?: string; last?: HistoryRun } | undefined> {
    const dump = await this.backend.dump(1);
    const [last] = dump?.runs.map((run) => decodeRun({ ...run, command: '', steps: [] })) ?? [];
    return dump && { objects: dump.objects.filter(isObjectInService).length, movedTo: dump.movedTo ?? undefined, last };
  }

  /** Decodes the rows of a state. Throws if the state has migrated, its key is unavailable, or a record is damaged. */
  decode(rows: StateRows | undefined): {
    readonly codec: Codec;
    readonly snapshot: Snapshot;
    readonly lists: EdgeLists;
  } {
    this.refuseIfMoved(rows);
    return this.reportingDamage(() => {
      const codec = this.keys.open(rows?.keyring ?? null);
      const { snapshot, lists } = rows ? codec.decode(rows) : { snapshot: EMPTY, lists: new EdgeLists() };
      const home = homeIn(rows?.home);
      return { codec, lists, snapshot: home ? { ...snapshot, home } : snapshot };
    });
  }

  notFound(): UserError {
    return new UserError(`there is no state ${this.label}`, 'Check -C, --stack and --state.');
  }

  async read(): Promise<Snapshot> {
    return this.decode(await this.backend.read()).snapshot;
  }

  async history(limit: number): Promise<HistoryRun[]> {
    const dump = await this.backend.dump(limit);
    const { codec } = this.decode(dump);
    return dump ? this.reportingDamage(() => codec.runs(dump).map(decodeRun)) : [];
  }

  holder(): Promise<Holder | undefined> {
    return this.backend.holder();
  }

  private async acquire(options: LockOptions): Promise<LockedBackend> {
    const deadline = Date.now() + options.timeoutMs;
    for (let attempt = 0; ; attempt++) {
      const locked = await this.backend.tryLock(holderFor(redact(options.command)), options.signal);
      if (locked) return locked;
      // Sleep before asking who has the lock: the holder writes its name just after taking it.
      await sleep(Math.min(50 * (attempt + 1), 250), options.signal);
      if (Date.now() >= deadline) throw stateIsLocked(this.label, await this.holder());
      if (attempt === 0) options.onWait?.(await this.holder());
    }
  }

  async withLock<T>(options: LockOptions, work: (locked: LockedBackend) => Promise<T>): Promise<T> {
    const locked = await this.acquire(options);
    try {
      return await work(locked);
    } finally {
      await locked.release();
    }
  }

  async lock(options: LockOptions): Promise<LockedState> {
    const { backend, keys } = this;
    const locked = await this.acquire(options);
    try {
      const { codec, snapshot, lists } = this.decode(await backend.read());
      await options.admit?.(snapshot);
      await locked.tidy?.();
      const newLineage = snapshot.lineage ? undefined : options.lineage || randomUUID();
      const { command, home = snapshot.home } = options;
      const runner = async () => encodeRunner(holderFor(command).by, await options.provenance?.(), home);
      const writer = new Writer({ backend, locked, keys, command, runner, newLineage }, codec, lists);
      return {
        lost: locked.lost,
        read: async () => ({ ...snapshot, lineage: newLineage ?? snapshot.lineage }),
        commit: (commit) => writer.commit(commit),
        async settleHome() {
          if (!writer.started && !newLineage && !equal(home, snapshot.home))
            await writer.commit({ result: 'succeeded' });
        },
        expectSecrets: () => keys.assertCanCreate(),
        release: () => writer.settled().then(() => locked.release()),
      };
    } catch (error) {
      await locked.release();
      throw error;
    }
  }

  /** Needs no key, because sealed records are copied as they are. */
  async backup(target?: string): Promise<string> {
    const dump = await this.backend.dump(RUNS_KEPT);
    if (!dump) throw this.notFound();
    if (dump.movedTo) this.decode(dump);
    if (!target) return this.backend.keepBackup();
    if (existsSync(target)) throw new UserError(`${target} exists`, 'Choose another name, or remove it first.');
    writing(target, () => writeDatabase(target, dump));
    return target;
  }

  /**
   * Prepares a dump from another state for this one; `from` decodes it. A key file belongs to one state, so a dump that
   * was sealed with one is sealed again with this state's key. Any other dump is left as it is.
   */
  importDump(dump: StateDump, from: Codec): StateDump {
    return usesKeyFile(dump.keyring) ? this.keys.create().reencode(dump, from) : dump;
  }

  restore(named: string | undefined, options: LockOptions): Promise<Restored> {
    return this.withLock(options, async (locked) => {
      const { name, dump } = await this.findBackup(named);
      const ownKey = existsSync(`${name}.key`) ? undefined : this.backend.keyFile;
      const from = new Keys(`the backup ${name}`, ownKey ?? `${name}.key`).open(dump.keyring);
      try {
        from.decode(dump);
      } catch (error) {
        throw new UserError(`the backup ${name} is damaged: ${messageOf(error)}`, 'Name another one.');
      }
      const current = await this.backend.read().catch(() => undefined);
      await options.admit?.(await this.read().catch(() => EMPTY));
      // A backup that was taken before the state was sealed may hold a secret in plain text, so seal it now.
      const mustSeal = dump.keyring === null && current?.keyring;
      const sealed = mustSeal
        ? this.keys.open(mustSeal).reencode(dump, from)
        : ownKey
          ? dump
          : this.importDump(dump, from);
      // Never reuse a serial. Otherwise a plan that was saved against other contents would look current.
      const serial = Math.max(dump.serial + 1, (current?.serial ?? 0) + 1, Date.now());
      return { source: name, displaced: await locked.restore({ ...sealed, serial }) };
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
    return this.withLock(options, async (locked) => {
      const rows = await this.backend.read();
      if (!rows) throw this.notFound();
      const { codec, snapshot } = this.decode(rows);
      await options.admit?.(snapshot);
      await reseal(this.backend, locked, codec, passphraseCodec(passphrase));
    });
  }

  close(): Promise<void> {
    return this.backend.close();
  }
}
