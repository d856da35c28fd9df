import { HostError, Interrupted, UserError } from '../util/errors.ts';
import type { Path } from '../util/json.ts';

interface Checker {
  refuse(problem: { path: Path; message: string; remedy?: string }): void;
}

function isMistake(error: UserError): boolean {
  return !(error instanceof HostError || error instanceof Interrupted);
}

/** For a kind's `check`. If `find` throws because the manifest is wrong, reports that at `path` and returns undefined. */
export async function reportingAt<T>(
  { refuse }: Checker,
  path: Path,
  find: () => T | Promise<T>,
  isUserMistake: (error: UserError) => boolean = isMistake,
): Promise<T | undefined> {
  try {
    return await find();
  } catch (error) {
    if (!(error instanceof UserError) || !isUserMistake(error)) throw error;
    refuse({ path, message: error.message, remedy: error.remedy });
    return undefined;
  }
}
