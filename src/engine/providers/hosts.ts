import { setMaxListeners } from 'node:events';
import { concealCredential } from '../../model/redaction.ts';
import type { Client, HostContext, Recorded, Tracked } from '../../sdk/index.ts';
import type { Connection, StoredObject } from '../../state/records.ts';
import { UserError } from '../../util/errors.ts';
import { cached, type JsonObject } from '../../util/json.ts';
import type { NamedLocks } from '../../util/named-locks.ts';
import { GRACE_MS, orAbort } from '../../util/wait.ts';
import type { Catalog } from './catalog.ts';
import { credentialsIn, hostOf, type Providers, sameHost } from './providers.ts';

export interface RunEnvironment {
  readonly locks: NamedLocks;
  /** Aborts with `Interrupted`. */
  readonly signal: AbortSignal;
  notice(message: string): void;
}

/** `--exclude` names its provider. */
export class HostSkipped extends UserError {}

/** Opens each connection on first use. */
export class Hosts {
  private readonly clients = new Map<string, Promise<Client>>();
  private readonly connected = new Map<string, Client>();
  private readonly bulkReads = new Map<string, Promise<unknown>>();
  private readonly shownNotices = new Set<string>();
  private readonly closer = new AbortController();
  /** Aborts once `close` has ended. */
  readonly closed = this.closer.signal;
  isSkipped: (connection: Connection) => boolean = () => false;
  private recordedOn: (connection: Connection) => readonly Recorded[] = () => [];

  constructor(
    private readonly catalog: Catalog,
    private readonly providers: Providers,
    readonly environment: RunEnvironment,
  ) {
    // Every read that is under way listens to it.
    setMaxListeners(0, environment.signal, this.closed);
  }

  private readonly notice = (message: string): void => {
    if (!this.shownNotices.has(message)) this.environment.notice(message);
    this.shownNotices.add(message);
  };

  /** Sets what `HostContext.recorded` answers from. */
  setRecords(records: readonly StoredObject[], lineage: string): void {
    const lists = new Map<string, Recorded[]>();
    this.recordedOn = (connection) =>
      cached(lists, `${connection.provider} ${hostOf(connection)}`, () =>
        records
          // The provider may have a new endpoint for the same host.
          .filter(
            (record) => record.connection.provider === connection.provider || sameHost(record.connection, connection),
          )
          .map((record) => ({ ...track(record, lineage), kind: record.kind, incarnation: record.key })),
      );
  }

  /** For bulk reads that come after a change. */
  forgetReads(): void {
    this.bulkReads.clear();
  }

  /** Contexts with `bulk` set share the results of `once`. All the reads of a plan are bulk reads. */
  async context(connection: Connection, bulk: boolean, signal = this.environment.signal): Promise<HostContext<Client>> {
    if (this.isSkipped(connection)) throw new HostSkipped(`${connection.provider} is left out by --exclude`);
    const name = `${connection.provider} ${hostOf(connection)}`;
    const connect = async () => {
      const settings = this.providers.settingsFor(connection);
      const driver = this.catalog.driver(connection.driver);
      concealCredential(credentialsIn(driver, settings));
      const opened = await driver.connect(settings, this.environment.signal, this.notice);
      this.connected.set(name, opened);
      return opened;
    };
    const client = this.connected.get(name) ?? (await orAbort(cached(this.clients, name, connect), signal));
    return {
      client,
      signal,
      bulk,
      once: <T>(key: string, read: () => Promise<T>) =>
        bulk ? (cached(this.bulkReads, `${name} ${key}`, read) as Promise<T>) : read(),
      recorded: () => this.recordedOn(connection),
      withLocks: (locks, work) => this.environment.locks.hold(locks, signal, work),
      notice: this.notice,
    };
  }

  /** Also ends the calls that nobody waits for any more. A host that does not answer cannot hold this up. */
  async close(): Promise<void> {
    const closing = [...this.clients].flatMap(([name, client]) => {
      const closed = client.then((opened) => opened.close()).catch(() => undefined);
      return this.connected.has(name) ? [closed] : [];
    });
    await orAbort(Promise.all(closing), AbortSignal.timeout(GRACE_MS)).catch(() => undefined);
    this.closer.abort();
  }
}

/** Converts a record to the form that its driver sees. */
export function track(record: StoredObject, lineage: string): Tracked<JsonObject, JsonObject> {
  const { id, address, token, spec, attributes, notes, done, openCalls } = record;
  return {
    id,
    mark: { state: lineage, address, token },
    spec,
    attributes,
    notes,
    done,
    formerSpecs: [record.spec, ...(record.unfinished?.specs ?? [])],
    createOutcomeUnknown: openCalls > 0,
    deleting: record.deleting === true || record.unfinished?.afterDelete === true,
    kept: record.kept !== undefined,
    spare: record.copyOf ? 'copy' : record.movedTo ? 'source' : undefined,
    firstToken: record.firstToken,
    keepsData: record.lifecycle.keepData,
    everReady: record.everReady === true,
    adoptedWith: notes.adopted as JsonObject | undefined,
  };
}
