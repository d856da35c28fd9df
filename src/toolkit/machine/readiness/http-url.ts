export const URL_REMEDY = 'Write it like http://${{ self.ip }}:8080/healthy. An IPv6 address goes in brackets.';

/** The URL parser keeps a % that starts no escape, and the HTTP client would then fail to decode it. */
function escapeStrayPercent(text: string): string {
  try {
    decodeURIComponent(text);
    return text;
  } catch {
    return text.replaceAll('%', '%25');
  }
}

export function parseHttpUrl(text: string): URL | undefined {
  if (!/^\s*https?:\/\//i.test(text) || !URL.canParse(text)) return undefined;
  const url = new URL(text);
  url.username = escapeStrayPercent(url.username);
  url.password = escapeStrayPercent(url.password);
  return url;
}

/** Judges the source text of a URL that uses `self`. An expression at its start may supply the scheme. */
export function lacksScheme(source: string): boolean {
  const text = source.replace(/^[\s"'>|+-]*/, '');
  if (text.startsWith('${{')) return /^\$\{\{\s*self\.[\w[\]]+\s*}}/.test(text);
  return !/^http/i.test(text);
}
