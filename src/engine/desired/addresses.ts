/** The address without instance keys, which all instances of one declaration share. */
export function declarationOf(address: string): string {
  return address.replace(/\[(?:"(?:[^"\\]|\\.)*"|\d+)\]/g, '');
}
