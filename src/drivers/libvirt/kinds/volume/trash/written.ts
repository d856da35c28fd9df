/** A kept volume still has its own name, so somebody may go on using it, or put another in its place. */
import type { TrackedVolume } from '../contexts.ts';
import type { VolumeFacts } from '../find.ts';
import { fingerprintOf } from './copy.ts';

/** The time of change says nothing of an overlay, whose header vmctl rewrites when the base moves. */
export const keptFingerprint = (file: VolumeFacts) => (file.backingPath ? String(file.fileBytes) : fingerprintOf(file));

export function isWrittenSinceKept({ kept, notes }: TrackedVolume, file: VolumeFacts | undefined): boolean {
  return !!kept && !!file && notes.keptAs !== undefined && notes.keptAs !== keptFingerprint(file);
}
