/** The manifest's `undo` key. */
import * as z from 'zod';
import type { Evaluation } from '../../../manifest/eval/evaluation.ts';
import { asManifestError } from '../../../manifest/eval/tracker.ts';
import { evaluate } from '../../../manifest/expr/evaluate.ts';
import { decode } from '../../../manifest/schema/decode.ts';
import { locate } from '../../../manifest/yaml/node.ts';
import { type Diagnostic, type Diagnostics, ManifestError } from '../../../model/diagnostic.ts';
import { durationUpTo } from '../../../model/field-types.ts';
import { hasUnknown, isMap } from '../../../model/value.ts';
import type { Desired } from '../../desired/desired.ts';
import type { Change } from '../changes.ts';

const CENTURY_MS = 36_525 * 86_400_000;
const EXAMPLE = '"undo: { keep: 7d }"';

export const undoSchema = z.strictObject({
  keep: durationUpTo(CENTURY_MS).describe('For how long what an apply removes is kept, and the apply can be undone.'),
});

/** In milliseconds, or undefined if `undo` is off. */
export function keepTimeOf({ inputs, root }: Evaluation, diagnostics: Diagnostics): number | undefined {
  const { undo: node, directory } = inputs.manifest;
  if (!node) return undefined;
  const read = () => {
    const given = evaluate(node, root.names);
    if (given === null || given === false) return undefined;
    if (hasUnknown(given) && inputs.lenient) return 0;
    if (hasUnknown(given))
      throw new ManifestError('undo must be known at plan', node.place, 'Derive it from variables.');
    if (!isMap(given)) throw new ManifestError('undo must say for how long to keep', node.place, `Write ${EXAMPLE}.`);
    const { keep } = decode(undoSchema, given, {
      ...{ what: 'undo', directory, root: directory },
      report: ({ path, message, remedy, inKey }) =>
        diagnostics.error(message, locate(node, path, inKey ? 'key' : 'value'), remedy),
    }).value;
    return typeof keep === 'number' ? keep : 0;
  };
  return diagnostics.attempt(() => asManifestError(read));
}

/** Until a whole apply has had `undo` on, there are no earlier inputs to go back to. */
export function firstRunNotices(changes: readonly Change[], undoLog = '{}'): Diagnostic[] {
  if (!changes.some(({ action }) => action === 'update' || action === 'delete')) return [];
  if ((JSON.parse(undoLog) as { hasBaseline?: boolean }).hasBaseline) return [];
  const message = 'no whole apply has had undo on yet, so "vmctl undo" may not know the manifest before this one';
  const remedy = 'To take its updates and deletes back, put that manifest back and run "vmctl apply --restore".';
  return [{ severity: 'notice', message, remedy }];
}

/** For a manifest whose `undo` is off. */
export function refuseUndoOnUnready(all: readonly Desired[], diagnostics: Diagnostics): void {
  for (const { lifecycle, owner, address, placeOf } of all) {
    if (lifecycle.on_unready !== 'undo' || owner) continue;
    const remedy = `Add ${EXAMPLE} at the top of the manifest.`;
    diagnostics.error('"on_unready: undo" needs undo to be on', placeOf([]), remedy, address);
  }
}
