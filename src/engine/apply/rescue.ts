import { appendFileSync, mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { redactJson } from '../../model/redaction.ts';
import type { Commit } from '../../state/store.ts';

/** Keeps the result of a step that the state could not take. Gives where all such results are, if anywhere. */
export type Rescue = (commit: Commit) => string | undefined;

/** The intents are on record, so recovery needs none of this. It is for the person who has to look. */
export function rescueToFile(): Rescue {
  let file: string | undefined;
  return ({ put = [], journal }) => {
    if (!journal || journal.event === 'started') return file;
    try {
      file ??= join(mkdtempSync(join(tmpdir(), 'vmctl-unsaved-')), 'results.jsonl');
      const objects = put.map(({ address, kind, id, token }) => ({ address, kind, id, token }));
      appendFileSync(file, `${JSON.stringify(redactJson({ step: journal.step, event: journal.event, objects }))}\n`);
    } catch {
      // The disk that failed the state may fail this too.
    }
    return file;
  };
}
