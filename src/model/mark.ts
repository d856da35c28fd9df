/** What a create call stamps on its object, so that it can be found again whatever happens to the reply. */
export interface Mark {
  /** The lineage of the state. */
  readonly state: string;
  readonly address: string;
  /** A UUID, which may serve as the object's id. */
  readonly token: string;
}

const LONGEST = 255;

/** One ASCII word of at most 255 characters, for descriptions and tags. A longer address is left out. */
export function formatMark({ state, token, address }: Mark): string {
  const head = `vmctl:1:${state}:${token}:`;
  const whole = head + encodeURIComponent(address);
  return whole.length > LONGEST ? head : whole;
}

/** A mark of any address, for taking it out of a text that it shares with people. */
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
