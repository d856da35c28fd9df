import { createHash, createHmac } from 'node:crypto';
import { appendFileSync, mkdirSync, readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { HostError } from '../../util/errors.ts';

interface Entry {
  readonly marker: string | undefined;
  /** As in `ssh-ed25519 AAAA…`. */
  readonly key: string;
  readonly file: string;
  readonly line: number;
}

/** Converts a key from the wire format to the text form of known_hosts. */
export function keyText(blob: Buffer): string {
  return `${blob.toString('latin1', 4, 4 + blob.readUInt32BE())} ${blob.toString('base64')}`;
}

export function fingerprintOf(key: string): string {
  const digest = createHash('sha256')
    .update(key.split(' ')[1] ?? '', 'base64')
    .digest('base64');
  return `SHA256:${digest.replace(/=+$/, '')}`;
}

function matches(patterns: string, name: string): boolean {
  const [, salt, hash] = /^\|1\|(.+)\|(.+)$/.exec(patterns) ?? [];
  if (salt) return createHmac('sha1', Buffer.from(salt, 'base64')).update(name).digest('base64') === hash;
  const hits = patterns.split(',').filter((pattern) => {
    const source = pattern
      .replace(/^!/, '')
      .replace(/[^\w*?]/g, '\\$&')
      .replace(/\*+/g, '.*')
      .replaceAll('?', '.');
    return new RegExp(`^${source}$`, 'i').test(name);
  });
  return hits.length > 0 && hits.every((pattern) => !pattern.startsWith('!'));
}

function linesOf(file: string): string[] {
  try {
    return readFileSync(file, 'utf8').split('\n');
  } catch {
    return [];
  }
}

/** The known_hosts entries that match one host. */
export class KnownHost {
  private readonly name: string;
  private readonly entries: Entry[];

  constructor(
    host: string,
    port: number,
    private readonly files: readonly string[],
  ) {
    this.name = (port === 22 ? host : `[${host}]:${port}`).toLowerCase();
    this.entries = files.flatMap((file) =>
      linesOf(file).flatMap((text, at) => {
        const [, marker, patterns, type, blob] = /^\s*(?:(@\S+)\s+)?([^#\s]\S*)\s+(\S+)\s+(\S+)/.exec(text) ?? [];
        return patterns && matches(patterns, this.name) ? [{ marker, key: `${type} ${blob}`, file, line: at + 1 }] : [];
      }),
    );
  }

  /** The host's known keys. A server has keys of several types, and must be asked for one of these. */
  keys(): string[] {
    return this.entries.filter(({ marker }) => !marker).map(({ key }) => key);
  }

  /** Throws unless the key may be trusted. With `acceptNew`, a first key is recorded. */
  verify(key: string, acceptNew: boolean): void {
    const refuse = (why: string, remedy: string) =>
      new HostError(`the SSH host key of ${this.name} ${why} (${fingerprintOf(key)})`, 'refused', remedy);
    if (this.entries.some((entry) => entry.marker === '@revoked' && entry.key === key))
      throw refuse('is revoked', 'Give the host a new key.');
    if (this.keys().includes(key)) return;
    const earlier = this.entries.find(({ marker }) => !marker);
    if (earlier) {
      const remedy = `Someone may be intercepting the connection. If the host was reinstalled, run: ssh-keygen -f '${earlier.file}' -R '${this.name}'`;
      throw refuse(`differs from the one at ${earlier.file}:${earlier.line}`, remedy);
    }
    if (this.entries.some(({ marker }) => marker === '@cert-authority')) {
      throw refuse(
        'can only be checked by its certificate',
        'The built-in client reads no certificates. Set "ssh: system" on the provider.',
      );
    }
    const [file] = this.files;
    if (!acceptNew || !file)
      throw refuse(
        'is not known',
        `Check that fingerprint, then connect once with ssh, or add this line to ${file}:\n  ${this.name} ${key}`,
      );
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    appendFileSync(file, `${linesOf(file).at(-1) ? '\n' : ''}${this.name} ${key}\n`);
  }
}
