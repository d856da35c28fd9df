import * as z from 'zod';
import { conceal } from '../../../sdk/index.ts';
import { ConnectionError, HttpClient, type TlsSettings } from '../../../transport/http.ts';
import { parseJsonReply } from '../../../transport/reply.ts';
import { HostError, UserError } from '../../../util/errors.ts';
import { retryAfter } from '../../../util/wait.ts';
import { type Element, parseXml, serialise, textAt } from '../../../util/xml.ts';
import { Entity, entitiesIn, type Fields, toElement } from './entity.ts';
import { Fault, faultFrom, unlessMissing } from './faults.ts';

export interface Login {
  /** Ends in /api. */
  readonly url: string;
  readonly username: string;
  readonly password: string;
  readonly tls: TlsSettings;
}

/** One key, which names the root element. */
export type Body = Readonly<Record<string, Fields>>;

const SCOPE = 'ovirt-app-api';
const READ_PAUSES_MS = [200, 1000, 3000];

const tokenReply = z.object({
  access_token: z.string().optional(),
  error: z.string().optional(),
  error_description: z.string().optional(),
});

/** The v4 API, in XML as the official SDKs speak it. */
export class OvirtClient {
  /** Also for imageio, whose certificates come from the engine's authority. */
  readonly http: HttpClient;
  /** It is older than 4.4. */
  old = false;
  private token: Promise<string> | undefined;
  private readonly fixed = new Map<string, Promise<Entity[]>>();

  private constructor(private readonly login: Login) {
    this.http = new HttpClient({ tls: login.tls, maxConnections: 8 });
  }

  static async connect(login: Login): Promise<OvirtClient> {
    const client = new OvirtClient(login);
    try {
      const api = await client.call('GET', '');
      const [major, minor] = ['major', 'minor'].map((part) => Number(textAt(api, `product_info/version/${part}`)));
      client.old = major === 4 && Number(minor) < 4;
      return client;
    } catch (error) {
      await client.close();
      if (!(error instanceof ConnectionError && error.untrusted)) throw error;
      const remedy =
        "Set OVIRT_CAFILE or ca_file to the engine's authority, /etc/pki/ovirt-engine/ca.pem, and use its own host name.";
      throw new HostError(error.message, 'refused', remedy);
    }
  }

  private postForm(path: string, form: Record<string, string>, stallMs?: number) {
    return this.http.request({
      method: 'POST',
      url: new URL(path, this.login.url),
      headers: { accept: 'application/json', 'content-type': 'application/x-www-form-urlencoded' },
      body: String(new URLSearchParams({ scope: SCOPE, ...form })),
      stallMs,
    });
  }

  private async logIn(): Promise<string> {
    const { url, username, password } = this.login;
    const { status, body } = await this.postForm('sso/oauth/token', { grant_type: 'password', username, password });
    if (status !== 200 && status !== 400) {
      throw new HostError(
        `the login at ${url} answered ${status}`,
        'unknown',
        'Check OVIRT_URL, and that the engine is up.',
      );
    }
    const { access_token, error, error_description } = parseJsonReply(tokenReply, body, 'the oVirt login');
    if (access_token) {
      conceal(access_token);
      return access_token;
    }
    throw new UserError(
      `oVirt refused the login of ${username}: ${error_description ?? error}`,
      'Check OVIRT_USERNAME and OVIRT_PASSWORD. The name ends in its profile: admin@internal, or admin@ovirt@internalsso.',
    );
  }

  /** A refused password is remembered, since repeating it would lock the account. */
  private session(): Promise<string> {
    this.token ??= this.logIn().catch((error: unknown) => {
      if (error instanceof HostError) this.token = undefined;
      throw error;
    });
    return this.token;
  }

  /** Undefined for an empty answer. A call that meets an ended session was not carried out, so it is sent again. */
  async call(method: string, path: string, body?: Body): Promise<Element | undefined> {
    const [sent] = Object.entries(body ?? {}).map(([root, fields]) => serialise(toElement(root, fields)));
    for (let logins = 0; ; logins++) {
      const session = this.session();
      const headers = {
        authorization: `Bearer ${await session}`,
        version: '4',
        accept: 'application/xml',
        // Faults are told apart by their English text.
        'accept-language': 'en-US',
        'content-type': sent && 'application/xml;charset=UTF-8',
      };
      const reply = await this.http.request({ method, url: this.login.url + path, headers, body: sent });
      if (reply.status < 300) return reply.body.length > 0 ? parseXml(String(reply.body)) : undefined;
      if (reply.status !== 401 || logins === 2) throw faultFrom(reply.status, String(reply.body));
      if (this.token === session) this.token = undefined;
    }
  }

  private async read(path: string): Promise<Element> {
    const isPassing = (error: unknown) =>
      (error instanceof Fault || error instanceof ConnectionError) && error.outcome === 'unknown';
    const root = await retryAfter(READ_PAUSES_MS, () => this.call('GET', path), isPassing);
    if (root) return root;
    throw new HostError('oVirt sent an empty answer', 'unknown', 'Check OVIRT_URL.');
  }

  /** Undefined is a definite "not found". */
  async get(path: string): Promise<Entity | undefined> {
    const root = await unlessMissing(this.read(path));
    return root && new Entity(root);
  }

  /** A `search` that the engine cannot parse gives an empty list, so one never proves that something is gone. */
  async list(path: string): Promise<Entity[]> {
    return entitiesIn(await this.read(path));
  }

  /** For what vmctl never changes, such as clusters: read once in a run. */
  listFixed(path: string): Promise<Entity[]> {
    const listed = this.fixed.get(path) ?? this.list(path);
    this.fixed.set(path, listed);
    listed.catch(() => this.fixed.delete(path));
    return listed;
  }

  async close(): Promise<void> {
    const token = await this.token?.catch(() => undefined);
    // The session would end by itself anyway.
    if (token) await this.postForm('services/sso-logout', { token }, 3000).catch(() => undefined);
    await this.http.close();
  }
}
