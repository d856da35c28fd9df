/** The address without instance keys, which all instances of one declaration share. */
export function declarationOf(address: string): string {
  return address.replace(/\[(?:"(?:[^"\\]|\\.)*"|\d+)\]/g, '');
}

/** The first name in an address or a field path: `disks` for `disks["root"].size`. */
export function firstName(path: string): string {
  return path.replace(/[.[].*/s, '');
}
