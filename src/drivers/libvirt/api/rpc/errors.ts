import { HostError } from '../../../../util/errors.ts';
import { ensuring, tolerating } from '../../../../util/tolerate.ts';

export const CODE = {
  unsupported: 3,
  noDomain: 42,
  noNetwork: 43,
  noPool: 49,
  noVolume: 50,
  wrongState: 55,
  noFilter: 62,
  noSecret: 66,
  volumeExists: 90,
  otherCpu: 91,
} as const;

const NOT_FOUND: readonly number[] = [
  CODE.noDomain,
  CODE.noNetwork,
  CODE.noPool,
  CODE.noVolume,
  CODE.noFilter,
  CODE.noSecret,
];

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

/** Returns undefined if libvirt says "not found". Any other error is thrown. */
export function unlessMissing<T>(call: Promise<T>): Promise<T | undefined> {
  return tolerating((error) => hasCode(error, ...NOT_FOUND), call);
}

/** Returns undefined if libvirt answers with any error. A lost connection is still thrown. */
export function unlessRefused<T>(call: Promise<T>): Promise<T | undefined> {
  return tolerating((error) => error instanceof LibvirtError, call);
}

/** Makes a start or stop safe to repeat: libvirt's error is ignored if the object is already in the wanted state. */
export function ensure(change: Promise<unknown>, isAsWanted: () => Promise<boolean>): Promise<void> {
  return ensuring((error) => error instanceof LibvirtError, change, isAsWanted);
}
