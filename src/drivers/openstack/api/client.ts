import type { Duplex } from 'node:stream';
import * as z from 'zod';
import { HttpClient, type HttpRequest, type HttpResponse } from '../../../transport/http.ts';
import { parseJsonReply } from '../../../transport/reply.ts';
import { sendWithRetries } from '../../../transport/retry.ts';
import { LoginRefused, TokenSession } from '../../../transport/token-session.ts';
import { withQuery } from '../../../transport/url.ts';
import { UserError } from '../../../util/errors.ts';
import { cached } from '../../../util/json.ts';
import type { Options } from './cloud-files.ts';
import { ignoredOptions, stallMsOf, tlsFor } from './connection-options.ts';
import { ApiError, hasStatus } from './errors.ts';
import { endpointOf, type Login, loginFrom, loginRequest, type Service } from './keystone.ts';
import { resolveOptions, type Settings } from './settings.ts';

/** The minor microversions of Nova that this driver supports, from Stein to Train. */
const OLDEST_NOVA = 67;
const NEWEST_NOVA = 79;
const DEFAULT_SETTLE_MS = 30_000;
const THROTTLE_LIMIT_MS = 120_000;
/** Catalogs list the endpoints of these two services without the API version. */
const VERSION_PATHS: Partial<Record<Service, string>> = { Neutron: '/v2.0', Glance: '/v2' };

const novaVersion = z.object({ version: z.object({ version: z.string(), min_version: z.string() }) });

export type Query = Readonly<Record<string, string | readonly string[] | undefined>>;

export interface Call {
  readonly query?: Query;
  readonly json?: unknown;
  readonly headers?: HttpRequest['headers'];
  /** Opens the bytes to send, once for each attempt. */
  readonly upload?: () => AsyncIterable<Buffer>;
  readonly stallMs?: number;
  readonly signal?: AbortSignal;
  /** Whether sending it twice does no harm. By default, all but a POST. */
  readonly repeatable?: boolean;
  /** A later microversion than the driver's usual one, to use if Nova has it. */
  readonly newestNova?: number;
}

/** A client for one project of one cloud. */
export class OpenStackClient {
  /** The names seen in replies, by id, so that resolving a reference seldom needs a call. */
  readonly names = new Map<string, string>();
  private readonly http: HttpClient;
  private readonly versions = new Map<string, Promise<number>>();
  private readonly session = new TokenSession({ logIn: () => this.logIn(), renewalsPerRequest: 1 });
  /** The latest login, for its project and catalog. */
  private login!: Login;

  private constructor(
    private readonly options: Options,
    private readonly signal: AbortSignal,
    readonly settleMs: number,
  ) {
    this.http = new HttpClient({ tls: tlsFor(options), stallMs: stallMsOf(options) });
  }

  static async connect(
    settings: Settings,
    signal: AbortSignal,
    notice: (message: string) => void,
  ): Promise<OpenStackClient> {
    const options = resolveOptions(settings);
    const ignored = ignoredOptions(options);
    if (ignored.length > 0) notice(`vmctl does not follow these options of clouds.yaml or OS_*: ${ignored.join(', ')}`);
    const client = new OpenStackClient(options, signal, settings.settle_time ?? DEFAULT_SETTLE_MS);
    try {
      await client.session.open();
    } catch (error) {
      await client.close();
      throw error;
    }
    return client;
  }

  get projectId(): string {
    return this.login.projectId;
  }

  private async logIn(): Promise<Login> {
    const request = {
      method: 'POST',
      url: `${this.options.auth_url}/auth/tokens`,
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(loginRequest(this.options)),
    };
    const response = await this.exchange('Keystone', () => this.http.request(request), true).catch((error: unknown) => {
      throw hasStatus(error, 401, 403) ? new LoginRefused(error.message, error.remedy) : error;
    });
    this.login = loginFrom(response);
    return this.login;
  }

  /** Sends a request under the retry policy. Throws an `ApiError` unless it succeeds. */
  private async exchange(
    service: string,
    send: () => Promise<HttpResponse<Buffer>>,
    repeatable: boolean,
    signal = this.signal,
  ): Promise<HttpResponse<Buffer>> {
    const response = await sendWithRetries(send, { repeatable, signal, throttleLimitMs: THROTTLE_LIMIT_MS });
    if (response.status >= 300) throw new ApiError(service, response);
    return response;
  }

  /** `request` is called for each attempt, since an upload's body can be read only once. */
  private authorised(request: () => HttpRequest): Promise<HttpResponse<Buffer>> {
    return this.session.send((token) => {
      const { headers, ...rest } = request();
      return this.http.request({ ...rest, headers: { ...headers, 'x-auth-token': token } });
    });
  }

  /** The minor number of the highest microversion that Nova offers. */
  novaVersion(): Promise<number> {
    const base = endpointOf('Nova', this.login, this.options);
    return cached(this.versions, base, () => this.negotiate(base));
  }

  private async negotiate(base: string): Promise<number> {
    const url = `${base.replace(/(\/v2(?:\.1)?)\/[\da-f-]{32,}$/, '$1')}/`;
    const { body } = await this.exchange('Nova', () => this.authorised(() => ({ url })), true);
    const { version, min_version } = parseJsonReply(novaVersion, body, 'Nova').version;
    const highest = Number(version.split('.')[1] ?? 0);
    if (Math.min(NEWEST_NOVA, highest) >= Math.max(OLDEST_NOVA, Number(min_version.split('.')[1] ?? 0))) return highest;
    throw new UserError(
      `Nova offers microversions ${min_version || '2.0'} to ${version || '2.0'}, and vmctl needs one from 2.${OLDEST_NOVA} to 2.${NEWEST_NOVA}`,
      'Use the /v2.1 endpoint of OpenStack Stein or later.',
    );
  }

  /** Returns the response body. Throws an `ApiError` unless the service accepts the call. */
  async call(service: Service, method: string, path: string, call: Call = {}): Promise<Buffer> {
    const {
      query = {},
      json,
      upload,
      stallMs,
      signal,
      repeatable = method !== 'POST',
      newestNova = NEWEST_NOVA,
    } = call;
    const base = endpointOf(service, this.login, this.options);
    const versionPath = VERSION_PATHS[service] ?? '';
    const url = withQuery(`${base.endsWith(versionPath) ? base : base + versionPath}/${path}`, query);
    const headers = {
      accept: 'application/json',
      'user-agent': 'vmctl',
      'content-type': upload ? 'application/octet-stream' : json === undefined ? undefined : 'application/json',
      'openstack-api-version':
        service === 'Nova' ? `compute 2.${Math.min(newestNova, await this.novaVersion())}` : undefined,
      ...call.headers,
    };
    const request = () => ({ method, url, headers, stallMs, signal, body: upload?.() ?? JSON.stringify(json) });
    return (await this.exchange(service, () => this.authorised(request), repeatable, signal)).body;
  }

  async read<T>(service: Service, path: string, schema: z.ZodType<T>, query?: Query): Promise<T> {
    return parseJsonReply(schema, await this.call(service, 'GET', path, { query }), service);
  }

  /** Connects to a ws or wss URL that a service has handed out, and that holds a token of its own. */
  webSocket(address: string, protocol: string): Promise<Duplex> {
    return this.http.webSocket(new URL(address.replace(/^ws/, 'http')), this.signal, { protocols: [protocol] });
  }

  close(): Promise<void> {
    return this.http.close();
  }
}
