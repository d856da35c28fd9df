export function isUuid(text: string): boolean {
  return /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(text);
}

/** Also accepts a UUID without dashes, as some services write it. */
export function isUuidLike(text: string): boolean {
  return isUuid(text) || /^[\da-f]{32}$/i.test(text);
}
