import { readFileSync } from 'node:fs';
import type { ConnectionOptions } from 'node:tls';
import type { ClientConfig } from 'pg';
import { concealCredential } from '../../model/redaction.ts';
import { userName } from '../../util/account.ts';
import { messageOf, UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import { parseDuration } from '../../util/units.ts';

const DEFAULT_LEASE_MS = 60_000;
const DEFAULT_CONNECT_MS = 15_000;
const DAY_MS = 86_400_000;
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
  readonly connectMs: number;
  /** Those of `options`. They are set after login, because a pooler refuses or drops them in the startup message. */
  readonly settings: ReadonlyMap<string, string>;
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
  if (ms !== undefined && ms >= 1000 && ms <= DAY_MS) return Math.round(ms);
  throw new UserError("the state's lease must be a duration from 1s to 24h", 'Write it like lease=30s.');
}

/** Other options stay in the startup message, since hosted services route by them. A backslash escapes a space. */
function splitOptions(options = ''): { settings: Map<string, string>; others: string | undefined } {
  const settings = new Map<string, string>();
  const words = options.match(/(?:-c\s+)?(?:\\.|[^\s\\])+/gs) ?? [];
  const others = words.filter((word) => {
    const [, name, value = ''] = /^(?:-c\s*|--(?=search[-_]path=))([^=]+)=(.*)$/is.exec(word) ?? [];
    if (name) settings.set(name.toLowerCase().replaceAll('-', '_'), value.replace(/\\(.)/gs, '$1'));
    return !name;
  });
  return { settings, others: others.join(' ') || undefined };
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
  const user = setting('user') ?? userName();
  if (!user)
    throw new UserError("the state's URL names no user, and this uid has no name", 'Add USER@ to it, or set PGUSER.');
  const { settings, others } = splitOptions(setting('options'));
  const connectSeconds = Number(setting('connect_timeout'));
  const database = setting('dbname') ?? user;
  // Do not mask a password that equals a word of the label: the masks in the label would give it away.
  if (![user, database, 'postgres'].includes(setting('password') ?? '')) concealCredential(setting('password'));
  const shownHost = host.includes(':') ? `[${host}]` : encodeURIComponent(host);
  return {
    label: `postgres://${encodeURIComponent(user)}@${shownHost}:${port}/${encodeURIComponent(database)}`,
    leaseMs: leaseOf(setting('lease')),
    connectMs: connectSeconds > 0 ? Math.min(connectSeconds * 1000, DAY_MS) : DEFAULT_CONNECT_MS,
    settings,
    config: {
      host,
      port,
      user,
      database,
      password: setting('password'),
      options: others,
      application_name: setting('application_name') ?? 'vmctl',
      enableChannelBinding: setting('channel_binding') !== 'disable',
      ssl: tlsFor(host, setting),
    },
  };
}
