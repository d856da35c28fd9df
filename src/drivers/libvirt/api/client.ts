import type { Duplex } from 'node:stream';
import type { Extent } from '../../../toolkit/images/extents.ts';
import { HostError } from '../../../util/errors.ts';
import { sleep } from '../../../util/wait.ts';
import { type Element, parseXml } from '../../../util/xml.ts';
import { Reopening } from './reopening.ts';
import { Channel } from './rpc/channel.ts';
import { LibvirtError } from './rpc/errors.ts';
import { connection, type Procedure } from './rpc/procedures.ts';
import type { Transport } from './transports/transport.ts';
import { JOIN_THE_GROUP } from './transports/unix.ts';

const AUTH = { none: 0, polkit: 2 } as const;
/** The daemon serves five calls of a connection at a time, with twenty workers in all. */
const SLOW_LANES = 3;
const CALLS_PER_LANE = 4;
/** Long enough for a daemon to be restarted, as a package upgrade does. */
const RECONNECT_MS = 15_000;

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

class Lane extends Reopening<Channel> {
  busy = 0;
}

export class LibvirtClient {
  private readonly quickLane = new Lane(() => this.open());
  private readonly slowLanes = Array.from({ length: SLOW_LANES }, () => new Lane(() => this.open()));
  private hostCapabilities?: Promise<Element>;
  /** Once the daemon has answered, a failure to connect may be passing. */
  private patient = false;
  /** A TCP connection to a guest, made from the hypervisor. Undefined where guests are reached directly. */
  readonly tunnel: ((host: string, port: number) => Promise<Duplex>) | undefined;

  private constructor(
    private readonly transport: Transport,
    private readonly name: string,
    private readonly signal: AbortSignal,
  ) {
    this.tunnel = transport.tunnel;
  }

  static async connect(transport: Transport, name: string, signal: AbortSignal): Promise<LibvirtClient> {
    const client = new LibvirtClient(transport, name, signal);
    try {
      await client.quickLane.get();
      return client;
    } catch (error) {
      await client.close();
      throw error;
    }
  }

  private async open(): Promise<Channel> {
    for (const giveUpAt = Date.now() + RECONNECT_MS; ; await sleep(250, this.signal)) {
      let channel: Channel | undefined;
      try {
        channel = new Channel(await this.transport.dial(), this.transport.oneFrameAtATime);
        await logIn(channel, this.name);
        this.patient = true;
        return channel;
      } catch (error) {
        channel?.close();
        if (this.patient && Date.now() < giveUpAt && error instanceof HostError) continue;
        this.patient = false;
        // A host that is out of reach has refused nothing: what is half made stays pending, and is not tainted.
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

  /** A stream has a connection of its own, so that no call queues behind the data. */
  private async streaming<T>(work: (channel: Channel) => Promise<T>): Promise<T> {
    const channel = await this.open();
    try {
      return await work(channel);
    } finally {
      channel.close();
    }
  }

  callAtLength<Args, Result>(procedure: Procedure<Args, Result>, args: Args, signal: AbortSignal): Promise<Result> {
    return this.streaming((channel) => channel.callAtLength(procedure, args, signal));
  }

  upload<Args>(procedure: Procedure<Args, void>, args: Args, extents: AsyncIterable<Extent>): Promise<void> {
    return this.streaming((channel) => channel.upload(procedure, args, extents));
  }

  /** `consume` gets the bytes in order, and throws to stop. The stream must not be sparse. */
  download<Args>(procedure: Procedure<Args, void>, args: Args, consume: (data: Buffer) => void): Promise<void> {
    return this.streaming((channel) => channel.download(procedure, args, consume));
  }

  async close(): Promise<void> {
    this.patient = false;
    await Promise.all([this.quickLane, ...this.slowLanes].map((lane) => lane.close()));
    await this.transport.close?.();
  }
}
