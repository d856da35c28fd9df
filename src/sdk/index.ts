/** All that a driver knows of the engine. */
export { instanceAddress } from '../model/address.ts';
export type { Problem } from '../model/diagnostic.ts';
export {
  cidr,
  duration,
  ipAddress,
  localPath,
  projectPath,
  reference,
  reject,
  secret,
  size,
  textLike,
} from '../model/field-types.ts';
export type { Impact } from '../model/impact.ts';
export { formatMark, MARK_WORD, type Mark, parseMark, shortToken } from '../model/mark.ts';
export { conceal, concealCredential, redactOutput } from '../model/redaction.ts';
export { isReference, nameOf, type Reference, referencesIn, referenceTo, sameTarget } from '../model/reference.ts';
export { hasUnknown, Secret, UNKNOWN, Unknown } from '../model/value.ts';
export type { LockRequest } from '../util/named-locks.ts';
export type * from './adoption.ts';
export type * from './contexts.ts';
export { defineKind } from './define-kind.ts';
export * from './driver.ts';
export type * from './guest.ts';
export type * from './kind.ts';
export type * from './lookup.ts';
export type * from './machine.ts';
export type { NoNotes, NotePatch } from './notes.ts';
export type * from './observation.ts';
export * from './planned.ts';
export * from './planning.ts';
export type * from './relocation.ts';
export * from './rules.ts';
export type * from './snapshots.ts';
export type * from './trash.ts';
