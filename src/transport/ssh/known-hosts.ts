/** Looks a host up in known_hosts files, and adds one. */
import { createHmac, randomBytes } from 'node:crypto';
import { appendFileSync, existsSync, mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { askTool, readIfReadable, wildcardSource } from './tools.ts';

export interface KnownHostEntry {
  readonly marker: string | undefined;
  /** As in `ssh-ed25519 AAAA…`. */
  readonly key: string;
  /** The name that it was found under. */
  readonly name: string;
  /** Undefined for a line that KnownHostsCommand printed. */
  readonly file: string | undefined;
  readonly line: number;
}

/** Converts a key from the wire format to the text form of known_hosts. */
export function keyText(blob: Buffer): string {
  return `${blob.toString('latin1', 4, 4 + blob.readUInt32BE())} ${blob.toString('base64')}`;
}

function hashOf(name: string, salt: string): string {
  return `|1|${salt}|${createHmac('sha1', Buffer.from(salt, 'base64')).update(name).digest('base64')}`;
}

function matches(patterns: string, name: string): boolean {
  if (patterns.startsWith('|')) return patterns === hashOf(name, patterns.split('|')[2] ?? '');
  const hits = patterns
    .split(',')
    .filter((pattern) => new RegExp(`^${wildcardSource(pattern.replace(/^!/, ''))}$`, 'i').test(name));
  return hits.length > 0 && hits.every((pattern) => !pattern.startsWith('!'));
}

function parseLine(text: string) {
  const [, marker, patterns, blob] = /^\s*(?:(@\S+)\s+)?([^#\s]\S*)\s+\S+\s+(AAAA\S{4,})/.exec(text) ?? [];
  const bytes = Buffer.from(blob ?? '', 'base64');
  return patterns && bytes.length > 4 ? { marker, patterns, key: keyText(bytes) } : undefined;
}

/** For the output of KnownHostsCommand, and for files where OpenSSH is not installed. */
export function entriesInText(text: string, name: string, file?: string): KnownHostEntry[] {
  return text.split('\n').flatMap((line, at) => {
    const entry = parseLine(line);
    return entry && matches(entry.patterns, name) ? [{ ...entry, name, file, line: at + 1 }] : [];
  });
}

export async function entriesInFile(file: string, name: string, signal: AbortSignal): Promise<KnownHostEntry[]> {
  if (!existsSync(file)) return [];
  const result = await askTool('ssh-keygen', ['-F', name, '-f', file], signal);
  if (!result) return entriesInText(readIfReadable(file) ?? '', name, file);
  return [...result.stdout.matchAll(/^# Host .* found: line (\d+).*\n(.*)/gm)].flatMap(([, line, text = '']) => {
    const entry = parseLine(text);
    return entry ? [{ ...entry, name, file, line: Number(line) }] : [];
  });
}

export function addEntry(file: string, name: string, key: string, hashed: boolean): void {
  const separator = /(^|\n)$/.test(readIfReadable(file) ?? '') ? '' : '\n';
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  appendFileSync(file, `${separator}${hashed ? hashOf(name, randomBytes(20).toString('base64')) : name} ${key}\n`);
}
