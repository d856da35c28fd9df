/** Makes sure that what a move has copied is what the source has. The plan may be old, and a copy takes long. */
import { UserError } from '../../../../../util/errors.ts';
import { type Element, serialise } from '../../../../../util/xml.ts';
import type { VolumeNotes } from '../../volume/contexts.ts';
import { fingerprintOf } from '../../volume/trash/copy.ts';
import { handleOf, readDefinition } from '../xml/definition.ts';
import type { DomainCopyContext } from './contexts.ts';
import { journeyOf, labelled } from './definition.ts';
import { lackOfFile, volumeAt } from './foreign-files.ts';
import { carriedIdOf, filesInUse } from './media.ts';

const changed = (what: string) =>
  new UserError(`it has changed since the plan was made: ${what}`, 'It stays where it is. Apply again.');

function copiedFiles({ carried }: DomainCopyContext) {
  return carried.flatMap(({ source: { id, notes } }) => {
    const { copied } = notes as VolumeNotes;
    return copied ? { id, ...copied } : [];
  });
}

/** A snapshot or a block job may have put a disk on another file. */
export async function refuseOtherFiles(context: DomainCopyContext, stored: Element, running: Element | undefined) {
  const { source } = context;
  const copied = copiedFiles(context);
  const live = running ? filesInUse(journeyOf(context), running) : [];
  for (const file of [...filesInUse(journeyOf(context), stored), ...live]) {
    const top = copied.find(({ id }) => id === carriedIdOf(file))?.path;
    const isCovered = top
      ? top === (await volumeAt(source, file.path))?.path
      : !(await lackOfFile(source, context, file));
    if (!isCovered) throw changed(`its ${file.what} is ${file.path}, whose data the target would lack`);
  }
  for (const { id, path, fingerprint } of copied)
    if (!fingerprint && !live.some((file) => file.isWritten && carriedIdOf(file) === id))
      throw changed(`${path} is no longer a disk of the running guest, so the migration would not fill its copy`);
}

/** For when the source has stopped for good. Notes how its disks are, so that a later write to them shows. */
export async function sealSource(context: DomainCopyContext, stored: Element): Promise<void> {
  const { source } = context;
  const now = labelled(await readDefinition(source, handleOf(source)), source.object);
  if (serialise(now) !== serialise(stored)) throw changed('its definition was edited while it was copied');
  const copiedAs: Record<string, string> = {};
  for (const { path, fingerprint } of copiedFiles(context)) {
    const file = await volumeAt(source, path);
    if (!file || (fingerprint && fingerprint !== fingerprintOf(file)))
      throw changed(`${path} was written to after it was copied`);
    copiedAs[path] = fingerprintOf(file);
  }
  await source.note({ copiedAs });
}
