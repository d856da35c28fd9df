import { appendFileSync, mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { redactJson } from '../../model/redaction.ts';
import type { Commit } from '../../state/store.ts';

/** Saves the result of a step that could not be committed. Returns the file with all such results, if there is one. */
export type Rescue = (commit: Commit) => string | undefined;

/** The file is only for people to read. Recovery does not need it, because the intents are in the state. */
export function rescueToFile(): Rescue {
  let file: string | undefined;
  return ({ put = [], journal }) => {
    if (!journal || journal.event === 'started') return file;
    try {
      file ??= join(mkdtempSync(join(tmpdir(), 'vmctl-unsaved-')), 'results.jsonl');
      const objects = put.map(({ address, kind, id, token }) => ({ address, kind, id, token }));
      appendFileSync(file, `${JSON.stringify(redactJson({ step: journal.step, event: journal.event, objects }))}\n`);
    } catch {
      // The write may fail for the same reason as the commit did.
    }
    return file;
  };
}
