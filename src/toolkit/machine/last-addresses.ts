/**
 * A machine's `ip` and `ips`. One that is off or booting keeps its last addresses. Otherwise every resource that uses
 * them would be replaced.
 */
export function ipAttributes(
  current: readonly string[],
  last: readonly string[],
  interfaceCount: number,
): { ip: string | null; ips: readonly string[] | null } {
  const kept = last.slice(0, interfaceCount);
  const ips = current.length < kept.length ? kept : current;
  return { ip: ips[0] ?? null, ips: ips.length > 0 ? ips : null };
}
