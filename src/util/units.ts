export const KiB = 1024;
export const MiB = 1024 ** 2;
export const GiB = 1024 ** 3;

const PREFIXES = 'KMGTP';

/** Parses `8GiB`, `8G` (binary), `8 GB` (decimal) or `512B` to bytes. */
export function parseSize(text: string): number | undefined {
  const match = /^(\d+(?:\.\d+)?)\s*(?:([KMGTP])(I?B?)|B)$/.exec(text.trim().toUpperCase());
  if (!match) return undefined;
  const [, amount, prefix, suffix] = match;
  const power = prefix ? PREFIXES.indexOf(prefix) + 1 : 0;
  const bytes = Math.round(Number(amount) * (suffix === 'B' ? 1000 : 1024) ** power);
  return Number.isSafeInteger(bytes) ? bytes : undefined;
}

/** Formats a size exactly, in the largest unit that allows it, so that `parseSize` reads it back. */
export function formatSize(bytes: number): string {
  for (let power = PREFIXES.length; power > 0; power--) {
    const prefix = PREFIXES[power - 1];
    if (bytes >= 1024 ** power && (bytes * 4) % 1024 ** power === 0) return `${bytes / 1024 ** power}${prefix}iB`;
    if (bytes >= 1000 ** power && bytes % 1000 ** power === 0) return `${bytes / 1000 ** power}${prefix}B`;
  }
  return `${bytes}B`;
}

/** Formats a rounded size, for progress lines. */
export function roughSize(bytes: number): string {
  const power = Math.min(PREFIXES.length, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power === 0 ? `${Math.round(bytes)} B` : `${(bytes / 1024 ** power).toFixed(1)} ${PREFIXES[power - 1]}iB`;
}

const MS_PER: Readonly<Record<string, number>> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
// Node's timers overflow beyond this, and then fire at once.
const LONGEST_MS = 2 ** 31 - 1;

/** Parses `90s`, `5m` or `1h30m` to milliseconds. */
export function parseDuration(text: string, longestMs = LONGEST_MS): number | undefined {
  const compact = text.replaceAll(' ', '').toLowerCase();
  if (!/^(\d+(\.\d+)?(ms|[smhd]))+$/.test(compact)) return undefined;
  let total = 0;
  for (const [, amount, unit = ''] of compact.matchAll(/([\d.]+)([a-z]+)/g)) {
    total += Number(amount) * (MS_PER[unit] ?? 0);
  }
  return Math.min(Math.round(total), longestMs);
}

export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (ms < 60_000) return `${Number((ms / 1000).toFixed(1))}s`;
  const seconds = Math.round(ms / 1000);
  return `${Math.floor(seconds / 60)}m${seconds % 60 ? `${seconds % 60}s` : ''}`;
}
