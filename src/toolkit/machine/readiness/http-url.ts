export const URL_REMEDY = 'Write it like http://${{ self.ip }}:8080/healthy. An IPv6 address goes in brackets.';

export function parseHttpUrl(text: string): URL | undefined {
  return /^\s*https?:\/\//i.test(text) && URL.canParse(text) ? new URL(text) : undefined;
}
