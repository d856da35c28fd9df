import pg from 'pg';
import { formatDuration } from '../../util/units.ts';
import type { Server } from './url.ts';

const SHORTEST_QUERY_TIMEOUT_MS = 15_000;
const GOODBYE_MS = 1000;

export type Query = <Row = unknown>(text: string, values?: unknown[]) => Promise<Row[]>;

/** One connection to the server. Each wait has a deadline for the whole reply, and `destroy` ends them all. */
export class Connection {
  private readonly client: pg.Client;
  private readonly queryMs: number;

  constructor(
    private readonly server: Server,
    onError: (error: Error) => void = () => {},
  ) {
    this.queryMs = Math.max(server.leaseMs, SHORTEST_QUERY_TIMEOUT_MS);
    this.client = new pg.Client({ ...server.config, keepAlive: true }).on('error', onError);
    // Without any options, pg would send PGOPTIONS, whose settings are in `server.settings` already.
    Object.assign(Reflect.get(this.client, 'connectionParameters'), { options: server.config.options });
  }

  private async within<T>(ms: number, what: string, work: Promise<T>): Promise<T> {
    let timer: NodeJS.Timeout | undefined;
    const expired = new Promise<never>((_, reject) => {
      timer = setTimeout(() => {
        reject(new Error(`${what} timed out after ${formatDuration(ms)}`));
        this.destroy();
      }, ms);
    });
    return Promise.race([work, expired]).finally(() => clearTimeout(timer));
  }

  /** Covers the name lookup, TCP, TLS and the login. */
  async open(): Promise<void> {
    await this.within(this.server.connectMs, 'connecting', this.client.connect());
  }

  readonly query: Query = async <Row>(text: string, values?: unknown[]) =>
    (await this.within(this.queryMs, 'a query', this.client.query(text, values))).rows as Row[];

  /** The id of the server process that answers this query. */
  async serverPid(): Promise<number | undefined> {
    return (await this.query<{ pid: number }>('SELECT pg_backend_pid() AS pid'))[0]?.pid;
  }

  /** At login, a pooler announces a process id of its own invention. */
  async isPooled(): Promise<boolean> {
    return (await this.serverPid()) !== Reflect.get(this.client, 'processID');
  }

  destroy(): void {
    this.client.connection.stream.destroy();
  }

  async close(): Promise<void> {
    await this.within(GOODBYE_MS, 'closing', this.client.end()).catch(() => undefined);
  }
}
