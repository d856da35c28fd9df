/** What a create call stamps on its object, so that the object can be found even if the reply is lost. */
export interface Mark {
  /** The lineage of the state. */
  readonly state: string;
  readonly address: string;
  /** A UUID, which may serve as the object's id. */
  readonly token: string;
}

const LONGEST = 255;

/** For an object that can carry no mark. If this is in its id, the engine takes that as proof that the object is ours. */
export function shortToken(token: string): string {
  return token.slice(-12);
}

/** One ASCII word of at most 255 characters, for descriptions and tags. An address that does not fit is left out. */
export function formatMark({ state, token, address }: Mark): string {
  const head = `vmctl:1:${state}:${token}:`;
  const whole = head + encodeURIComponent(address);
  return whole.length > LONGEST ? head : whole;
}

/** A pattern for any mark, to remove it from a description that also holds a person's text. */
export const MARK_WORD = String.raw`vmctl:1:\S+`;

/** Finds a mark anywhere in `text`. */
export function parseMark(text: string | null | undefined): Mark | undefined {
  const [, state, token, address] = /vmctl:1:([\da-f-]{36}):([\da-f-]{36}):(\S*)/.exec(text ?? '') ?? [];
  if (!state || !token) return undefined;
  try {
    return { state, token, address: decodeURIComponent(address ?? '') };
  } catch {
    return undefined;
  }
}
