/** Ignoring harmless refusals, which makes a call safe to repeat. */

/** Returns undefined if the call fails harmlessly, such as with a definite "not found". */
export async function tolerating<T>(isHarmless: (error: unknown) => boolean, call: Promise<T>): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (isHarmless(error)) return undefined;
    throw error;
  }
}

/** Ignores a refusal if the goal has already been reached, perhaps by an earlier attempt. */
export async function ensuring(
  isRefusal: (error: unknown) => boolean,
  call: Promise<unknown>,
  isReached: () => Promise<boolean>,
): Promise<void> {
  try {
    await call;
  } catch (error) {
    if (!isRefusal(error) || !(await isReached())) throw error;
  }
}
