/** The proxy variables, as curl and Go read them. */
import { isIP } from 'node:net';
import { unescape as percentDecode } from 'node:querystring';
import ipaddr from 'ipaddr.js';
import { concealField } from '../model/redaction.ts';
import { UserError } from '../util/errors.ts';
import { hostOf, portOf } from './url.ts';

export interface HttpProxy {
  /** Without credentials. */
  readonly url: URL;
  /** The variable that names it. */
  readonly variable: string;
  readonly headers: Readonly<Record<string, string>>;
}

function firstSet(...names: string[]): [name: string, value: string] | undefined {
  const name = names.flatMap((lower) => [lower, lower.toUpperCase()]).find((one) => process.env[one]?.trim());
  return name === undefined ? undefined : [name, process.env[name]?.trim() ?? ''];
}

/** An entry is an address, a CIDR block, or a domain with its subdomains. All but a block may have a port. */
function matches(entry: string, url: URL): boolean {
  const host = hostOf(url).replace(/\.$/, '');
  const [, name = entry, port] = /^\[(.*)\](?::(\d+))?$/.exec(entry) ?? /^([^:]*):(\d+)$/.exec(entry) ?? [];
  if (port && Number(port) !== portOf(url)) return false;
  if (name === '*') return true;
  if (!isIP(host)) return `.${host}`.endsWith(`.${name.replace(/^\*?\.|\.$/g, '')}`);
  const block = isIP(name) ? `${name}/${isIP(name) === 4 ? 32 : 128}` : name;
  if (isIP(block.split('/')[0] ?? '') !== isIP(host) || !ipaddr.isValidCIDR(block)) return false;
  return ipaddr.parse(host).match(ipaddr.parseCIDR(block));
}

function parseProxy(variable: string, value: string): HttpProxy {
  const text = value.includes('://') ? value : `http://${value}`;
  // An @ after the host means that a password holds # ? or /, and that its start would be taken for the port.
  const url = URL.canParse(text) && !/:\/\/.*[#?/].*@/.test(text) ? new URL(text) : undefined;
  // The value is not quoted, since it may hold a password.
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new UserError(
      url
        ? `${variable} names a ${url.protocol.slice(0, -1)} proxy, which vmctl cannot use`
        : `${variable} is not a URL`,
      'Write it like http://proxy.example.org:3128, with any password percent-encoded, or list the host in no_proxy.',
    );
  }
  const [user, password] = [percentDecode(url.username), percentDecode(url.password)];
  const login = Buffer.from(`${user}:${password}`).toString('base64');
  if (password) for (const spelling of [url.password, password, login]) concealField(spelling);
  return {
    url: new URL(url.origin),
    variable,
    headers: user || password ? { 'proxy-authorization': `Basic ${login}` } : {},
  };
}

/** Returns undefined if the URL is to be reached directly. */
export function proxyFor(url: URL): HttpProxy | undefined {
  const named = firstSet(`${url.protocol.slice(0, -1)}_proxy`, 'all_proxy');
  if (!named) return undefined;
  const exempt =
    firstSet('no_proxy')?.[1]
      .toLowerCase()
      .match(/[^\s,]+/g) ?? [];
  return exempt.some((entry) => matches(entry, url)) ? undefined : parseProxy(...named);
}
