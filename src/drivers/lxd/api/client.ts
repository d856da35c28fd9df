import type { Duplex } from 'node:stream';
import * as z from 'zod';
import { ConnectionError } from '../../../transport/connection-error.ts';
import { HttpClient, type HttpRequest, type HttpResponse } from '../../../transport/http.ts';
import { listOf, parseJsonReply, parseReply } from '../../../transport/reply.ts';
import { withRetries } from '../../../transport/retry.ts';
import { NotPinned } from '../../../transport/trust.ts';
import type { WebSocketOptions } from '../../../transport/web-socket.ts';
import { HostError, UserError } from '../../../util/errors.ts';
import { poll } from '../../../util/wait.ts';
import { isAboutAnother, LostRace, Refusal, unlessMissing } from './errors.ts';
import { type Route, urlOf } from './route.ts';
import type { Target } from './settings.ts';
import { tlsFor } from './tls.ts';

const envelope = z.object({
  type: z.enum(['sync', 'async', 'error']),
  error: z.string().optional(),
  error_code: z.number().optional(),
  metadata: z.unknown().optional(),
});

const operationSchema = z.object({
  id: z.string(),
  description: z.string().default(''),
  status_code: z.number(),
  err: z.string().default(''),
  resources: z.record(z.string(), listOf(z.string())).nullish(),
  metadata: z.record(z.string(), z.unknown()).nullish(),
});

export type Operation = z.output<typeof operationSchema>;

const serverSchema = z.object({
  auth: z.string(),
  api_extensions: listOf(z.string()),
  environment: z
    .object({
      server: z.string().default('lxd'),
      server_version: z.string().default(''),
      server_clustered: z.boolean().default(false),
      certificate_fingerprint: z.string().default(''),
      architectures: listOf(z.string()),
      driver: z.string().default(''),
    })
    .prefault({ architectures: [] }),
});

const SUCCESS = 200;
/** About ten seconds in all. */
const RACE_PAUSES_MS = [25, 50, 100, 200, 400, 600, 800, ...Array<number>(8).fill(1000)];
/** How long one request waits for an operation, and so how often progress is shown. */
const WAIT_SECONDS = 5;
/** The limit is high because each wait for an operation holds a connection. */
const CONNECTIONS = 64;
/** Some writes, such as creating a pool, finish before the server responds. */
const WRITE_STALL_MS = 600_000;
/** How long an address may stay silent if there is another to try. */
const FAILOVER_MS = 10_000;

export interface Waiting {
  readonly signal: AbortSignal;
  progress?(text: string): void;
}

type Sending = Omit<HttpRequest, 'url'>;

export class LxdClient {
  private info!: z.output<typeof serverSchema>;
  readonly project: string;
  private readonly label: string;

  private constructor(
    private readonly http: HttpClient,
    private readonly target: Target,
  ) {
    this.project = target.project;
    this.label = target.url ?? target.socket ?? '';
  }

  /** Tries each address of the server in turn. If none leads to it, the error is that of the first. */
  static async connect(target: Target, signal: AbortSignal): Promise<LxdClient> {
    const urls = target.urls ?? [undefined];
    const failures: unknown[] = [];
    for (const url of urls) {
      try {
        const isLast = failures.length === urls.length - 1;
        return await LxdClient.connectTo({ ...target, url }, signal, isLast ? undefined : FAILOVER_MS);
      } catch (error) {
        if (!(error instanceof HostError)) throw error;
        failures.push(error);
      }
    }
    throw failures[0];
  }

  private static async connectTo(target: Target, signal: AbortSignal, stallMs?: number): Promise<LxdClient> {
    const connection = target.url ? { tls: tlsFor(target) } : { socketPath: target.socket };
    const client = new LxdClient(new HttpClient({ ...connection, maxConnections: CONNECTIONS }), target);
    try {
      await client.logIn(signal, stallMs);
      return client;
    } catch (error) {
      await client.close();
      throw withRemedy(error);
    }
  }

  private async logIn(signal: AbortSignal, stallMs: number | undefined): Promise<void> {
    const { token } = this.target;
    const { body } = await this.raw({ path: [] }, { signal, stallMs });
    this.info = parseReply(serverSchema, this.unwrap(body).metadata, this.label);
    if (this.info.auth !== 'trusted' && token) {
      await this.spendToken(token, signal).catch((error: unknown) => {
        if (!(error instanceof Refusal)) throw error;
        throw new UserError(`${this.label} refused the token: ${error.message}`, 'A token works once. Make a new one.');
      });
      this.info = await this.get({ path: [] }, serverSchema, signal);
    }
    if (this.info.auth === 'trusted') return;
    throw new UserError(
      `${this.label} does not trust this client certificate`,
      'Run "lxc config trust add" or "incus config trust add NAME" on the server, and give the provider that token.',
    );
  }

  private spendToken(token: string, signal: AbortSignal): Promise<unknown> {
    if (this.target.isIdentityToken)
      return this.write('POST', { path: ['auth', 'identities', 'tls'] }, { trust_token: token }, { signal });
    // Older LXD reads `password`. Incus reads only `trust_token`, but does not list the extension.
    const proof = this.has('explicit_trust_token') ? { trust_token: token } : { password: token, trust_token: token };
    return this.write('POST', { path: ['certificates'] }, { type: 'client', ...proof }, { signal });
  }

  get server() {
    return this.info.environment;
  }

  /** The name of the server's own client, for remedies. */
  get command(): string {
    return this.server.server === 'incus' ? 'incus' : 'lxc';
  }

  has(extension: string): boolean {
    return this.info.api_extensions.includes(extension);
  }

  /** Returns the name of a custom header, whose prefix differs between LXD and Incus. */
  header(name: string): string {
    return `X-${this.server.server === 'incus' ? 'Incus' : 'LXD'}-${name}`;
  }

  /** Throws unless the status is a success. */
  async raw(route: Route, request: Sending = {}): Promise<HttpResponse<Buffer>> {
    const url = urlOf(this.target.url ?? 'http://lxd', route);
    const attempt = async () => {
      const response = await this.http.request({ ...request, url });
      if (response.status < 300) return response;
      // A response without LXD's envelope comes from a proxy, so parsing throws with an unknown outcome.
      const { error } = parseJsonReply(envelope, response.body, `${this.label} (HTTP ${response.status})`);
      if (error && isAboutAnother(error, route.project)) throw new LostRace(error);
      throw new Refusal(error || `HTTP ${response.status}`, response.status);
    };
    const isTransient = (error: unknown) => error instanceof LostRace && request.method !== 'POST';
    return withRetries(attempt, { pausesMs: RACE_PAUSES_MS, isTransient, signal: request.signal });
  }

  /** The caller must read the body to its end, or call `cancel`. */
  async download(route: Route, signal: AbortSignal) {
    const response = await this.http.stream({ url: urlOf(this.target.url ?? 'http://lxd', route), signal });
    if (response.status < 300) return response;
    response.cancel();
    throw new Refusal(`${this.label} does not hand it out (HTTP ${response.status})`, response.status);
  }

  /** Parses the envelope. It can hold an error despite status 200, if the status was sent before the call failed. */
  private unwrap(body: Buffer): z.output<typeof envelope> {
    const reply = parseJsonReply(envelope, body, this.label);
    if (reply.type === 'error') throw new Refusal(reply.error || 'it gave no reason', reply.error_code);
    return reply;
  }

  async getTagged<T>(route: Route, schema: z.ZodType<T>, signal?: AbortSignal): Promise<{ value: T; etag?: string }> {
    const { body, headers } = await this.raw(route, { signal });
    const { metadata } = this.unwrap(body);
    return { value: parseReply(schema, metadata, this.label), etag: headers.etag };
  }

  async get<T>(route: Route, schema: z.ZodType<T>, signal?: AbortSignal): Promise<T> {
    return (await this.getTagged(route, schema, signal)).value;
  }

  find<T>(route: Route, schema: z.ZodType<T>): Promise<T | undefined> {
    return unlessMissing(this.get(route, schema));
  }

  /** Returns an empty list if the parent, such as the pool or project, does not exist. */
  async list<T>(route: Route, schema: z.ZodType<T>, recursion = 1): Promise<T[]> {
    return (await this.find({ ...route, query: { recursion: String(recursion) } }, listOf(schema))) ?? [];
  }

  write(method: string, route: Route, body: unknown, waiting: Waiting, etag?: string) {
    const headers = { 'content-type': 'application/json', 'if-match': etag };
    return this.send(route, { method, headers, body: body === undefined ? undefined : JSON.stringify(body) }, waiting);
  }

  /** Sends a write. If the server starts an operation, waits for it and returns its metadata. */
  async send(route: Route, request: Sending, waiting: Waiting): Promise<Readonly<Record<string, unknown>>> {
    const { body } = await this.raw(route, { stallMs: WRITE_STALL_MS, ...request });
    const { type, metadata } = this.unwrap(body);
    if (type !== 'async') return {};
    return this.complete(parseReply(operationSchema, metadata, this.label), route.project, waiting);
  }

  /** Waits for an operation, and returns its metadata. Throws unless it succeeds. */
  async complete(operation: Operation, project: string | undefined, waiting: Waiting) {
    const ended = await this.outlast(operation, project, waiting);
    if (!ended) throw new HostError('the server forgot the operation', 'unknown', 'Apply again.');
    if (ended.status_code !== SUCCESS) throw new Refusal(ended.err || 'the operation was cancelled');
    return ended.metadata ?? {};
  }

  /** Starts an operation that waits for its WebSockets. */
  async begin(route: Route, body: unknown, signal: AbortSignal): Promise<Operation> {
    const headers = { 'content-type': 'application/json' };
    const reply = await this.raw(route, { method: 'POST', headers, body: JSON.stringify(body), signal });
    return parseReply(operationSchema, this.unwrap(reply.body).metadata, this.label);
  }

  socketOf({ id }: Operation, { project }: Route, secret: string, signal: AbortSignal, options?: WebSocketOptions) {
    const route = { path: ['operations', id, 'websocket'], project, query: { secret } };
    return this.http.webSocket(urlOf(this.target.url ?? 'http://lxd', route), signal, options);
  }

  /** Starts a command or a console, and opens its WebSockets. They are returned by name. */
  async attach(route: Route, body: unknown, signal: AbortSignal) {
    const operation = await this.begin(route, body, signal);
    const secrets = parseReply(z.record(z.string(), z.string()), operation.metadata?.fds, this.label);
    const sockets = new Map<string, Duplex>();
    // The command starts once its streams are connected, so the control socket comes first.
    for (const [name, secret] of Object.entries(secrets).reverse())
      sockets.set(name, await this.socketOf(operation, route, secret, signal));
    return { operation, sockets };
  }

  /** Waits for an operation and returns its final state, or undefined if the server no longer knows it. */
  outlast(operation: Operation, project: string | undefined, waiting: Waiting): Promise<Operation | undefined> {
    const route = { path: ['operations', operation.id, 'wait'], project, query: { timeout: String(WAIT_SECONDS) } };
    const hasEnded = async () => {
      const now = await this.get(route, operationSchema, waiting.signal).catch((error: unknown) => {
        if (!(error instanceof Refusal)) throw error;
        // LXD 6 responds with an error, even a 404, if the wait expires or the operation fails. So read it directly.
        return unlessMissing(this.get({ path: ['operations', operation.id], project }, operationSchema));
      });
      if (!now || now.status_code >= SUCCESS) return { now };
      const [, text] = Object.entries(now.metadata ?? {}).find(([key]) => key.endsWith('_progress')) ?? [];
      if (typeof text === 'string') waiting.progress?.(text);
      return undefined;
    };
    return poll(hasEnded, waiting).then(
      ({ now }) => now,
      (error: unknown) => {
        // The operation keeps running on the server, so its outcome is unknown.
        throw error instanceof HostError ? new HostError(error.message, 'unknown', error.remedy) : error;
      },
    );
  }

  /** Includes those that ended in the last few seconds. */
  async operations(project: string | undefined): Promise<Operation[]> {
    const byStatus = z.record(z.string(), listOf(operationSchema)).nullish();
    const all = await this.find({ path: ['operations'], project, query: { recursion: '1' } }, byStatus);
    return Object.values(all ?? {}).flat();
  }

  async running(project: string | undefined): Promise<Operation[]> {
    return (await this.operations(project)).filter(({ status_code }) => status_code < SUCCESS);
  }

  close(): Promise<void> {
    return this.http.close();
  }
}

function withRemedy(error: unknown): unknown {
  const failed = error instanceof ConnectionError ? error : undefined;
  const remedy =
    error instanceof NotPinned
      ? 'Check the address. If the certificate was renewed, give the new one, its fingerprint or a new token.'
      : failed?.untrusted
        ? 'Pin the server with server_certificate, server_fingerprint or a token, or name a remote of your lxc.'
        : failed?.code === 'EACCES'
          ? 'Join the group lxd (for Incus, incus-admin or incus), and log in again.'
          : failed?.code && 'Check that the daemon runs, and the address.';
  return remedy && error instanceof HostError ? new HostError(error.message, error.outcome, remedy) : error;
}
