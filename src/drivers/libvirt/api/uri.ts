import { abbreviateHome, expandHome } from '../../../util/directories.ts';
import { UserError } from '../../../util/errors.ts';
import { suggest } from '../../../util/suggest.ts';

const TRANSPORTS = ['unix', 'ssh', 'libssh', 'libssh2', 'tls', 'tcp'];
/** These parameters name files on the machine that runs vmctl, so they are no part of the host's identity. */
const LOCAL_PATHS = ['keyfile', 'known_hosts', 'pkipath', 'command'];
const PARAMETERS = [
  ...LOCAL_PATHS,
  'socket',
  'name',
  'mode',
  'proxy',
  'netcat',
  'no_verify',
  'known_hosts_verify',
  'no_tty',
  'sshauth',
  'tls_priority',
];

export interface Uri {
  readonly transport: 'unix' | 'ssh' | 'tls' | 'tcp';
  /** What the daemon is asked to open, such as `qemu:///system`. */
  readonly name: string;
  readonly session: boolean;
  readonly host: string;
  readonly port: number | undefined;
  readonly user: string | undefined;
  /** With `~` expanded in local paths. */
  readonly parameters: Readonly<Record<string, string | undefined>>;
  /** The host's identity: the URI with only the parameters that tell one daemon from another. */
  readonly endpoint: string;
  /** The whole URI as the state stores it, with the home folder written as `~`. */
  readonly portable: string;
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw new UserError('the libvirt URI holds a stray %', 'Write it as %25.');
  }
}

export function parseUri(text: string): Uri {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url?.pathname.startsWith('/')) {
    throw new UserError('this is not a libvirt URI', 'Write it like qemu:///system or qemu+ssh://admin@kvm1/system.');
  }
  if (url.password) throw new UserError('a libvirt URI cannot hold a password', 'Log in with an SSH key or agent.');
  const [driver, transport = url.host ? 'tls' : 'unix'] = url.protocol.slice(0, -1).split('+');
  if (!TRANSPORTS.includes(transport))
    throw new UserError(`libvirt has no transport "${transport}"`, suggest(transport, TRANSPORTS));
  if (transport === 'unix' && url.host)
    throw new UserError('a +unix URI cannot name a host', 'Use +ssh or +tls to reach another machine.');

  // URLSearchParams is not used, because it would turn a plus in a path into a space.
  const pairs = url.search
    .slice(1)
    .split(/[&;]/)
    .filter(Boolean)
    .map((pair) => pair.split(/=(.*)/s, 2).map(decode) as [string, string?]);
  for (const [key] of pairs)
    if (!PARAMETERS.includes(key))
      throw new UserError(`a libvirt URI has no parameter "${key}"`, suggest(key, PARAMETERS));
  const withPaths = (change: (path: string) => string) =>
    pairs.map(([key, value = '']) => [key, LOCAL_PATHS.includes(key) ? change(value) : value] as const);
  const format = (kept: readonly (readonly [string, string])[]) => {
    const query = kept.map(([key, value]) => `${key}=${encodeURIComponent(value).replaceAll('%2F', '/')}`).join('&');
    return text.replace(/\?.*/s, '') + (query && `?${query}`);
  };
  const parameters = Object.fromEntries(withPaths(expandHome));
  return {
    transport: transport.replace(/^libssh2?$/, 'ssh') as Uri['transport'],
    name: parameters.name ?? `${driver}://${url.pathname}`,
    session: url.pathname === '/session',
    host: url.hostname.replace(/^\[|\]$/g, '') || 'localhost',
    port: url.port ? Number(url.port) : undefined,
    user: decode(url.username) || undefined,
    parameters,
    endpoint: format(withPaths(String).filter(([key]) => key === 'socket' || key === 'name')),
    portable: format(withPaths(abbreviateHome)),
  };
}

/** The sockets below `runtime` to try, in order: the modular daemon's, then the monolithic one's. */
export function socketCandidates({ parameters: { socket, mode }, name }: Uri, runtime: string): string[] {
  if (socket) return [socket];
  const modular = `${runtime}/libvirt/virt${name.replace(/:.*/s, '')}d-sock`;
  const monolithic = `${runtime}/libvirt/libvirt-sock`;
  return mode === 'direct' ? [modular] : mode === 'legacy' ? [monolithic] : [modular, monolithic];
}
