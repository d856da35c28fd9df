/** Logging in to the engine's single sign-on service, and out of it. */
import * as z from 'zod';
import type { HttpClient } from '../../../transport/http.ts';
import { parseJsonReply } from '../../../transport/reply.ts';
import { type Grant, LoginRefused, TokenSession } from '../../../transport/token-session.ts';
import { HostError } from '../../../util/errors.ts';
import type { Target } from './settings.ts';

const SCOPE = 'ovirt-app-api';
const LOGOUT_STALL_MS = 3000;

const tokenReply = z.object({
  access_token: z.string().optional(),
  error: z.string().optional(),
  error_description: z.string().optional(),
});

export function ssoSession(http: HttpClient, { url, username, password }: Target): TokenSession {
  const postForm = (path: string, form: Record<string, string>, stallMs?: number) =>
    http.request({
      method: 'POST',
      url: new URL(path, url),
      headers: { accept: 'application/json', 'content-type': 'application/x-www-form-urlencoded' },
      body: String(new URLSearchParams({ scope: SCOPE, ...form })),
      stallMs,
    });

  async function logIn(): Promise<Grant> {
    const { status, body } = await postForm('sso/oauth/token', { grant_type: 'password', username, password });
    const isDenied = status === 401 || status === 403;
    if (status !== 200 && status !== 400 && !isDenied) {
      const remedy = 'Check OVIRT_URL, and that the engine is up.';
      throw new HostError(`the login at ${url} answered ${status}`, 'unknown', remedy);
    }
    const reply = isDenied ? { error: `it answered ${status}` } : parseJsonReply(tokenReply, body, 'the oVirt login');
    const { access_token, error, error_description }: z.output<typeof tokenReply> = reply;
    if (access_token) return { token: access_token };
    throw new LoginRefused(
      `oVirt refused the login of ${username}: ${error_description ?? error}`,
      'Check OVIRT_USERNAME and OVIRT_PASSWORD. The name ends in its profile: admin@internal, or admin@ovirt@internalsso.',
    );
  }

  const logOut = (token: string) => postForm('services/sso-logout', { token }, LOGOUT_STALL_MS);
  return new TokenSession({ logIn, logOut, renewalsPerRequest: 2 });
}
