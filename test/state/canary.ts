import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';

export const newCanary = () => `canary-${randomBytes(9).toString('hex')}`;

/** The forms of `canary` that occur in `text`: plain, or in base64 at any alignment. */
export function tracesOf(canary: string, text: string): string[] {
  const encoded = ['', 'x', 'xx'].map((lead) =>
    Buffer.from(lead + canary)
      .toString('base64')
      .slice(4, -4),
  );
  return [canary, ...encoded].filter((form) => text.includes(form));
}

/** Every byte of every file under a folder. */
export function bytesUnder(directory: string, keep = (_path: string) => true): string {
  return readdirSync(directory, { recursive: true, encoding: 'utf8' })
    .map((name) => join(directory, name))
    .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile() && !path.endsWith('.lock') && keep(path))
    .map((path) => readFileSync(path, 'latin1'))
    .join('\n');
}
