import type { Duplex } from 'node:stream';
import type { Extent } from '../../../toolkit/images/extents.ts';
import { HostError } from '../../../util/errors.ts';
import { Semaphore } from '../../../util/semaphore.ts';
import { MiB } from '../../../util/units.ts';
import { orAbort, sleep } from '../../../util/wait.ts';
import { type Element, parseXml } from '../../../util/xml.ts';
import { Reconnecting } from './reconnecting.ts';
import { Channel } from './rpc/channel.ts';
import { LibvirtError } from './rpc/errors.ts';
import { connection, type Procedure } from './rpc/procedures.ts';
import type { MigrationSettings } from './settings.ts';
import type { Transport } from './transports/transport.ts';
import { JOIN_THE_GROUP } from './transports/unix.ts';

const AUTH = { none: 0, polkit: 2 } as const;
/** By default the daemon runs five calls per connection, and twenty in all. These limits stay below both. */
const SLOW_LANES = 3;
const CALLS_PER_LANE = 4;
/** Long enough for a daemon to be restarted, as a package upgrade does. */
const RECONNECT_MS = 15_000;

/** These daemons never free the request slot of a hole, and so stop reading after five. Ubuntu 24.04 has 10.0.0. */
const HANGS_ON_HOLES = { after: 9_000_000, before: 10_001_000 };

/** On such a daemon, a hole of this size is worth a new connection. */
const LARGE_HOLE_BYTES = 16 * MiB;

/** Yields small holes as zeroes, and stops after the first large one. It leaves `extents` open. */
async function* upToLargeHole(extents: AsyncIterator<Extent>, sent: { bytes: number }): AsyncGenerator<Extent> {
  const zeroes = Buffer.alloc(MiB);
  for (let next = await extents.next(); !next.done; next = await extents.next()) {
    const extent = next.value;
    const isLargeHole = !extent.data && extent.length >= LARGE_HOLE_BYTES;
    sent.bytes += extent.length;
    if (extent.data || isLargeHole) yield extent;
    if (isLargeHole) return;
    for (let at = 0; !extent.data && at < extent.length; at += MiB) {
      const data = zeroes.subarray(0, extent.length - at);
      yield { offset: extent.offset + at, length: data.length, data };
    }
  }
}

async function logIn(channel: Channel, name: string): Promise<void> {
  const methods = await channel.call(connection.authList, undefined);
  if (methods.includes(AUTH.polkit)) {
    await channel.call(connection.authPolkit, undefined).catch((error: unknown) => {
      throw error instanceof LibvirtError ? new HostError(error.message, 'refused', JOIN_THE_GROUP) : error;
    });
  } else if (methods.length > 0 && !methods.includes(AUTH.none)) {
    throw new HostError(
      'libvirt asks for SASL authentication, which vmctl lacks',
      'refused',
      'Connect with +ssh or +tls.',
    );
  }
  await channel.call(connection.open, { name, flags: 0 });
}

/** One connection to the daemon, and the number of calls under way on it. */
class Lane extends Reconnecting<Channel> {
  busy = 0;
}

/** The connections to one daemon. Slow calls get their own, so that quick calls do not queue behind them. */
export class LibvirtClient {
  private readonly quickLane = new Lane(() => this.open());
  private readonly slowLanes = Array.from({ length: SLOW_LANES }, () => new Lane(() => this.open()));
  /** Every open connection, including those that are logging in or carrying a transfer. */
  private readonly channels = new Set<Channel>();
  private isClosed = false;
  private uri?: string;
  private version?: number;
  private hostCapabilities?: Promise<Element>;
  /** Set once the daemon has answered. A failure to connect is then retried, since it may just be restarting. */
  private hasConnected = false;
  /** Opens a TCP connection to a guest from the hypervisor. Undefined where guests are reached directly. */
  readonly tunnel: Transport['tunnel'];
  migration: MigrationSettings = {};
  /** The provider has `verify_copies: all`. */
  comparesAll = false;
  /** Work on files outside the pools takes turns, since each starts and stops a pool. */
  readonly folderPools = new Semaphore(1);

  private constructor(
    private readonly transport: Transport,
    /** The URI as the daemon's own machine knows it, such as qemu:///system. */
    readonly name: string,
    private readonly signal: AbortSignal,
  ) {
    this.tunnel = transport.tunnel;
  }

  static async connect(transport: Transport, name: string, signal: AbortSignal): Promise<LibvirtClient> {
    const client = new LibvirtClient(transport, name, signal);
    try {
      await orAbort(client.quickLane.get(), signal);
      return client;
    } catch (error) {
      await client.close();
      throw error;
    }
  }

  /** Whether the daemon is a user's own, without root's rights. */
  get isSession(): boolean {
    return /\/session(\?|$)/.test(this.name);
  }

  private async dial(): Promise<Channel> {
    if (this.isClosed) throw new HostError('the connection to libvirt was closed', 'unknown');
    const socket = await this.transport.dial();
    const channel = new Channel(socket, this.transport.oneFrameAtATime);
    this.channels.add(channel);
    socket.once('close', () => this.channels.delete(channel));
    if (this.isClosed) channel.close();
    return channel;
  }

  private async open(): Promise<Channel> {
    for (const giveUpAt = Date.now() + RECONNECT_MS; ; await sleep(250, this.signal)) {
      let channel: Channel | undefined;
      try {
        channel = await this.dial();
        await logIn(channel, this.name);
        this.hasConnected = true;
        return channel;
      } catch (error) {
        channel?.close();
        if (this.hasConnected && Date.now() < giveUpAt && error instanceof HostError) continue;
        this.hasConnected = false;
        // An unreachable host has refused nothing, so report `unknown`: a half-created object stays pending, not
        // tainted.
        throw error instanceof HostError ? new HostError(error.message, 'unknown', error.remedy) : error;
      }
    }
  }

  async call<Args, Result>(procedure: Procedure<Args, Result>, args: Args): Promise<Result> {
    const lane = procedure.slow ? this.slowLane() : this.quickLane;
    lane.busy++;
    try {
      return await (await lane.get()).call(procedure, args);
    } finally {
      lane.busy--;
    }
  }

  private slowLane(): Lane {
    return (
      this.slowLanes.find(({ busy }) => busy < CALLS_PER_LANE) ??
      this.slowLanes.reduce((a, b) => (b.busy < a.busy ? b : a))
    );
  }

  async xml<Args>(procedure: Procedure<Args, string>, args: Args): Promise<Element> {
    return parseXml(await this.call(procedure, args));
  }

  capabilities(): Promise<Element> {
    this.hostCapabilities ??= this.xml(connection.capabilities, undefined).catch((error: unknown) => {
      this.hostCapabilities = undefined;
      throw error;
    });
    return this.hostCapabilities;
  }

  /** The URI as the daemon spells it, such as qemu:///system. */
  async daemonUri(): Promise<string> {
    this.uri ??= await this.call(connection.uri, undefined);
    return this.uri;
  }

  /** Runs `work` on a connection of its own, so that other calls do not queue behind a transfer or a long copy. */
  async onOwnConnection<T>(work: (channel: Channel) => Promise<T>): Promise<T> {
    const channel = await this.open();
    try {
      return await work(channel);
    } finally {
      channel.close();
    }
  }

  callWithoutTimeout<Args, Result>(
    procedure: Procedure<Args, Result>,
    args: Args,
    signal: AbortSignal,
  ): Promise<Result> {
    return this.onOwnConnection((channel) => channel.callWithoutTimeout(procedure, args, signal));
  }

  /** An extent without data is sent as a hole, so the stream must then be sparse. */
  async upload<Args extends { offset: number; length: number }>(
    procedure: Procedure<Args, void>,
    args: Args,
    extents: AsyncIterable<Extent>,
  ): Promise<void> {
    this.version ??= await this.call(connection.version, undefined);
    if (this.version <= HANGS_ON_HOLES.after || this.version >= HANGS_ON_HOLES.before)
      return this.onOwnConnection((channel) => channel.upload(procedure, args, extents));
    const [rest, sent] = [extents[Symbol.asyncIterator](), { bytes: 0 }];
    try {
      for (let before = -1; before < sent.bytes && sent.bytes < args.length; ) {
        before = sent.bytes;
        const part = { ...args, offset: args.offset + before, length: args.length - before };
        await this.onOwnConnection((channel) => channel.upload(procedure, part, upToLargeHole(rest, sent)));
      }
    } finally {
      await rest.return?.();
    }
  }

  async attach<Args>(procedure: Procedure<Args, void>, args: Args): Promise<Duplex> {
    const channel = await this.open();
    return channel.attach(procedure, args).catch((error: unknown) => {
      channel.close();
      throw error;
    });
  }

  /** Downloads something small. */
  async bytes<Args>(procedure: Procedure<Args, unknown>, args: Args): Promise<Buffer> {
    const chunks: Buffer[] = [];
    for await (const { data, length } of this.download(procedure, args))
      chunks.push(data ? Buffer.from(data) : Buffer.alloc(length));
    return Buffer.concat(chunks);
  }

  /** The daemon sends no faster than the extents are taken, and each overwrites the last. A sparse stream has holes. */
  async *download<Args>(procedure: Procedure<Args, unknown>, args: Args): AsyncGenerator<Extent> {
    const channel = await this.open();
    try {
      yield* channel.download(procedure, args);
    } finally {
      channel.close();
    }
  }

  async close(): Promise<void> {
    this.hasConnected = false;
    this.isClosed = true;
    for (const channel of this.channels) channel.close();
    await this.transport.close?.();
  }
}
