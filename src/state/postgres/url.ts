import { readFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import type { ConnectionOptions } from 'node:tls';
import type { ClientConfig } from 'pg';
import { concealCredential } from '../../model/redaction.ts';
import { messageOf, UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import { parseDuration } from '../../util/units.ts';

const DEFAULT_LEASE_MS = 60_000;
const NO_HOST = 'no-host.invalid';

/** Each parameter of the URL, with the environment variable that is used if the URL omits it. */
const PARAMETERS = {
  host: 'PGHOST',
  port: 'PGPORT',
  user: 'PGUSER',
  password: 'PGPASSWORD',
  dbname: 'PGDATABASE',
  options: 'PGOPTIONS',
  application_name: 'PGAPPNAME',
  connect_timeout: 'PGCONNECT_TIMEOUT',
  channel_binding: 'PGCHANNELBINDING',
  sslmode: 'PGSSLMODE',
  sslrootcert: 'PGSSLROOTCERT',
  sslcert: 'PGSSLCERT',
  sslkey: 'PGSSLKEY',
  lease: 'VMCTL_STATE_LEASE',
} as const;

const SSL_MODES = ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full', 'no-verify'];

type Setting = (name: keyof typeof PARAMETERS) => string | undefined;

export interface Server {
  /** The server's URL without the password, for messages. */
  readonly label: string;
  readonly config: ClientConfig;
  /** How long a holder that stops responding keeps its locks. */
  readonly leaseMs: number;
}

/** Errors never quote the URL, because any part of a malformed one may be the password. */
function partsOf(text: string): Record<string, string> {
  try {
    const url = new URL(text.replace(/^(\w+:\/\/[^/]*@)(?=[/?]|$)/, `$1${NO_HOST}`));
    const strayAt = url.pathname.includes('@') || (url.search.includes('@') && url.port !== '' && !url.username);
    if (url.hash || strayAt) throw new Error('a password has spilt over');
    const host = url.hostname === NO_HOST ? '' : url.hostname.replace(/^\[|\]$/g, '');
    const parts = { host, port: url.port, user: url.username, password: url.password, dbname: url.pathname.slice(1) };
    // In a PostgreSQL URL a plus is a plus, but `URLSearchParams` would read it as a space.
    const query = new URLSearchParams(url.search.replaceAll('+', '%2B'));
    return Object.fromEntries([...Object.entries(parts).map(([k, v]) => [k, decodeURIComponent(v)]), ...query]);
  } catch {
    throw new UserError(
      "the state's PostgreSQL URL is malformed",
      'Write postgres://USER:PASSWORD@HOST:PORT/DATABASE. Percent-encode / ? # % and @ in the password, or put it in PGPASSWORD.',
    );
  }
}

function tlsFor(host: string, setting: Setting): ConnectionOptions | false {
  const mode = setting('sslmode') ?? 'prefer';
  if (!SSL_MODES.includes(mode)) throw new UserError(`sslmode cannot be "${mode}"`, suggest(mode, SSL_MODES));
  const isSocket = host.startsWith('/');
  const isLocal = /^(localhost|127(\.\d+){3}|::1)$/i.test(host);
  const optional = (mode === 'allow' || mode === 'prefer') && !setting('sslrootcert');
  if (mode === 'disable' || isSocket || (isLocal && optional)) return false;
  const file = (name: 'sslrootcert' | 'sslcert' | 'sslkey') => {
    const path = setting(name);
    try {
      return path === undefined || path === 'system' ? undefined : readFileSync(path);
    } catch (error) {
      throw new UserError(`cannot read the state's ${name}: ${messageOf(error)}`, 'Check the path.');
    }
  };
  if (mode === 'verify-ca' && !file('sslrootcert'))
    throw new UserError('sslmode=verify-ca needs sslrootcert', "Add sslrootcert=FILE with the server's own CA.");
  return {
    host,
    ca: file('sslrootcert'),
    cert: file('sslcert'),
    key: file('sslkey'),
    rejectUnauthorized: mode !== 'no-verify',
    ...(mode === 'verify-ca' && { checkServerIdentity: () => undefined }),
  };
}

function leaseOf(text: string | undefined): number {
  const ms = text === undefined ? DEFAULT_LEASE_MS : parseDuration(text);
  if (ms !== undefined && ms >= 1000 && ms <= 86_400_000) return Math.round(ms);
  throw new UserError("the state's lease must be a duration from 1s to 24h", 'Write it like lease=30s.');
}

export function serverAt(url: string, environment: NodeJS.ProcessEnv = process.env): Server {
  const parts = partsOf(url);
  const setting: Setting = (name) => parts[name] || environment[PARAMETERS[name]] || undefined;
  const unknown = Object.keys(parts).find((name) => !Object.hasOwn(PARAMETERS, name));
  if (unknown !== undefined) {
    const name = /^[a-z_]+$/.test(unknown) && parts[unknown] && !url.includes('password=') ? ` "${unknown}"` : '';
    const remedy = `It takes ${Object.keys(PARAMETERS).join(', ')}.`;
    throw new UserError(`the state's URL has an unknown parameter${name}`, remedy);
  }
  const host = setting('host') ?? 'localhost';
  const port = Number(setting('port') ?? 5432);
  if (!Number.isInteger(port) || port < 1 || port > 65535)
    throw new UserError("the state's port must be a number from 1 to 65535", 'Check the URL and PGPORT.');
  const user = setting('user') ?? userInfo().username;
  const database = setting('dbname') ?? user;
  // Do not mask a password that equals a word of the label: the masks in the label would give it away.
  if (![user, database, 'postgres'].includes(setting('password') ?? '')) concealCredential(setting('password'));
  const shownHost = host.includes(':') ? `[${host}]` : encodeURIComponent(host);
  return {
    label: `postgres://${encodeURIComponent(user)}@${shownHost}:${port}/${encodeURIComponent(database)}`,
    leaseMs: leaseOf(setting('lease')),
    config: {
      host,
      port,
      user,
      database,
      password: setting('password'),
      options: setting('options'),
      application_name: setting('application_name') ?? 'vmctl',
      connectionTimeoutMillis: (Number(setting('connect_timeout')) || 15) * 1000,
      enableChannelBinding: setting('channel_binding') !== 'disable',
      ssl: tlsFor(host, setting),
    },
  };
}
