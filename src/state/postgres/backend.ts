import { UserError } from '../../util/errors.ts';
import { type NamedLocks, namedLocks } from '../../util/named-locks.ts';
import { sleep } from '../../util/wait.ts';
import { type Backend, type LockedBackend, RUNS_KEPT, type StateDump, type StateRows } from '../backend.ts';
import { describeHolder, type Holder } from '../store.ts';
import type { Query } from './connection.ts';
import { LockedStack, OUTLIVED_RESTART } from './locked-stack.ts';
import { prepareTables, versionOf } from './schema.ts';
import { Session } from './session.ts';
import { type Claim, keyOf, listStacks, type StackEntry } from './stacks.ts';
import { keepBackup, readRows, readRuns } from './tables.ts';
import { serverAt } from './url.ts';

const STILL_LOCKS = "EXISTS (SELECT FROM pg_locks WHERE pid = claim.pid AND locktype = 'advisory' AND granted)";

type Wanted = StackEntry & { readonly claim?: Claim };

/** One stack in a database that many stacks and many runners share. */
export class PostgresBackend implements Backend {
  readonly label: string;
  readonly locks: NamedLocks;
  private readonly session: Session;
  private readonly leaseMs: number;
  private readonly hasSearchPath: boolean;

  constructor(
    url: string,
    private readonly stack: string,
    private readonly notice: (message: string) => void,
    interrupt?: AbortSignal,
  ) {
    const server = serverAt(url);
    this.label = `${server.label} (stack ${stack})`;
    this.leaseMs = server.leaseMs;
    this.session = new Session(server, this.label, notice, interrupt);
    this.hasSearchPath = server.settings.has('search_path');
    this.locks = namedLocks(({ name, mode }) => this.session.tryLock({ name: `named ${name}`, mode }));
  }

  /** Finds the key of a named project's stack first. */
  static async open(
    url: string,
    { project, stack, claim }: Wanted,
    notice: (message: string) => void,
    interrupt?: AbortSignal,
  ) {
    if (project === undefined) return new PostgresBackend(url, stack, notice, interrupt);
    const usual = new PostgresBackend(url, `${project}/${stack}`, notice, interrupt);
    const key = await usual
      .reading((query) => keyOf(query, project, stack, claim))
      .catch(async (error: unknown) => {
        await usual.close();
        throw error;
      });
    if (key !== stack) return usual;
    await usual.close();
    return new PostgresBackend(url, stack, notice, interrupt);
  }

  async stacks(): Promise<StackEntry[]> {
    return (await this.reading(listStacks)) ?? [];
  }

  /** Runs `work` in a read-only snapshot. Returns undefined if there are no tables yet: reading never creates them. */
  private reading<T>(work: (query: Query) => Promise<T>): Promise<T | undefined> {
    return this.session.transact(
      async (query) => ((await versionOf(query, this.label)) === 0 ? undefined : work(query)),
      'ISOLATION LEVEL REPEATABLE READ READ ONLY',
    );
  }

  async read(): Promise<StateRows | undefined> {
    const rows = await this.reading((query) => readRows(query, this.stack));
    if (!rows && this.hasSearchPath) await this.session.transact((query) => this.assertNotInDefaultSchema(query));
    return rows;
  }

  /** vmctl 0.1.0 sent `search_path` at login, where a pooler may drop it. Its stack must not look empty now. */
  private async assertNotInDefaultSchema(query: Query): Promise<void> {
    if (!(await this.session.isPooled())) return;
    await query('SET LOCAL search_path TO DEFAULT');
    const [table] = await query("SELECT WHERE has_table_privilege(to_regclass('vmctl_objects'), 'SELECT')");
    const [record] = table ? await query('SELECT FROM vmctl_objects WHERE stack = $1 LIMIT 1', [this.stack]) : [];
    if (!record) return;
    throw new UserError(
      `the state ${this.label} is not in the schema that search_path names, but the default schema has such a stack`,
      "A pooler may have dropped search_path in earlier runs. If that stack is this project's, remove search_path from the options. If not, choose another --stack.",
    );
  }

  dump(runs: number): Promise<StateDump | undefined> {
    return this.reading(async (query) => {
      const rows = await readRows(query, this.stack);
      return rows && { ...rows, runs: await readRuns(query, this.stack, runs) };
    });
  }

  async holder(): Promise<Holder | undefined> {
    const text = `SELECT holder FROM vmctl_claims AS claim WHERE stack = $1 AND (${STILL_LOCKS} OR ${OUTLIVED_RESTART})`;
    return (await this.reading((query) => query<{ holder: Holder }>(text, [this.stack])))?.[0]?.holder;
  }

  async tryLock(holder: Holder, signal: AbortSignal): Promise<LockedBackend | undefined> {
    const { session, stack } = this;
    const tables = await session.runLocking((query) => prepareTables(query, this.label));
    for (let attempt = 0; ; attempt++) {
      const unlock = await session.tryLock({ name: `state ${tables} ${stack}`, mode: 'exclusive' });
      if (!unlock) return this.evictOverdue();
      const locked = new LockedStack(session, stack, holder, this.leaseMs, unlock);
      if (await locked.takeClaim()) return locked;
      await unlock();
      if (attempt === 0) {
        const earlier = describeHolder(await this.holder());
        this.notice(`The database has restarted. Waiting for ${earlier} to come back, or for its lease to end.`);
      }
      await sleep(500, signal);
    }
  }

  /**
   * Disconnects a holder whose lease has expired. The server's timeouts miss one that stopped in the middle of a
   * message. Only a session of the same role is allowed to do this.
   */
  private async evictOverdue(): Promise<undefined> {
    await this.session.run((query) =>
      query(
        `SELECT pg_terminate_backend(pid) FROM vmctl_claims AS claim JOIN pg_stat_activity USING (pid)
         WHERE stack = $1 AND expires < now() AND backend_start < expires AND usename = current_user AND ${STILL_LOCKS}`,
        [this.stack],
      ),
    );
    return undefined;
  }

  async keepBackup(): Promise<string> {
    return `backup-${await this.session.transact((query) => keepBackup(query, this.stack, false))}`;
  }

  /** Backups on the server have no history, so the result has the stack's current history if both use the same key. */
  findBackup(name: string | undefined) {
    return this.reading(async (query) => {
      const [found] = await query<{ id: number; contents: StateRows }>(
        `SELECT id, contents::json FROM vmctl_backups
         WHERE stack = $1 AND coalesce('backup-' || id = $2, NOT displaced) ORDER BY id DESC LIMIT 1`,
        [this.stack, name ?? null],
      );
      if (!found) return undefined;
      const sameKey = (await readRows(query, this.stack))?.keyring === found.contents.keyring;
      const runs = sameKey ? await readRuns(query, this.stack, RUNS_KEPT) : [];
      return { name: `backup-${found.id}`, dump: { ...found.contents, runs } };
    });
  }

  close(): Promise<void> {
    return this.session.close();
  }
}
