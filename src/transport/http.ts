import http, { type ClientRequest, type IncomingHttpHeaders, type IncomingMessage } from 'node:http';
import https from 'node:https';
import { type Duplex, Readable } from 'node:stream';
import { HostError } from '../util/errors.ts';
import { cached } from '../util/json.ts';
import { Semaphore } from '../util/semaphore.ts';
import { KiB, MiB } from '../util/units.ts';
import { orAbort, TimedOut, withDeadline } from '../util/wait.ts';
import { ConnectionError } from './connection-error.ts';
import { describeRoute, dial, proxyRefusal, type Route } from './dial.ts';
import { proxyFor } from './proxy.ts';
import { type TlsSettings, Trust } from './trust.ts';
import type { WebSocketOptions } from './web-socket.ts';

export interface HttpSettings {
  /** Every request goes to this unix socket. */
  readonly socketPath?: string;
  readonly tls?: TlsSettings;
  /** The limit applies to each origin. */
  readonly maxConnections?: number;
  /** For requests that have no `stallMs` of their own. */
  readonly stallMs?: number;
}

export interface HttpRequest {
  readonly method?: string;
  readonly url: string | URL;
  readonly headers?: Readonly<Record<string, string | undefined>>;
  /** A stream is sent chunked, unless a content-length header is given. */
  readonly body?: string | Buffer | AsyncIterable<Buffer>;
  /** The request times out if connecting takes this long, if no bytes move for this long, or if the reply trickles. */
  readonly stallMs?: number;
  /** For transfers and waits. Do not abort a short call that changes a host: its outcome must be recorded. */
  readonly signal?: AbortSignal;
  /** An open connection to the server, such as a tunnel. No proxy is used, and only `signal` limits the reply. */
  readonly connection?: Duplex;
}

export interface HttpResponse<Body> {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: Body;
}

const DEFAULT_STALL_MS = 120_000;
const LARGEST_REPLY_BYTES = 256 * MiB;
/** Common servers drop an idle connection after five seconds. Closing it first avoids sending a request into it. */
const IDLE_MS = 3000;
const SLOWEST_REPLY_BYTES_PER_SECOND = KiB;
const STALL_REMEDY = 'Check the server and any proxy, then try again.';

type Stream = HttpResponse<AsyncIterable<Buffer>> & { cancel(): void };

/** Node's agents only keep the idle connections. A request that needs a new one opens it with its own `open`. */
function newPool(Agent: typeof http.Agent): http.Agent {
  const createConnection = ({ open }: { open(): Promise<Duplex> }, done: (error: unknown, socket?: Duplex) => void) =>
    void open().then((socket) => done(null, socket), done);
  return Object.assign(new Agent({ keepAlive: true, timeout: IDLE_MS }), { createConnection });
}

/** Calls `onStall` if nothing moves for `ms`, or if a reply that has begun only trickles for that long. */
function watchForStall(outgoing: ClientRequest, ms: number, onStall: () => void): void {
  outgoing.once('socket', (socket) => {
    const start = socket.bytesRead;
    let last = start;
    const timer = setInterval(() => {
      if (last > start && socket.bytesRead - last < (SLOWEST_REPLY_BYTES_PER_SECOND * ms) / 1000) onStall();
      last = socket.bytesRead;
    }, ms);
    outgoing.setTimeout(ms, onStall).once('close', () => clearInterval(timer));
  });
}

/** Reuses connections, verifies TLS and honours the proxy variables. It follows no redirects and does not retry. */
export class HttpClient {
  private readonly pools = { http: newPool(http.Agent), https: newPool(https.Agent) };
  private readonly slots = new Map<string, Semaphore>();
  /** For each request under way, the function that ends it. */
  private readonly running = new Set<(reason: unknown) => void>();
  private readonly trust: Trust;
  private closed?: HostError;

  constructor(private readonly settings: HttpSettings = {}) {
    this.trust = new Trust(settings.tls);
  }

  /** The caller must read the body to its end, or call `cancel`. */
  async stream(request: HttpRequest): Promise<Stream> {
    const { signal, connection } = request;
    const { socketPath, maxConnections = 16 } = this.settings;
    const url = new URL(request.url);
    const proxy = socketPath || connection ? undefined : proxyFor(url);
    signal?.throwIfAborted();
    if (this.closed) throw this.closed;

    const ended = new AbortController();
    const end = (reason: unknown) => ended.abort(reason);
    const abort = () => end(signal?.reason);
    signal?.addEventListener('abort', abort, { once: true });
    this.running.add(end);
    const response = new Promise<Stream>((resolve, reject) => {
      const exchange = async () => {
        ended.signal.throwIfAborted();
        const sent = this.send(request, { url, trust: this.trust, proxy, socketPath, connection }, ended);
        sent.response.then(resolve, reject);
        await sent.closed;
      };
      cached(this.slots, url.origin, () => new Semaphore(maxConnections))
        .run(exchange)
        .catch(reject)
        .finally(() => {
          signal?.removeEventListener('abort', abort);
          this.running.delete(end);
        });
    });
    return orAbort(response, ended.signal);
  }

  /** Aborting `ended` stops the request at any stage, with that reason. */
  private send(request: HttpRequest, route: Route, ended: AbortController) {
    const { method = 'GET', body, stallMs = this.settings.stallMs ?? DEFAULT_STALL_MS } = request;
    const { url, proxy, connection } = route;
    const peer = describeRoute(route);
    const stalled = () => new TimedOut(`a request to ${peer}`, stallMs, STALL_REMEDY);
    const explain = (error: unknown) =>
      ended.signal.reason ?? (error instanceof HostError ? error : new ConnectionError(peer, error));
    const secure = url.protocol === 'https:';
    // Plain HTTP is not tunnelled: the proxy gets the request itself, with the whole URL.
    const forwarded = proxy && !secure;
    const given = Object.entries(request.headers ?? {}).filter(([, value]) => value !== undefined);
    const options = {
      method,
      path: `${forwarded ? url.origin : ''}${url.pathname}${url.search}`,
      headers: {
        ...Object.fromEntries(given),
        ...(forwarded && proxy.headers),
        ...(connection && { connection: 'close' }),
      },
      agent: secure ? this.pools.https : this.pools.http,
      open: () => withDeadline(stallMs, ended.signal, stalled, (signal) => dial(route, signal)),
    };
    const outgoing = (secure ? https : http).request(url, options);
    ended.signal.addEventListener('abort', () => outgoing.destroy(new Error('abandoned')), { once: true });
    if (!connection) watchForStall(outgoing, stallMs, () => ended.abort(stalled()));

    async function* chunksOf(incoming: IncomingMessage): AsyncGenerator<Buffer> {
      try {
        yield* incoming;
      } catch (error) {
        throw explain(error);
      } finally {
        // Stop sending if the server responded before it had read the whole request.
        if (!outgoing.writableEnded) outgoing.destroy();
      }
    }
    const response = new Promise<Stream>((resolve, reject) => {
      outgoing.on('error', (error) => reject(explain(error)));
      outgoing.on('response', (incoming) => {
        const { statusCode: status = 0, headers } = incoming;
        if (forwarded && status === 407) ended.abort(proxyRefusal(route, incoming));
        else resolve({ status, headers, body: chunksOf(incoming), cancel: () => incoming.destroy() });
      });
    });
    const closed = new Promise((resolve) => outgoing.once('close', resolve));
    if (body === undefined || typeof body === 'string' || Buffer.isBuffer(body)) outgoing.end(body);
    else {
      const source = Readable.from(body, { objectMode: false }).on('error', (error) => ended.abort(error));
      source.pipe(outgoing).on('close', () => source.destroy());
    }
    return { response, closed };
  }

  /** Reads the whole response. An error status is returned, not thrown. */
  async request(request: HttpRequest): Promise<HttpResponse<Buffer>> {
    const { status, headers, body } = await this.stream(request);
    const chunks: Buffer[] = [];
    let bytes = 0;
    for await (const chunk of body) {
      bytes += chunk.length;
      if (bytes > LARGEST_REPLY_BYTES) throw new HostError('the server sent an endless reply', 'unknown');
      chunks.push(chunk);
    }
    return { status, headers, body: Buffer.concat(chunks) };
  }

  /** Opens a WebSocket at an http or https URL, with the same proxy and trust as a request. */
  async webSocket(url: URL, signal: AbortSignal, options: WebSocketOptions = {}): Promise<Duplex> {
    const { socketPath } = this.settings;
    const route = { url, trust: this.trust, proxy: socketPath ? undefined : proxyFor(url), socketPath };
    const stream = await (await import('./web-socket.ts')).openWebSocket(route, options, signal);
    const end = () => void stream.destroy();
    this.running.add(end);
    return stream.once('close', () => this.running.delete(end));
  }

  /** Ends the requests that are under way, and refuses new ones. */
  async close(): Promise<void> {
    this.closed ??= new HostError('the connection was closed', 'unknown');
    for (const end of this.running) end(this.closed);
    for (const pool of Object.values(this.pools)) pool.destroy();
  }
}
