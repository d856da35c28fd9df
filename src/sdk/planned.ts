import { Unknown } from '../model/value.ts';

/** A value at plan time: any part of it may still be unknown. */
export type Maybe<T> =
  Unknown | (T extends readonly (infer Item)[] ? Maybe<Item>[] : T extends object ? Planned<T> : T);
export type Planned<T> = { [K in keyof T]: Maybe<T[K]> };

/** The value, or undefined while it is unknown. */
export function known<T>(value: T): Exclude<T, Unknown> | undefined {
  return value instanceof Unknown ? undefined : (value as Exclude<T, Unknown>);
}
