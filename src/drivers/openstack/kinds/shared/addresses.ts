/** Returns the attributes `ip` and `ips`, with IPv4 addresses first. */
export function addressAttributes(addresses: readonly string[]): { ip: string | null; ips: string[] } {
  const ips = addresses.toSorted((a, b) => Number(a.includes(':')) - Number(b.includes(':')));
  return { ip: ips[0] ?? null, ips };
}
