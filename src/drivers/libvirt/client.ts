import type { Extent } from '../../images/extents.ts';
import { HostError } from '../../support/errors.ts';
import { type Element, parseXml } from '../../support/xml.ts';
import { Channel } from './rpc/channel.ts';
import { connection, type Procedure } from './rpc/procedures.ts';
import type { Target } from './uri.ts';

const AUTH = { none: 0, polkit: 2 } as const;
/** The daemon serves five calls of a connection at a time, with twenty workers in all. */
const SLOW_LANES = 3;
const CALLS_PER_LANE = 4;

async function open(target: Target): Promise<Channel> {
  const channel = new Channel(await target.dial());
  try {
    const methods = await channel.call(connection.authList, undefined);
    if (methods.includes(AUTH.polkit)) await channel.call(connection.authPolkit, undefined);
    else if (methods.length > 0 && !methods.includes(AUTH.none)) {
      throw new HostError('libvirt asks for SASL authentication', 'refused', 'Use a socket that needs none.');
    }
    await channel.call(connection.open, { name: target.name, flags: 0 });
    return channel;
  } catch (error) {
    channel.close();
    throw error;
  }
}

/** A channel that is opened on first use, and again after it was lost. */
class Lane {
  busy = 0;
  private current?: Promise<Channel>;

  constructor(private readonly target: Target) {}

  async channel(): Promise<Channel> {
    const attempt = this.current;
    const channel = await attempt?.catch(() => undefined);
    if (channel && !channel.failure) return channel;
    if (this.current === attempt || !this.current) this.current = open(this.target);
    return this.current;
  }

  async close(): Promise<void> {
    (await this.current?.catch(() => undefined))?.close();
  }
}

export class LibvirtClient {
  private readonly quickLane: Lane;
  private readonly slowLanes: Lane[];
  private hostCapabilities?: Promise<Element>;

  private constructor(private readonly target: Target) {
    this.quickLane = new Lane(target);
    this.slowLanes = Array.from({ length: SLOW_LANES }, () => new Lane(target));
  }

  static async connect(target: Target): Promise<LibvirtClient> {
    const client = new LibvirtClient(target);
    await client.quickLane.channel();
    return client;
  }

  async call<Args, Result>(procedure: Procedure<Args, Result>, args: Args): Promise<Result> {
    const lane = procedure.slow ? this.slowLane() : this.quickLane;
    lane.busy++;
    try {
      return await (await lane.channel()).call(procedure, args);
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
    this.hostCapabilities ??= this.xml(connection.capabilities, undefined);
    return this.hostCapabilities;
  }

  /** On a connection of its own, so that no call queues behind the data. */
  async upload<Args>(procedure: Procedure<Args, void>, args: Args, extents: AsyncIterable<Extent>): Promise<void> {
    const channel = await open(this.target);
    try {
      await channel.upload(procedure, args, extents);
    } finally {
      channel.close();
    }
  }

  async close(): Promise<void> {
    await Promise.all([this.quickLane, ...this.slowLanes].map((lane) => lane.close()));
  }
}
