/** The keys down to a value. Null stands for any position in a list, since items move. */
export type KeyPath = readonly (string | null)[];

/** A part of a sensitive field that may be shown. */
export interface PublicPath {
  readonly path: KeyPath;
  /** Set if other items of a list have a secret at this path. Only this value is then public. */
  readonly only?: string;
}

export function startsWith(path: KeyPath, prefix: KeyPath): boolean {
  return prefix.length <= path.length && prefix.every((key, at) => key === path[at]);
}
