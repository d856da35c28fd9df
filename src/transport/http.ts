import http, { type IncomingHttpHeaders, type IncomingMessage } from 'node:http';
import https from 'node:https';
import { isIP } from 'node:net';
import { type Duplex, Readable } from 'node:stream';
import { type ConnectionOptions, connect } from 'node:tls';
import { getProxyForUrl } from 'proxy-from-env';
import { HostError } from '../util/errors.ts';
import { cached } from '../util/json.ts';
import { MiB } from '../util/units.ts';
import { TimedOut } from '../util/wait.ts';
import { ConnectionError } from './connection-error.ts';
import { type TlsSettings, tlsOptions } from './trust.ts';

export interface HttpSettings {
  /** Every request goes to this unix socket. */
  readonly socketPath?: string;
  readonly tls?: TlsSettings;
  /** The limit applies to each origin. */
  readonly maxConnections?: number;
}

export interface HttpRequest {
  readonly method?: string;
  readonly url: string | URL;
  readonly headers?: Readonly<Record<string, string | undefined>>;
  /** A stream is sent chunked, unless a content-length header is given. */
  readonly body?: string | Buffer | AsyncIterable<Buffer>;
  /** The request times out if no bytes move for this long, while connecting, sending or receiving. */
  readonly stallMs?: number;
  /** For transfers and waits. Do not abort a short call that changes a host: its outcome must be recorded. */
  readonly signal?: AbortSignal;
  /** An open connection to the server, such as a tunnel. No proxy is used, and only `signal` limits the time. */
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

/** Reuses connections, verifies TLS and honours the proxy variables. It follows no redirects and does not retry. */
export class HttpClient {
  private readonly agents = new Map<string, Promise<http.Agent>>();
  private readonly tls: ConnectionOptions;

  constructor(private readonly settings: HttpSettings = {}) {
    this.tls = tlsOptions(settings.tls);
  }

  private agentFor(url: URL): Promise<http.Agent> {
    const proxy = this.settings.socketPath ? '' : getProxyForUrl(url.href);
    const secure = url.protocol === 'https:';
    const options = { keepAlive: true, timeout: IDLE_MS, maxSockets: this.settings.maxConnections ?? 16 };
    return cached(this.agents, `${url.protocol} ${proxy}`, async () => {
      if (!proxy) return secure ? new https.Agent(options) : new http.Agent(options);
      if (secure) return new (await import('https-proxy-agent')).HttpsProxyAgent(proxy, options);
      return new (await import('http-proxy-agent')).HttpProxyAgent(proxy, options);
    });
  }

  private over(connection: Duplex, url: URL): Duplex {
    if (url.protocol !== 'https:') return connection;
    const host = url.hostname.replace(/^\[|]$/g, '');
    return connect({ ...this.tls, socket: connection, host, servername: isIP(host) ? undefined : host });
  }

  /** The caller must read the body to its end, or call `cancel`. */
  async stream(request: HttpRequest): Promise<HttpResponse<AsyncIterable<Buffer>> & { cancel(): void }> {
    const { method = 'GET', body, stallMs = DEFAULT_STALL_MS, signal, connection } = request;
    const url = new URL(request.url);
    const { socketPath } = this.settings;
    const origin = socketPath ?? url.origin;
    const headers = Object.fromEntries(
      Object.entries(request.headers ?? {}).filter(([, value]) => value !== undefined),
    );
    const route = connection
      ? { createConnection: () => this.over(connection, url), defaultPort: url.protocol === 'https:' ? 443 : 80 }
      : { agent: await this.agentFor(url), socketPath, timeout: stallMs };
    signal?.throwIfAborted();

    const options = { ...this.tls, method, headers, ...route };
    const outgoing = (url.protocol === 'https:' ? https : http).request(url, options);
    let cause: unknown;
    const abandon = (reason: unknown) => {
      cause ??= reason;
      outgoing.destroy(new Error('abandoned'));
    };
    const explain = (error: unknown) => cause ?? new ConnectionError(origin, error);
    const abort = () => abandon(signal?.reason);
    signal?.addEventListener('abort', abort, { once: true });
    outgoing.on('close', () => signal?.removeEventListener('abort', abort));
    outgoing.on('timeout', () =>
      abandon(new TimedOut(`a request to ${origin}`, stallMs, 'Check the server, then try again.')),
    );

    const incoming = await new Promise<IncomingMessage>((resolve, reject) => {
      outgoing.on('response', resolve).on('error', (error) => reject(explain(error)));
      if (body === undefined || typeof body === 'string' || Buffer.isBuffer(body)) outgoing.end(body);
      else {
        const source = Readable.from(body, { objectMode: false }).on('error', abandon);
        source.pipe(outgoing).on('close', () => source.destroy());
      }
    });
    async function* chunks(): AsyncGenerator<Buffer> {
      try {
        yield* incoming;
      } catch (error) {
        throw explain(error);
      } finally {
        // Stop sending if the server responded before it had read the whole request.
        if (!outgoing.writableEnded) outgoing.destroy();
      }
    }
    return {
      status: incoming.statusCode ?? 0,
      headers: incoming.headers,
      body: chunks(),
      cancel: () => incoming.destroy(),
    };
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

  async close(): Promise<void> {
    for (const agent of this.agents.values()) (await agent).destroy();
  }
}
