/** Refusals that are no failure, which is what makes a call safe to repeat. */

/** Undefined if the call fails in the harmless way, such as with a definite "not found". */
export async function tolerating<T>(isHarmless: (error: unknown) => boolean, call: Promise<T>): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (isHarmless(error)) return undefined;
    throw error;
  }
}

/** A refusal does not matter if the goal has been reached, perhaps by an earlier call of ours. */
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
