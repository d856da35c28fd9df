import { Duplex } from 'node:stream';
import type { Extent } from '../../../../toolkit/images/extents.ts';
import { HostError, messageOf } from '../../../../util/errors.ts';
import { KiB, MiB } from '../../../../util/units.ts';
import { TimedOut } from '../../../../util/wait.ts';
import { LibvirtError } from './errors.ts';
import { Inbox } from './inbox.ts';
import { type Procedure, remoteError, streamHole } from './procedures.ts';
import { type Codec, malformed, Reader } from './xdr.ts';

const PROGRAM = 0x20008086;
const HEADER_BYTES = 28;
const LARGEST_FRAME_BYTES = 32 * MiB + 4;
/** The size of a stream packet. For a larger one the daemon maps fresh memory each time, which doubles its work. */
const PACKET_BYTES = 256 * KiB;
const TYPE = { call: 0, reply: 1, stream: 3, hole: 6 } as const;
const STATUS = { ok: 0, error: 1, more: 2 } as const;
const QUICK_MS = 120_000;
const SLOW_MS = 600_000;

interface Waiter {
  resolve(body: Buffer): void;
  reject(error: unknown): void;
}

function encode<T>(codec: Codec<T>, value: T): Buffer {
  const parts: Buffer[] = [];
  codec.write(value, parts);
  return Buffer.concat(parts);
}

const isStreamData = (header: Buffer) =>
  header.readUInt32BE(4) === PROGRAM &&
  header.readUInt32BE(16) === TYPE.stream &&
  header.readUInt32BE(24) === STATUS.more;

/** One connection to a daemon. Calls are pipelined, and replies are matched by serial number. */
export class Channel {
  private readonly waiters = new Map<string, Waiter>();
  /** The start of a frame, and the number of bytes that it lacks. */
  private readonly chunks: Buffer[] = [];
  private missing = 0;
  /** The bytes still to come of a frame that carries the data of a stream. */
  private dataLeft = 0;
  private nextSerial = 0;
  private failure?: HostError;
  private lastWrite: Promise<void> = Promise.resolve();
  private onData?: (data: Buffer) => void;
  private onHole?: (length: number) => void;

  constructor(
    private readonly socket: Duplex,
    private readonly oneFrameAtATime = false,
  ) {
    const lost = (why: string) =>
      this.fail(
        new HostError(`the connection to libvirt was lost: ${why}`, 'unknown', 'Check the daemon, then apply again.'),
      );
    socket.on('error', (error) => (error instanceof HostError ? this.fail(error) : lost(messageOf(error))));
    socket.on('close', () => lost('it was closed'));
    socket.on('data', (chunk: Buffer) => {
      try {
        this.receive(chunk);
      } catch (error) {
        this.fail(error instanceof HostError ? error : malformed(messageOf(error)));
      }
    });
    socket.resume();
  }

  get closed(): boolean {
    return this.failure !== undefined;
  }

  /** Fails the calls that are under way. */
  close(): void {
    this.fail(new HostError('the connection to libvirt was closed', 'unknown'));
  }

  private fail(error: HostError): void {
    this.failure ??= error;
    this.socket.destroy();
    for (const waiter of this.waiters.values()) waiter.reject(this.failure);
  }

  /** The data of a stream is passed on as it comes, since joining it into frames would take longer than all the rest. */
  private passOn(bytes: Buffer): Buffer {
    const data = bytes.subarray(0, this.dataLeft);
    this.dataLeft -= data.length;
    if (data.length > 0) this.onData?.(data);
    return bytes.subarray(data.length);
  }

  /** The transport may overwrite `chunk` afterwards, so whatever is kept is copied. */
  private receive(chunk: Buffer): void {
    let bytes = this.dataLeft > 0 ? this.passOn(chunk) : chunk;
    if (this.missing > 0) {
      this.chunks.push(Buffer.from(bytes));
      this.missing -= bytes.length;
      if (this.missing > 0) return;
      bytes = Buffer.concat(this.chunks.splice(0));
    }
    while (bytes.length > 0) {
      const length = bytes.length < HEADER_BYTES ? HEADER_BYTES : bytes.readUInt32BE(0);
      if (length < HEADER_BYTES || length > LARGEST_FRAME_BYTES) throw malformed(`a frame claims ${length} bytes`);
      if (length > HEADER_BYTES && isStreamData(bytes)) {
        this.dataLeft = length - HEADER_BYTES;
        bytes = this.passOn(bytes.subarray(HEADER_BYTES));
      } else if (bytes.length >= length) {
        this.deliver(bytes.subarray(0, length));
        bytes = bytes.subarray(length);
      } else {
        this.chunks.push(Buffer.from(bytes));
        this.missing = length - bytes.length;
        return;
      }
    }
  }

  private deliver(frame: Buffer): void {
    if (frame.readUInt32BE(4) !== PROGRAM) return;
    const [type, serial, status] = [frame.readUInt32BE(16), frame.readUInt32BE(20), frame.readUInt32BE(24)];
    const body = frame.subarray(HEADER_BYTES);
    const waiter = this.waiters.get(`${type} ${serial}`);
    if (isStreamData(frame)) this.onData?.(body);
    if (type === TYPE.hole) this.onHole?.(streamHole.read(new Reader(body)).length);
    if (status === STATUS.ok) waiter?.resolve(Buffer.from(body));
    if (status !== STATUS.error) return;
    const { code, message } = remoteError.read(new Reader(body));
    waiter?.reject(new LibvirtError(code, message ?? `error ${code}`));
  }

  private send(procedure: number, type: number, serial: number, status: number, body: Buffer): Promise<void> {
    const header = Buffer.allocUnsafe(HEADER_BYTES);
    for (const [at, word] of [HEADER_BYTES + body.length, PROGRAM, 1, procedure, type, serial, status].entries()) {
      header.writeUInt32BE(word, at * 4);
    }
    // Write errors are ignored here: a failed write closes the socket, which rejects every waiting call.
    const write = () =>
      new Promise<void>((resolve) => {
        // Cork the socket, so that the frames of one turn of the event loop share a system call.
        if (!this.socket.writableCorked) {
          this.socket.cork();
          process.nextTick(() => this.socket.uncork());
        }
        this.socket.write(header);
        this.socket.write(body, () => resolve());
      });
    this.lastWrite = this.oneFrameAtATime ? this.lastWrite.then(write) : write();
    return this.lastWrite;
  }

  private expect(type: number, serial: number): Promise<Buffer> {
    const key = `${type} ${serial}`;
    return new Promise<Buffer>((resolve, reject) => {
      if (this.failure) reject(this.failure);
      this.waiters.set(key, { resolve, reject });
    }).finally(() => this.waiters.delete(key));
  }

  /** On a timeout the whole connection is failed, because the daemon has stopped serving it. */
  private async within<T>(ms: number, work: Promise<T>): Promise<T> {
    const timer = setTimeout(
      () => this.fail(new TimedOut('a call to libvirt', ms, 'Check the daemon, then apply again.')),
      ms,
    );
    try {
      return await work;
    } finally {
      clearTimeout(timer);
    }
  }

  async call<Args, Result>(
    procedure: Procedure<Args, Result>,
    args: Args,
    serial = this.nextSerial++,
  ): Promise<Result> {
    const body = encode(procedure.args, args);
    const reply = this.expect(TYPE.reply, serial);
    void this.send(procedure.number, TYPE.call, serial, STATUS.ok, body);
    return procedure.result.read(new Reader(await this.within(procedure.slow ? SLOW_MS : QUICK_MS, reply)));
  }

  /** For a call whose duration grows with its data, such as a copy. Only `signal` ends the wait. */
  async callWithoutTimeout<Args, Result>(
    procedure: Procedure<Args, Result>,
    args: Args,
    signal: AbortSignal,
  ): Promise<Result> {
    signal.throwIfAborted();
    const serial = this.nextSerial++;
    const reply = this.expect(TYPE.reply, serial);
    const abort = () => this.waiters.get(`${TYPE.reply} ${serial}`)?.reject(signal.reason);
    signal.addEventListener('abort', abort, { once: true });
    void this.send(procedure.number, TYPE.call, serial, STATUS.ok, encode(procedure.args, args));
    return procedure.result.read(new Reader(await reply.finally(() => signal.removeEventListener('abort', abort))));
  }

  /** Waits for a write, but rejects if the connection fails: a lost SSH channel never confirms its last write. */
  private async written(write: Promise<void>): Promise<void> {
    const lost = this.expect(TYPE.call, -1);
    void write.then(() => this.waiters.get(`${TYPE.call} -1`)?.resolve(Buffer.alloc(0)));
    await lost;
  }

  /**
   * Offsets count from the start of the stream. `data` is overwritten once the next extent is requested. Use the channel
   * for nothing else, and close it afterwards.
   */
  async *download<Args>(procedure: Procedure<Args, unknown>, args: Args): AsyncGenerator<Extent> {
    const serial = this.nextSerial++;
    const inbox = new Inbox();
    let hasEnded = false;
    let failure: unknown;
    let wake = () => {};
    this.onHole = (length) => {
      inbox.addHole(length);
      wake();
    };
    this.onData = (data) => {
      hasEnded ||= data.length === 0;
      inbox.add(data);
      if (inbox.isFull) this.socket.pause();
      wake();
    };
    this.expect(TYPE.stream, serial).then(
      () => this.onData?.(Buffer.alloc(0)),
      (error: unknown) => {
        failure = error;
        wake();
      },
    );
    await this.call(procedure, args, serial);
    for (;;) {
      const taken = inbox.take();
      this.socket.resume();
      if (taken.length > 0) yield* taken;
      else if (hasEnded) return;
      else if (failure) throw failure;
      else await this.within(QUICK_MS, new Promise<void>((resolve) => (wake = resolve)));
    }
  }

  /** A stream in both directions, which has the channel to itself, and closes it. */
  async attach<Args>(procedure: Procedure<Args, void>, args: Args): Promise<Duplex> {
    const serial = this.nextSerial++;
    const stream = new Duplex({
      read: () => void this.socket.resume(),
      write: (data: Buffer, _, done) =>
        void this.send(procedure.number, TYPE.stream, serial, STATUS.more, data).then(() => done()),
      destroy: (error, done) => {
        this.close();
        done(error);
      },
    }).on('error', () => {});
    this.onData = (data) => stream.push(data.length > 0 ? Buffer.from(data) : null) || this.socket.pause();
    this.expect(TYPE.stream, serial).then(
      () => stream.push(null),
      // libvirt aborts the stream when the domain stops.
      (error: HostError) => (error instanceof LibvirtError ? stream.push(null) : stream.destroy(error)),
    );
    await this.call(procedure, args, serial);
    return stream;
  }

  /** Each extent is written before the next is asked for. If this throws, close the channel: that aborts the stream. */
  async upload<Args>(procedure: Procedure<Args, void>, args: Args, extents: AsyncIterable<Extent>): Promise<void> {
    const serial = this.nextSerial++;
    await this.call(procedure, args, serial);
    const ended = this.expect(TYPE.stream, serial);
    let refusal: unknown;
    ended.catch((error: unknown) => {
      refusal = error;
    });
    for await (const { data, length } of extents) {
      if (refusal) throw refusal;
      const sendMore = (type: number, body: Buffer) => this.send(procedure.number, type, serial, STATUS.more, body);
      if (!data) void sendMore(TYPE.hole, encode(streamHole, { length, flags: 0 }));
      else
        for (let at = 0; at < length; at += PACKET_BYTES)
          void sendMore(TYPE.stream, data.subarray(at, at + PACKET_BYTES));
      await this.within(QUICK_MS, this.written(this.lastWrite));
    }
    void this.send(procedure.number, TYPE.stream, serial, STATUS.ok, Buffer.alloc(0));
    await this.within(SLOW_MS, ended);
  }
}
