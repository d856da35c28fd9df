import * as z from 'zod';
import { localPath, secret } from '../../../sdk/index.ts';
import { readAuthorities, type TlsSettings } from '../../../transport/trust.ts';
import { UserError } from '../../../util/errors.ts';

export const settings = z.strictObject({
  url: z.string().optional().describe('Such as https://engine.example.org/ovirt-engine/api. Defaults to OVIRT_URL.'),
  username: z.string().optional().describe('With its profile, such as admin@internal. Defaults to OVIRT_USERNAME.'),
  password: secret().optional().describe('Defaults to OVIRT_PASSWORD. It is not stored.'),
  ca_file: localPath.optional().describe("The engine's authority. Defaults to OVIRT_CAFILE, then to the system's."),
  insecure: z
    .boolean()
    .optional()
    .describe('Accepts any certificate, so that anyone on the way can read the password.'),
});

export type Settings = z.output<typeof settings>;

/** The settings, with their defaults taken from the environment. */
export interface Target {
  /** Ends in /api. */
  readonly url: string;
  readonly username: string;
  readonly password: string;
  readonly tls: TlsSettings;
}

function required(given: Settings, field: 'url' | 'username' | 'password'): string {
  const variable = `OVIRT_${field.toUpperCase()}`;
  const value = given[field] ?? process.env[variable];
  if (value) return value;
  throw new UserError(`oVirt needs a ${field}`, `Set ${variable}, or ${field} under providers.ovirt.`);
}

/** Accepts the engine's address with or without the path of its API. */
function apiUrl(given: Settings): string {
  const text = required(given, 'url');
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== 'https:' || url.username || url.password) {
    const remedy = 'Write it like https://engine.example.org/ovirt-engine/api, with no user or password in it.';
    throw new UserError('the oVirt url is not a plain https URL', remedy);
  }
  return `${url.origin}${url.pathname.replace(/(\/api(\/v4)?)?\/*$/, '') || '/ovirt-engine'}/api`;
}

function tlsFor({ ca_file = process.env.OVIRT_CAFILE, insecure }: Settings): TlsSettings {
  const ca = ca_file ? readAuthorities(ca_file, 'the oVirt CA file', 'Check OVIRT_CAFILE or ca_file.') : undefined;
  return { ca, insecure };
}

export function resolveTarget(given: Settings): Target {
  return {
    url: apiUrl(given),
    username: required(given, 'username'),
    password: required(given, 'password'),
    tls: tlsFor(given),
  };
}

export function locate(given: Settings) {
  const url = apiUrl(given);
  return { endpoint: url, remember: { url, username: given.username, insecure: given.insecure } };
}
