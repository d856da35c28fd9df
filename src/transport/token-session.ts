/** The token session: logging in, renewing the token, and logging out. */
import { concealCredential } from '../model/redaction.ts';
import { UserError } from '../util/errors.ts';
import type { HttpResponse } from './http.ts';

/** The part of its lifetime after which a token is renewed. */
const RENEW_AFTER = 0.8;

/** The credentials are wrong. A session never sends them again, since repeated failures can lock the account. */
export class LoginRefused extends UserError {}

export interface Grant {
  readonly token: string;
  /** Without it, the token is used until the server rejects it. */
  readonly lifetimeMs?: number;
}

export interface Authenticator {
  logIn(): Promise<Grant>;
  logOut?(token: string): Promise<unknown>;
  /** How many times one request may get a new token after a 401. */
  readonly renewalsPerRequest: number;
}

interface Login {
  readonly token: string;
  readonly renewAt: number;
}

/** Concurrent requests share one login, and one renewal. Every token is masked in vmctl's output. */
export class TokenSession {
  private login: Promise<Login> | undefined;

  constructor(private readonly authenticator: Authenticator) {}

  private async logIn(): Promise<Login> {
    const { token, lifetimeMs = Number.POSITIVE_INFINITY } = await this.authenticator.logIn();
    concealCredential(token);
    return { token, renewAt: Date.now() + lifetimeMs * RENEW_AFTER };
  }

  private current(): Promise<Login> {
    this.login ??= this.logIn().catch((error: unknown) => {
      if (!(error instanceof LoginRefused)) this.login = undefined;
      throw error;
    });
    return this.login;
  }

  /** Logs in again, unless another request has already replaced the `stale` login. */
  private renew(stale: Promise<Login>): Promise<Login> {
    if (this.login === stale) this.login = undefined;
    return this.current();
  }

  /** Logs in now. Otherwise the first request does. */
  async open(): Promise<void> {
    await this.current();
  }

  /** Calls `request` with a valid token. A request that gets a 401 had no effect, so it is safe to send again. */
  async send<Body>(request: (token: string) => Promise<HttpResponse<Body>>): Promise<HttpResponse<Body>> {
    let login = this.current();
    const { renewAt } = await login;
    if (Date.now() > renewAt) login = this.renew(login);
    for (let renewals = 0; ; renewals++) {
      const response = await request((await login).token);
      if (response.status !== 401 || renewals === this.authenticator.renewalsPerRequest) return response;
      login = this.renew(login);
    }
  }

  /** A failed logout is ignored, since the token expires anyway. */
  async close(): Promise<void> {
    const login = await this.login?.catch(() => undefined);
    if (login) await this.authenticator.logOut?.(login.token).catch(() => undefined);
  }
}
