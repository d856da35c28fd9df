import * as z from 'zod';
import { ConnectionError, HttpClient, type HttpRequest, type HttpResponse } from '../../../transport/http.ts';
import { parseJsonReply } from '../../../transport/reply.ts';
import { withQuery } from '../../../transport/url.ts';
import { UserError } from '../../../util/errors.ts';
import { cached } from '../../../util/json.ts';
import { sleep } from '../../../util/wait.ts';
import { type Options, readSettingFile } from './cloud-files.ts';
import { ApiError } from './errors.ts';
import { endpointOf, type Login, loginFrom, loginRequest, type Service } from './keystone.ts';
import { resolveOptions } from './options.ts';
import type { Settings } from './settings.ts';

/** The minor microversions of Nova that this driver speaks: from Stein's to Train's. */
const OLDEST_NOVA = 67;
const NEWEST_NOVA = 79;
const DEFAULT_SETTLE_MS = 30_000;
const FIRST_PAUSE_MS = 250;
const MOST_RETRIES = 4;
const LONGEST_THROTTLE_MS = 120_000;
/** Catalogs give these two without their version. */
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
}

/** How long a service that turned the request away unread wants us to wait. */
function throttleMs({ status, headers }: HttpResponse<Buffer>, fallbackMs: number): number | undefined {
  const after = headers['retry-after'];
  if (status !== 429 && !(status === 503 && after)) return undefined;
  const ms = /^\d+$/.test(after ?? '') ? Number(after) * 1000 : Date.parse(after ?? '') - Date.now();
  return Number.isNaN(ms) ? fallbackMs : Math.max(ms, FIRST_PAUSE_MS);
}

function httpFor({ cacert, cert, key, insecure = '', verify = '' }: Options): HttpClient {
  const read = (path: string | undefined) => (path ? readSettingFile(path) : undefined);
  const unverified = /^(true|yes|1)$/i.test(insecure) || /^(false|no|0)$/i.test(verify);
  return new HttpClient({ tls: { ca: read(cacert), cert: read(cert), key: read(key ?? cert), insecure: unverified } });
}

/** One project of one cloud. It keeps a token fresh, and repeats only what is safe to repeat. */
export class OpenStackClient {
  /** By id: the names that replies have shown, so that reading a reference back seldom costs a call. */
  readonly names = new Map<string, string>();
  private readonly http: HttpClient;
  private readonly versions = new Map<string, Promise<string>>();
  private login!: Login;
  private renewal: Promise<void> | undefined;

  private constructor(
    private readonly options: Options,
    private readonly signal: AbortSignal,
    readonly settleMs: number,
  ) {
    this.http = httpFor(options);
  }

  static async connect(settings: Settings, signal: AbortSignal): Promise<OpenStackClient> {
    const client = new OpenStackClient(resolveOptions(settings), signal, settings.settle_time ?? DEFAULT_SETTLE_MS);
    try {
      await client.logIn();
    } catch (error) {
      await client.close();
      throw error;
    }
    return client;
  }

  get projectId(): string {
    return this.login.projectId;
  }

  private logIn(): Promise<void> {
    const request = {
      method: 'POST',
      url: `${this.options.auth_url}/auth/tokens`,
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(loginRequest(this.options)),
    };
    this.renewal ??= this.exchange('Keystone', () => this.http.request(request), true)
      .then((response) => {
        this.login = loginFrom(response);
      })
      .finally(() => {
        this.renewal = undefined;
      });
    return this.renewal;
  }

  private async exchange(
    from: string,
    send: () => Promise<HttpResponse<Buffer>>,
    repeatable: boolean,
    signal = this.signal,
  ) {
    const patientUntil = Date.now() + LONGEST_THROTTLE_MS;
    for (let retries = 0; ; retries++) {
      const pauseMs = FIRST_PAUSE_MS * 2 ** Math.min(retries, 5);
      const mayRepeat = repeatable && retries < MOST_RETRIES;
      const response = await send().catch((error: unknown) => {
        if (mayRepeat && error instanceof ConnectionError && error.outcome === 'unknown') return undefined;
        throw error;
      });
      if (response && response.status < 300) return response;
      const askedMs = response && throttleMs(response, pauseMs);
      if (response) {
        const again = askedMs
          ? Date.now() + askedMs < patientUntil
          : mayRepeat && [502, 503, 504].includes(response.status);
        if (!again) throw new ApiError(from, response, response.status >= 500 && !askedMs ? 'unknown' : 'refused');
      }
      await sleep(askedMs ?? pauseMs, signal);
    }
  }

  private async authorised(request: () => HttpRequest): Promise<HttpResponse<Buffer>> {
    if (Date.now() > this.login.renewAt) await this.logIn();
    const { login } = this;
    const send = () => {
      const { headers, ...rest } = request();
      return this.http.request({ ...rest, headers: { ...headers, 'x-auth-token': this.login.token } });
    };
    const response = await send();
    if (response.status !== 401) return response;
    if (this.login === login) await this.logIn();
    return send();
  }

  private async negotiate(base: string): Promise<string> {
    const url = `${base.replace(/(\/v2(?:\.1)?)\/[\da-f-]{32,}$/, '$1')}/`;
    const { body } = await this.exchange('Nova', () => this.authorised(() => ({ url })), true);
    const { version, min_version } = parseJsonReply(novaVersion, body, 'Nova').version;
    const minor = Math.min(NEWEST_NOVA, Number(version.split('.')[1] ?? 0));
    if (minor >= Math.max(OLDEST_NOVA, Number(min_version.split('.')[1] ?? 0))) return `compute 2.${minor}`;
    throw new UserError(
      `Nova offers microversions ${min_version || '2.0'} to ${version || '2.0'}, and vmctl needs one from 2.${OLDEST_NOVA} to 2.${NEWEST_NOVA}`,
      'Use the /v2.1 endpoint of OpenStack Stein or later.',
    );
  }

  /** Throws an `ApiError` unless the service accepts it. Gives the body. */
  async call(service: Service, method: string, path: string, call: Call = {}): Promise<Buffer> {
    const { query = {}, json, upload, stallMs, signal, repeatable = method !== 'POST' } = call;
    const base = endpointOf(service, this.login, this.options);
    const versionPath = VERSION_PATHS[service] ?? '';
    const url = withQuery(`${base.endsWith(versionPath) ? base : base + versionPath}/${path}`, query);
    const headers = {
      accept: 'application/json',
      'user-agent': 'vmctl',
      'content-type': upload ? 'application/octet-stream' : json === undefined ? undefined : 'application/json',
      'openstack-api-version':
        service === 'Nova' ? await cached(this.versions, base, () => this.negotiate(base)) : undefined,
      ...call.headers,
    };
    const request = () => ({ method, url, headers, stallMs, signal, body: upload?.() ?? JSON.stringify(json) });
    return (await this.exchange(service, () => this.authorised(request), repeatable, signal)).body;
  }

  async read<T>(service: Service, path: string, schema: z.ZodType<T>, query?: Query): Promise<T> {
    return parseJsonReply(schema, await this.call(service, 'GET', path, { query }), service);
  }

  close(): Promise<void> {
    return this.http.close();
  }
}
