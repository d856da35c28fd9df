export function instanceAddress(base: string, key: string | number): string {
  return `${base}[${JSON.stringify(key)}]`;
}

/**
 * Whether `address` is `scope` itself, or one of its instances, owned parts or module members. Also works on field
 * paths.
 */
export function isWithin(address: string, scope: string): boolean {
  return address.startsWith(scope) && (address.length === scope.length || '.['.includes(address.charAt(scope.length)));
}

/**
 * Restores the canonical spelling of an address that a user typed. A shell strips the quotes from `web["db"]`, and a
 * plan shows an unprintable character as `\u202e`.
 */
export function normaliseAddress(text: string): string {
  return text
    .trim()
    .replace(/\[(?:"(?:[^"\\]|\\.)*"|\d+|'([^']*)'|([^\]]+))\]/g, (whole, single, bare) => {
      const key: string | undefined = single ?? bare;
      return key === undefined ? whole : `[${JSON.stringify(key)}]`;
    })
    .replace(/(?:\\u[\da-f]{4})+|\\\\/g, (escapes) => JSON.stringify(JSON.parse(`"${escapes}"`)).slice(1, -1));
}

/** Orders `web[2]` before `web[10]`. */
export function compareAddresses(a: string, b: string): number {
  const [left, right] = [a, b].map((address) => address.replace(/\d+/g, (digits) => digits.padStart(10, '0')));
  return left === right ? 0 : (left ?? '') < (right ?? '') ? -1 : 1;
}

/** The first name in an address or a field path: `disks` for `disks["root"].size`. */
export function firstName(path: string): string {
  return path.replace(/[.[].*/s, '');
}

/** Says what is wrong with the name of a stack or a project. It becomes part of a file's name. */
export function whyNoName(name: string, what: string): { message: string; remedy: string } | undefined {
  if (/^\w[\w.-]{0,63}$/.test(name)) return undefined;
  return {
    message: `"${name}" cannot name a ${what}`,
    remedy: 'Use up to 64 letters, digits, dots, hyphens and underscores.',
  };
}
