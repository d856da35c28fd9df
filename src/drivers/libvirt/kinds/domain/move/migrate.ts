/**
 * Migrates a running domain with its disks. vmctl makes each call of the protocol itself, and the guest arrives paused,
 * so it runs on the target only after the takeover. If vmctl is killed before the end of Finish, the target ends its QEMU
 * with the connection. The source then runs on, or stays paused if it had sent everything.
 */
import { isIPv6 } from 'node:net';
import { progressMeter } from '../../../../../toolkit/images/progress.ts';
import { HostError } from '../../../../../util/errors.ts';
import { tolerating } from '../../../../../util/tolerate.ts';
import { afterGrace, GRACE_MS, orAbort, sleep } from '../../../../../util/wait.ts';
import { type Element, parseXml, serialise } from '../../../../../util/xml.ts';
import type { Channel } from '../../../api/rpc/channel.ts';
import { LibvirtError, unlessRefused } from '../../../api/rpc/errors.ts';
import type { Parameter } from '../../../api/rpc/parameters.ts';
import { type DomainHandle, domains, migration } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import { stallStateOf } from '../power.ts';
import { define, handleOf, readDefinition } from '../xml/definition.ts';
import type { DomainCopyContext } from './contexts.ts';
import { convergenceJudge, describeMemory, type JobStatistics } from './convergence.ts';
import { type FileMap, labelled, retarget } from './definition.ts';
import { withArriving } from './spare.ts';

const FLAG = {
  live: 1,
  paused: 1 << 5,
  copyDisks: 1 << 6,
  /** The source takes no other change from Begin to Confirm. */
  protect: 1 << 8,
  autoConverge: 1 << 13,
  tls: 1 << 16,
  /** A guest's write waits for the target, so the disks converge however much it writes. */
  synchronousWrites: 1 << 18,
} as const;
export const OLDEST_LIBVIRT = 8_000_000;
const NO_COOKIE = Buffer.alloc(0);
const WATCH_EVERY_MS = 500;

interface Request {
  readonly parameters: Parameter[];
  readonly flags: number;
}

/** What every phase is told. `disks` are the targets, such as vda, of those to send. */
export function requestFor({ client }: Host, disks: readonly string[]): Request {
  const { migration_tls = true } = client.migration;
  return {
    parameters: disks.map((target) => ['migrate_disks', target]),
    flags:
      FLAG.live |
      FLAG.paused |
      (disks.length > 0 ? FLAG.copyDisks | FLAG.synchronousWrites : 0) |
      (migration_tls ? FLAG.tls : 0),
  };
}

/** Undefined if the domain has no job. */
export async function jobOf({ client }: Host, domain: DomainHandle): Promise<JobStatistics | undefined> {
  const job = await unlessRefused(client.call(migration.job, { domain, flags: 0 }));
  return job?.type ? Object.fromEntries(job.parameters) : undefined;
}

function explain(error: unknown, address: string): unknown {
  if (!(error instanceof LibvirtError)) return error;
  const remedy = /tls|certificate|credentials|\.pem/i.test(error.message)
    ? `Give QEMU certificates from one CA on both hosts, the target's for ${address}. On a network that you trust, "migration_tls: false" does without.`
    : /connect|resol|route|unreachable/i.test(error.message)
      ? `The source must reach ${address} on ports 49152 to 49215. Correct migration_address, or remove it to move with a restart.`
      : 'Apply to try again. Without migration_address on the provider, it moves with a restart.';
  return new HostError(error.message, 'refused', remedy);
}

const unlessHostFails = (work: Promise<unknown>) => tolerating((error) => error instanceof HostError, work);

class Migration {
  private readonly domain: DomainHandle;
  private readonly address: string;
  private cookie: Buffer = NO_COOKIE;
  /** The source has a job of ours, and no call is working on it. A Perform that fails ends the job by itself. */
  private awaitsConfirm = false;

  constructor(
    private readonly context: DomainCopyContext,
    private readonly from: Channel,
    private readonly to: Channel,
    private readonly request: Request,
  ) {
    this.domain = handleOf(context.source);
    this.address = context.client.migration.migration_address ?? '';
  }

  private onSource(...more: Parameter[]) {
    const { parameters, flags } = this.request;
    const own = FLAG.protect | FLAG.autoConverge;
    return { domain: this.domain, cookie: this.cookie, parameters: [...parameters, ...more], flags: flags | own };
  }

  private onTarget(...more: Parameter[]) {
    const { parameters, flags } = this.request;
    return { cookie: this.cookie, parameters: [...parameters, ...more], flags };
  }

  /** Leaves both paused, with the same memory and disks. `beforeFinish` runs once all is sent, and may still call it off. */
  async transfer(adapt: (running: Element) => Promise<Element>, beforeFinish: () => Promise<void>): Promise<void> {
    const { from, to, address } = this;
    try {
      const begun = await from.call(migration.begin, this.onSource());
      this.cookie = begun.cookie;
      this.awaitsConfirm = true;
      const xml = serialise(await adapt(parseXml(begun.xml)));
      const uri = `tcp://${isIPv6(address) ? `[${address}]` : address}`;
      const prepared = await to.call(migration.prepare, this.onTarget(['destination_xml', xml], ['migrate_uri', uri]));
      this.cookie = prepared.cookie;
      try {
        this.cookie = await this.perform(prepared.uri ?? uri);
        await beforeFinish();
      } catch (error) {
        throw await this.cancelOnTarget(error);
      }
      this.cookie = (await this.finish(false)).cookie;
    } catch (error) {
      throw explain(error, address);
    }
  }

  private finish(cancelled: boolean) {
    const request = this.onTarget(['destination_name', this.context.spec.name]);
    return this.to.call(migration.finish, { ...request, cancelled: Number(cancelled) });
  }

  /** Returns the better error. If the target's QEMU has died, only the target knows why. */
  private async cancelOnTarget(cause: unknown): Promise<unknown> {
    this.cookie = NO_COOKIE;
    const answer = await orAbort(this.finish(true), afterGrace(this.context.signal)).catch((error: unknown) => error);
    const knowsMore = answer instanceof LibvirtError && /qemu/i.test(answer.message);
    return cause instanceof LibvirtError && knowsMore ? answer : cause;
  }

  private async perform(uri: string): Promise<Buffer> {
    const { source, signal } = this.context;
    const request = { ...this.onSource(['migrate_uri', uri]), peer: undefined };
    const ended = new AbortController();
    this.awaitsConfirm = false;
    const sending = this.from.callWithoutTimeout(migration.perform, request, afterGrace(signal)).then((cookie) => {
      this.awaitsConfirm = true;
      return cookie;
    });
    try {
      return await Promise.race([sending, this.watch(AbortSignal.any([signal, ended.signal]))]);
    } catch (error) {
      if (!(error instanceof LibvirtError)) await unlessHostFails(source.client.call(migration.abort, this.domain));
      await orAbort(sending, AbortSignal.timeout(GRACE_MS)).catch(() => undefined);
      throw error;
    } finally {
      ended.abort();
    }
  }

  /** Shows the progress, until `signal` aborts or the migration has to be given up. */
  private async watch(signal: AbortSignal): Promise<never> {
    const { source, progress } = this.context;
    const judge = convergenceJudge(this.domain.name);
    let showDisks: ((bytes: number) => void) | undefined;
    for (;;) {
      await sleep(WATCH_EVERY_MS, signal);
      const job = (await orAbort(jobOf(source, this.domain), signal)) ?? {};
      if (job.memory_total) progress(describeMemory(job));
      else if (job.disk_total) {
        showDisks ??= progressMeter(job.disk_total, (text) => progress(`disks: ${text}`), job.disk_processed);
        showDisks(job.disk_processed ?? 0);
      }
      const hopeless = judge(job);
      if (hopeless) throw hopeless;
    }
  }

  /** Ends the QEMU of the source, whose definition stays. If `cancelled`, the source runs on instead. */
  async confirm(cancelled: boolean): Promise<void> {
    if (!this.awaitsConfirm) return;
    const cookie = cancelled ? NO_COOKIE : this.cookie;
    await this.from.call(migration.confirm, { ...this.onSource(), cookie, cancelled: Number(cancelled) });
  }
}

/** `copy` is defined, and its disks are empty. A guest that was paused arrives paused. */
export function migrate(
  context: DomainCopyContext,
  copy: DomainHandle,
  files: FileMap,
  disks: readonly string[],
  onceSent: () => Promise<void>,
) {
  const { source, client } = context;
  const run = async (from: Channel, to: Channel) => {
    const job = new Migration(context, from, to, requestFor(context, disks));
    const wasPaused = await stallStateOf(source, handleOf(source));
    const stored = await readDefinition(context, copy);
    let mayHaveRun = false;
    const takeOver = async () => {
      mayHaveRun = true;
      await define(context, withArriving(stored, false));
      if (wasPaused) return;
      await client.call(domains.resume, copy).catch(async (error: unknown) => {
        if (!(error instanceof LibvirtError)) throw error;
        // The guest has not run here, and its memory is still on the source.
        await define(context, withArriving(stored, true));
        mayHaveRun = false;
        throw error;
      });
    };
    // After Finish the copy outlives this run, and somebody can resume it.
    const beforeFinish = async () => {
      await onceSent();
      await context.expectTakeover();
    };
    try {
      await context.step('migrate', () =>
        job.transfer((xml) => retarget(context, labelled(xml, source.object), files), beforeFinish),
      );
      await context.step('take over', takeOver);
    } catch (error) {
      if (!mayHaveRun) await unlessHostFails(job.confirm(true));
      throw error;
    }
    await source.step('end migration', () => job.confirm(false));
  };
  return source.client.onOwnConnection((from) => client.onOwnConnection((to) => run(from, to)));
}
