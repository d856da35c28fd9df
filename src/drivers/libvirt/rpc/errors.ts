import { HostError } from '../../../support/errors.ts';

export const CODE = {
  unsupported: 3,
  operationFailed: 9,
  noDomain: 42,
  noNetwork: 43,
  noPool: 49,
  noVolume: 50,
  wrongState: 55,
  volumeExists: 90,
  deviceMissing: 99,
} as const;

const NOT_FOUND: readonly number[] = [CODE.noDomain, CODE.noNetwork, CODE.noPool, CODE.noVolume];

export class LibvirtError extends HostError {
  constructor(
    readonly code: number,
    words: string,
  ) {
    const taken = code === CODE.volumeExists || /already exists/.test(words);
    super(`libvirt: ${words}`, taken ? 'taken' : 'refused');
  }
}

export function hasCode(error: unknown, ...codes: readonly number[]): error is LibvirtError {
  return error instanceof LibvirtError && codes.includes(error.code);
}

/** Undefined for a definite "not found", and for nothing else. */
export async function unlessMissing<T>(call: Promise<T>): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (hasCode(error, ...NOT_FOUND)) return undefined;
    throw error;
  }
}

/** Makes a start or stop safe to repeat: a refusal is no failure if the object is as wanted. */
export async function ensure(change: Promise<unknown>, isAsWanted: () => Promise<boolean>): Promise<void> {
  try {
    await change;
  } catch (error) {
    if (!(error instanceof LibvirtError) || !(await isAsWanted())) throw error;
  }
}
